"""What a Celery worker runs: two tasks, and a heartbeat."""

import logging
import os
from contextlib import suppress
from typing import Any

from celery import shared_task
from celery.signals import after_task_publish, beat_init, celeryd_init, worker_ready, worker_shutting_down
from django.db import DatabaseError, InterfaceError, close_old_connections, connection

from apps.jobs import heartbeat, runner
from apps.jobs.models import Job, Queue
from qaplatform import home
from qaplatform.launcher.processes import DOSE_NICENESS

logger = logging.getLogger(__name__)
FIRST_TICK_EXPIRES_S = 60


@shared_task(name="jobs.run")
def run(job_id: int) -> None:
    close_old_connections()
    try:
        runner.run(job_id)
    except Exception:  # Celery would log its text, which can quote a row. The sweeper takes the job up.
        logger.exception("Job %s was interrupted", job_id)


@shared_task(name="jobs.tick")
def tick() -> None:
    close_old_connections()
    runner.tick()


@celeryd_init.connect
def let_others_go_first(options: dict[str, Any], **_: Any) -> None:
    """Dose gets the processor time that findings, predictions and pages leave."""
    if options.get("queues") == [Queue.DOSE]:
        os.nice(DOSE_NICENESS)


@worker_ready.connect
def start_heartbeat(sender: Any, **_: Any) -> None:
    queues = sorted(queue.name for queue in sender.task_consumer.queues)
    heartbeat.start(queues)
    with suppress(DatabaseError, InterfaceError):
        # The worker before this one may have died holding their messages.
        Job.objects.filter(state=Job.State.QUEUED, queue__in=queues).update(sent_at=None)
    connection.close()  # a forked child must not inherit it


@worker_shutting_down.connect
def stop_heartbeat(**_: Any) -> None:
    heartbeat.stop()


@beat_init.connect
def start_ticking(**_: Any) -> None:
    after_task_publish.connect(lambda **_: home.pulse(), weak=False)
    with suppress(Exception):  # each transport has its own, and the next tick is seconds away
        tick.apply_async(expires=FIRST_TICK_EXPIRES_S)
