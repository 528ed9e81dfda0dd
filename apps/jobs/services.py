import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.jobs import selectors
from apps.jobs.handlers import HANDLERS, job_finished
from apps.jobs.models import Job
from ml_engine.errors import InputError

logger = logging.getLogger(__name__)
STOP_WAIT = timedelta(minutes=1)
_group: ContextVar[str] = ContextVar("group", default="")
served_here: set[str] = set()  # the queues that this command has helpers for, which need no message


@contextmanager
def in_group(group: str) -> Iterator[None]:
    """Jobs queued inside belong to the group, as do the jobs that they queue."""
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def send(job: Job) -> bool:
    """Tell a worker about the job. If the broker is down, the sweeper tries again."""
    if job.queue not in served_here:
        from qaplatform.celery import app

        try:
            app.send_task("jobs.run", [job.pk], queue=job.queue)
        except Exception as error:  # each transport has its own
            logger.warning("Job %s waits for the broker (%s)", job.pk, type(error).__name__)
            return False
    Job.objects.filter(pk=job.pk).update(sent_at=timezone.now())
    return True


def enqueue(kind: str, /, *, by: User | None = None, **arguments: Any) -> Job:
    """Queue the handler declared under ``kind``. It starts once the caller's transaction commits."""
    handler = HANDLERS[kind]
    job = Job.objects.create(
        kind=kind,
        title=handler.title,
        queue=handler.queue,
        arguments=arguments,
        group=_group.get(),
        requested_by=by,
    )
    transaction.on_commit(partial(send, job))
    return job


def enqueue_once(kind: str, /, **arguments: Any) -> Job:
    """Like ``enqueue``, unless the same work is already queued or running."""
    return Job.objects.filter(kind=kind, arguments=arguments, state__in=Job.UNFINISHED).first() or enqueue(
        kind, **arguments
    )


def enqueue_unless_queued(kind: str, /, *, by: User | None = None, **arguments: Any) -> Job:
    """Like ``enqueue``, unless the same job is queued and has not started.

    Either way the job sees all that this transaction did, since the lock on its row keeps it from starting.
    """
    queued = Job.objects.filter(kind=kind, state=Job.State.QUEUED, arguments=arguments)
    return queued.select_for_update().first() or enqueue(kind, by=by, **arguments)


def _end_as_cancelled(job: Job) -> None:
    job.state, job.finished_at = Job.State.CANCELLED, timezone.now()
    job.save(update_fields=["state", "finished_at"])
    transaction.on_commit(partial(job_finished.send, Job, job=job))


@transaction.atomic
def end_unresponsive() -> None:
    """Cancel the jobs that were asked to stop and do not answer, so that they hold up nothing else."""
    for job in selectors.silent_for(STOP_WAIT).filter(cancel_asked=True).select_for_update():
        _end_as_cancelled(job)


@transaction.atomic
def cancel(user: User, job: Job) -> None:
    """Stop a job, or give up on one that failed."""
    job = Job.objects.select_for_update().get(pk=job.pk)
    if job.state in (Job.State.DONE, Job.State.CANCELLED):
        raise InputError("That job has already ended.")
    job.cancel_asked = True
    job.save(update_fields=["cancel_asked"])
    if job.state == Job.State.RUNNING:
        end_unresponsive()
    else:
        _end_as_cancelled(job)
    record(user, "job.cancelled", f"Cancelled {job}", subject=job)


@transaction.atomic
def retry(user: User | None, job: Job) -> None:
    ended_badly = Job.objects.filter(pk=job.pk, state__in=[Job.State.FAILED, Job.State.CANCELLED])
    if not ended_badly.update(
        state=Job.State.QUEUED, attempts=0, cancel_asked=False, error="", sent_at=None, finished_at=None
    ):
        raise InputError("Only a job that failed or was cancelled can be retried.")
    record(user, "job.retried", f"Retried {job}", subject=job)
    transaction.on_commit(partial(send, job))


@transaction.atomic
def _retry_all(user: User | None, jobs: QuerySet[Job]) -> int:
    locked = list(jobs.select_for_update().order_by("pk"))
    for job in locked:
        retry(user, job)
    return len(locked)


def retry_failed(user: User) -> int:
    """Retry every job that failed or was given up, as after a full disk. Returns how many."""
    return _retry_all(user, selectors.to_retry())


def retry_owed() -> int:
    """Retry the required jobs that failed or were given up. Returns how many."""
    return _retry_all(None, selectors.owed())
