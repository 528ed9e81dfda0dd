"""Lets a command queue jobs and wait for them, whether or not the platform is up."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError, connection

from apps.jobs import runner, selectors
from apps.jobs.helpers import Helpers
from apps.jobs.models import Job
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from qaplatform.launcher import postgres

POLL_S = 0.1
SWEEP_S = 2
GIVE_UP_S = 120


class Workers:
    """Waits for jobs. Now and then it calls ``provide`` with their queues, which sees that those have workers."""

    def __init__(self, provide: Callable[[set[str]], None]) -> None:
        self.provide = provide

    def _watch(self, group: str, progress: Progress) -> None:
        swept_s = 0.0
        while selectors.unfinished(group).exists():
            if time.monotonic() - swept_s > SWEEP_S:
                swept_s = time.monotonic()
                self._look_after(group, progress)
            time.sleep(POLL_S)

    def _look_after(self, group: str, progress: Progress) -> None:
        if not (waiting := list(selectors.unfinished(group).order_by("-state").defer("arguments", "result"))):
            return
        self.provide(queues := {job.queue for job in waiting})
        runner.sweep()
        if any(job.sent_at for job in waiting) and queues <= selectors.served_queues():
            self._well_s = time.monotonic()
        elif time.monotonic() - self._well_s > GIVE_UP_S:
            raise InputError("No worker can be reached; is the broker running? The work stays queued.")
        left = sum(1 - job.progress for job in waiting) / Job.objects.filter(group=group).count()
        progress(1 - left, waiting[0].message or waiting[0].title)

    def wait(self, group: str, progress: Progress) -> None:
        """Return when every job of the group has ended, well or badly. A database may restart meanwhile."""
        self._well_s = time.monotonic()
        while True:
            try:
                return self._watch(group, progress)
            except (OperationalError, InterfaceError):
                if time.monotonic() - self._well_s > GIVE_UP_S:
                    raise
                connection.close()
                time.sleep(SWEEP_S)
                postgres.revive()


@contextmanager
def workers(*queues: str) -> Iterator[Workers]:
    """The platform's workers for these queues if they are running, else our own while the block runs."""
    with Helpers() as helpers:
        helpers.provide(queues)
        yield Workers(helpers.provide)
