"""How an app's ``tasks.py`` declares work. Every process imports those files, so they import the engine lazily."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.dispatch import Signal
from django.utils import timezone

from apps.jobs.models import Job, Queue

Function = TypeVar("Function", bound=Callable[..., Any])
REPORT_EVERY_S = 0.5
TURN_S = 30

# Sent with ``job`` once it is done, has failed or was cancelled.
job_finished = Signal()


class Cancelled(Exception):
    """Someone asked for the job to stop."""


class Pause(Exception):
    """Raise after a checkpoint to let waiting jobs go first. The job is then called again."""


class Context:
    """What a job's handler is given, to report progress and to learn whether it should pause."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._started_s = time.monotonic()
        self._reported_s = 0.0

    def report(self, fraction: float, message: str) -> None:
        """Save the job's progress, and raise Cancelled if it was cancelled. Call it outside transactions."""
        if time.monotonic() - self._reported_s < REPORT_EVERY_S:
            return
        self._reported_s = time.monotonic()
        if not Job.objects.filter(pk=self.job.pk, cancel_asked=False).update(
            progress=fraction, message=message, reported_at=timezone.now()
        ):
            raise Cancelled

    def should_pause(self) -> bool:
        """True once this job has had its turn and others wait, so that training never holds up scoring."""
        waiting = Job.objects.filter(queue=self.job.queue, state=Job.State.QUEUED)
        return time.monotonic() - self._started_s > TURN_S and waiting.exists()


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    queue: Queue
    title: str
    optional: bool = False


HANDLERS: dict[str, Handler] = {}
PERIODIC: list[Callable[[], Any]] = []


def job(kind: str, queue: Queue, title: str, *, optional: bool = False) -> Callable[[Function], Function]:
    """Declare ``function(context, **arguments)``. It may run twice, so it must be idempotent.

    What it returns is kept as JSON. An InputError fails the job with its message; anything else is retried.

    Its work is owed until it is done: a job that failed or was cancelled keeps Today incomplete, and is
    queued again each night. Only an ``optional`` job can be given up for good, which suits work that a
    person asked for and can do without, and work that is queued anew by itself.
    """

    def declare(function: Function) -> Function:
        HANDLERS[kind] = Handler(function, queue, title, optional)
        return function

    return declare


def periodic(function: Function) -> Function:
    """Have the scheduler call this function four times a minute. It should only look, and queue what is due."""
    PERIODIC.append(function)
    return function
