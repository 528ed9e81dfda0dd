"""What a Celery worker runs: two tasks, and a heartbeat."""

import logging
import os
import socket
import threading
from contextlib import suppress
from typing import Any

from celery import shared_task
from celery.signals import after_task_publish, beat_init, celeryd_init, worker_ready, worker_shutting_down
from django.db import DatabaseError, InterfaceError, close_old_connections, connection
from django.db.models.functions import Now

from apps.jobs import runner
from apps.jobs.models import Job, Queue, Worker
from qaplatform import home

logger = logging.getLogger(__name__)
HEARTBEAT_S = 5
FIRST_TICK_EXPIRES_S = 60
DOSE_NICENESS = 10
_stopping = threading.Event()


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


def _device(queues: list[str]) -> str:
    if Queue.ML not in queues:
        return "CPU"
    from ml_engine.device import device_name

    return device_name()


def _beat(queues: list[str], device: str) -> None:
    name = f"{socket.gethostname()}:{os.getpid()}"
    with suppress(DatabaseError, InterfaceError):
        # The worker before this one may have died holding their messages.
        Job.objects.filter(state=Job.State.QUEUED, queue__in=queues).update(sent_at=None)
    while not _stopping.is_set():
        with suppress(DatabaseError, InterfaceError):
            Worker.objects.update_or_create(
                name=name, defaults={"queues": queues, "device": device, "seen_at": Now()}
            )
            home.pulse()
        connection.close()  # a forked child must not inherit it
        _stopping.wait(HEARTBEAT_S)
    with suppress(DatabaseError, InterfaceError):
        Worker.objects.filter(name=name).delete()


@celeryd_init.connect
def let_others_go_first(options: dict[str, Any], **_: Any) -> None:
    """Dose gets the processor time that findings, predictions and pages leave."""
    if options.get("queues") == [Queue.DOSE]:
        os.nice(DOSE_NICENESS)


@worker_ready.connect
def start_heartbeat(sender: Any, **_: Any) -> None:
    queues = sorted(queue.name for queue in sender.task_consumer.queues)
    threading.Thread(target=_beat, args=(queues, _device(queues)), daemon=True).start()


@worker_shutting_down.connect
def stop_heartbeat(**_: Any) -> None:
    _stopping.set()


@beat_init.connect
def start_ticking(**_: Any) -> None:
    after_task_publish.connect(lambda **_: home.pulse(), weak=False)
    with suppress(Exception):  # each transport has its own, and the next tick is seconds away
        tick.apply_async(expires=FIRST_TICK_EXPIRES_S)
