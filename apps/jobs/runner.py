"""Runs each job to one outcome, however often its message arrives and whichever process dies."""

import logging
from datetime import timedelta
from typing import Any

from django.db.models import F, Q
from django.utils import timezone

from apps.core.db import holding
from apps.jobs import clock
from apps.jobs.handlers import HANDLERS, PERIODIC, Cancelled, Context, Pause, job_finished
from apps.jobs.models import Job, Worker
from apps.jobs.selectors import served_queues, startable
from apps.jobs.services import end_unresponsive, in_group, send
from ml_engine.errors import InputError

logger = logging.getLogger(__name__)
MAX_ATTEMPTS = 3
RESEND_AFTER = timedelta(minutes=1)
RESEND_AT_ONCE = 200
FORGET_WORKERS_AFTER = timedelta(days=1)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:  # without its path, which can name a patient
        return error.strerror
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"  # later lines can quote a row


def _attempt(job: Job) -> dict[str, Any]:
    """Call the handler, and say what its row becomes."""
    try:
        if job.cancel_asked:
            raise Cancelled
        if job.attempts > MAX_ATTEMPTS:
            raise InputError(job.error or f"Its worker died {MAX_ATTEMPTS} times while running it.")
        with in_group(job.group):
            result = HANDLERS[job.kind].function(Context(job), **job.arguments)
    except Pause:
        return {"state": Job.State.QUEUED, "attempts": F("attempts") - 1}
    except Cancelled:
        return {"state": Job.State.CANCELLED}
    except InputError as error:
        return {"state": Job.State.FAILED, "error": str(error)}
    except Exception as error:
        logger.exception("Job %s (%s) failed on attempt %s", job.pk, job.kind, job.attempts)
        state = Job.State.QUEUED if job.attempts < MAX_ATTEMPTS else Job.State.FAILED
        # Left for the sweeper to send, which gives a passing fault a few seconds to pass.
        return {"state": state, "error": _cause(error), "sent_at": None}
    return {"state": Job.State.DONE, "result": result, "progress": 1, "error": ""}


def run(job_id: int) -> bool:
    """Run a job and store its outcome, unless it has ended or another worker holds it. Says whether it ran."""
    with holding(f"job:{job_id}", wait=False) as held:
        row = Job.objects.filter(pk=job_id)
        started = {
            "state": Job.State.RUNNING,
            "attempts": F("attempts") + 1,
            "started_at": timezone.now(),
            "reported_at": None,
        }
        if not held or not startable().filter(pk=job_id).update(**started):
            return False
        outcome = _attempt(job := row.get())
        if "error" in outcome:  # it can quote a file's bytes, which PostgreSQL would refuse
            outcome["error"] = outcome["error"].replace("\0", "").encode(errors="replace").decode()
        finished_at = None if outcome["state"] == Job.State.QUEUED else timezone.now()
        # A database that restarted has dropped our lock, and a later attempt may have begun.
        if not row.filter(attempts=job.attempts).update(**outcome, finished_at=finished_at):
            return True
        job = row.get()
    if job.is_finished:
        job_finished.send(Job, job=job)
    elif "sent_at" not in outcome:
        send(job)
    return True


def sweep() -> None:
    """Send again the jobs whose worker died, or whose message was never sent or got lost."""
    for job_id in Job.objects.filter(state=Job.State.RUNNING).values_list("pk", flat=True):
        with holding(f"job:{job_id}", wait=False) as is_free:
            if is_free:
                Job.objects.filter(pk=job_id, state=Job.State.RUNNING).update(
                    state=Job.State.QUEUED, sent_at=None
                )
    end_unresponsive()
    Worker.objects.exclude(seen_at__range=clock.within(FORGET_WORKERS_AFTER)).delete()
    # Repeating ourselves to a queue without a worker would bury it in messages.
    unheard = Q(sent_at=None) | Q(~Q(sent_at__range=clock.within(RESEND_AFTER)), queue__in=served_queues())
    waiting = Job.objects.filter(unheard, state=Job.State.QUEUED)
    for job in waiting.order_by(F("sent_at").asc(nulls_first=True))[:RESEND_AT_ONCE]:
        if not send(job):
            return


def tick() -> None:
    """Sweep the jobs and call every periodic function. A failure in one does not stop the others."""
    with holding("tick", wait=False) as held:
        for function in [sweep, *PERIODIC] if held else []:
            try:
                function()
            except Exception:
                logger.exception("Periodic task %s failed", function.__name__)
