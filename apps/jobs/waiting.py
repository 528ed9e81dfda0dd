"""For commands that queue jobs and wait, whether or not the platform is up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from apps.jobs import runner, selectors
from apps.jobs.models import Job, Queue
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from qaplatform.launcher import processes

POLL_S = 0.1
SWEEP_S = 2
GIVE_UP_S = 120


class Workers:
    """The platform's workers if they are running, else our own for as long as they are needed."""

    def __init__(self, supervisor: processes.Supervisor) -> None:
        self.supervisor = supervisor

    def provide(self, *queues: str) -> None:
        for queue in set(queues) - selectors.served_queues():
            name = "ML worker" if queue == Queue.ML else "CPU worker"
            if name not in self.supervisor:
                self.supervisor.start(
                    name, processes.ml_worker() if queue == Queue.ML else processes.cpu_worker()
                )
        self.supervisor.revive()

    def wait(self, group: str, progress: Progress) -> None:
        """Return when every job of the group has ended, well or badly."""
        swept_s, served_s = 0.0, time.monotonic()
        while waiting := list(
            selectors.unfinished(group).order_by("-state").only("queue", "progress", "message", "title")
        ):
            if time.monotonic() - swept_s > SWEEP_S:
                swept_s, queues = time.monotonic(), {job.queue for job in waiting}
                self.provide(*queues)
                runner.sweep()
                if queues <= selectors.served_queues():
                    served_s = swept_s
                elif swept_s - served_s > GIVE_UP_S:
                    raise InputError("No worker could start; is the broker running? The work stays queued.")
                left = sum(1 - job.progress for job in waiting) / Job.objects.filter(group=group).count()
                progress(1 - left, waiting[0].message or waiting[0].title)
            time.sleep(POLL_S)


@contextmanager
def workers(*queues: str) -> Iterator[Workers]:
    """Name the queues that will be needed, so that their workers start while the caller prepares."""
    with processes.Supervisor() as supervisor:
        provided = Workers(supervisor)
        provided.provide(*queues)
        yield provided
