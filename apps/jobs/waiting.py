"""Lets a command queue jobs and wait for them, whether or not the platform is up."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError, connection

from apps.jobs import runner, selectors
from apps.jobs.models import Job, Queue
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from qaplatform.launcher import postgres, processes

POLL_S = 0.1
SWEEP_S = 2
GIVE_UP_S = 120
IDLE_STOP_S = 0.5
# The queues that never share a worker with another.
OWN_WORKERS: dict[str, tuple[str, Callable[[], list[str]]]] = {
    Queue.ML: ("ML worker", processes.ml_worker),
    Queue.DOSE: ("dose worker", processes.dose_worker),
}


class Workers:
    """The platform's workers if they are running, else our own for as long as they are needed."""

    def __init__(self, supervisor: processes.Supervisor) -> None:
        self.supervisor = supervisor
        self._started: set[str] = set()

    def provide(self, *queues: str) -> None:
        """Start a worker for each of these queues that has none."""
        unserved = set(queues) - selectors.served_queues()
        for queue, (name, command) in OWN_WORKERS.items():
            if queue in unserved and name not in self.supervisor:
                self.supervisor.start(name, command())
        # Only those that lack one: this host may not see the folders that an intake worker does.
        forking = sorted(queue for queue in unserved - OWN_WORKERS.keys() if queue not in self._started)
        if forking:
            self._started.update(forking)
            self.supervisor.start(f"{' and '.join(forking)} worker", processes.cpu_worker(queues=forking))
        self.supervisor.revive()

    def _watch(self, group: str, progress: Progress) -> None:
        swept_s = 0.0
        while waiting := list(selectors.unfinished(group).order_by("-state").defer("arguments", "result")):
            if time.monotonic() - swept_s > SWEEP_S:
                swept_s, queues = time.monotonic(), {job.queue for job in waiting}
                self.provide(*queues)
                runner.sweep()
                is_sent = any(job.sent_at for job in waiting)
                if is_sent and queues <= selectors.served_queues():
                    self._well_s = swept_s
                elif swept_s - self._well_s > GIVE_UP_S:
                    raise InputError(
                        "No worker can be reached; is the broker running? The work stays queued."
                    )
                left = sum(1 - job.progress for job in waiting) / Job.objects.filter(group=group).count()
                progress(1 - left, waiting[0].message or waiting[0].title)
            time.sleep(POLL_S)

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
    """Provide workers for these queues while the block runs. They start while the caller prepares."""
    with processes.Supervisor() as supervisor:
        provided = Workers(supervisor)
        provided.provide(*queues)
        yield provided
        # Celery takes seconds to stop even when idle, and an idle worker has nothing to finish.
        deadline_s = time.monotonic() + IDLE_STOP_S
        while (
            is_busy := Job.objects.filter(state__in=Job.UNFINISHED).exists()
        ) and time.monotonic() < deadline_s:
            time.sleep(POLL_S)
        if not is_busy:
            supervisor.stop_wait_s = IDLE_STOP_S
