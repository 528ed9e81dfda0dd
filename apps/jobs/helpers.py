"""Workers that a command forks from itself, for the queues that have none.

They begin with Django loaded and take their jobs straight from the table, so they are at work seconds before a
Celery worker would be. Each job goes through ``runner.run``, as any other does.
"""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.process import BaseProcess

from django.db import DatabaseError, InterfaceError, close_old_connections, connections

from apps.jobs import heartbeat, runner, selectors, services
from apps.jobs.models import Job, Queue, Worker
from qaplatform.launcher import processes

logger = logging.getLogger(__name__)
POLL_S = 0.05
SHARED = {Queue.INTAKE.value, Queue.CPU.value}  # the other queues never share a process


class _Helper:
    """What runs in the forked process."""

    def __init__(self, queues: list[str]) -> None:
        self.queues, self.is_busy, self.is_stopping = queues, False, False

    def _stop(self, *_: object) -> None:
        if not self.is_busy:
            os._exit(0)
        self.is_stopping = True

    def _end_with_the_command(self) -> None:
        if command := multiprocessing.parent_process():
            command.join()
        os.killpg(0, signal.SIGKILL)

    def _run_next(self) -> bool:
        """Say whether there was a job. As with a broker, one that is not sent is left for the sweeper."""
        sent = (
            selectors.startable().filter(state=Job.State.QUEUED, queue__in=self.queues).exclude(sent_at=None)
        )
        if not (job_id := sent.order_by("sent_at").values_list("pk", flat=True).first()):
            return False
        self.is_busy = True
        try:
            return runner.run(job_id)
        finally:
            self.is_busy = False

    def _has_grown(self) -> bool:
        peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (
            1024 if sys.platform == "darwin" else 1
        )
        return Queue.ML not in self.queues and peak_kb > processes.REPLACE_ABOVE_KB

    def serve(self) -> None:
        os.setsid()  # Ctrl-C is for the command, which then stops us in good order
        signal.signal(signal.SIGTERM, self._stop)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        # The inherited one is the command's, with its locks. Dropping it, unlike closing it, leaves it whole.
        connections["default"] = connections.create_connection("default")
        threading.Thread(target=self._end_with_the_command, daemon=True).start()
        os.environ.update(processes.child_environment())
        if self.queues == [Queue.DOSE]:
            os.nice(processes.DOSE_NICENESS)
        heartbeat.start(self.queues)
        while not self.is_stopping:
            try:
                if not self._run_next():
                    time.sleep(POLL_S)
                elif self._has_grown():
                    return
            except Exception as error:  # the sweeper takes the job up
                logger.warning("A worker was interrupted (%s)", type(error).__name__)
                close_old_connections()
                time.sleep(processes.RESTART_PAUSE_S)


class Helpers:
    """Forks them, replaces those that end, and stops them all on leaving. Its own process must not run torch."""

    def __init__(self) -> None:
        self._running: dict[BaseProcess, list[str]] = {}

    def __enter__(self) -> "Helpers":
        return self

    def _fork(self, queues: list[str]) -> None:
        gc.freeze()  # or collecting would copy all that the two processes share
        process = multiprocessing.get_context("fork").Process(target=_Helper(queues).serve)
        process.start()
        self._running[process] = queues

    def provide(self, queues: Iterable[str]) -> None:
        """Start workers for each of these queues that has none."""
        for ended in [process for process in self._running if not process.is_alive()]:
            self._forget([ended])
            self._fork(self._running.pop(ended))
        # Only those that lack one: this host may not see the folders that an intake worker does.
        unserved = set(queues) - selectors.served_queues() - services.served_here
        services.served_here.update(unserved)
        for count, own in (
            (1, unserved & {Queue.ML}),  # first, since torch takes longest to load
            (processes.cpu_processes(), unserved & SHARED),
            (processes.cores(), unserved & {Queue.DOSE}),
        ):
            for _ in range(count if own else 0):
                self._fork(sorted(own))

    def _forget(self, ended: Iterable[BaseProcess]) -> None:
        with suppress(DatabaseError, InterfaceError):
            Worker.objects.filter(pk__in=[heartbeat.worker_name(one.pid or 0) for one in ended]).delete()

    def __exit__(self, *_: object) -> None:
        services.served_here.clear()
        try:
            for process in self._running:
                process.terminate()
            deadline_s = time.monotonic() + processes.STOP_WAIT_S
            for process in self._running:
                process.join(max(0.0, deadline_s - time.monotonic()))
        finally:
            # A job cut off here is found by the sweeper and run again.
            for process in self._running:
                process.kill()
                process.join()
        self._forget(self._running)
