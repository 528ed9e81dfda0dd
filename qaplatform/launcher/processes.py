"""Starts, revives and stops the platform's processes."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

MAX_CPU_WORKERS = 8
REPLACE_ABOVE_KB = 1_000_000  # between jobs, so that one large case does not keep its memory for ever
STOP_WAIT_S = 5
RESTART_PAUSE_S = 2
DOSE_NICENESS = 10
CELERY = ["celery", "--quiet", "--app=qaplatform.celery"]
WORKER = [*CELERY, "worker", "--without-gossip", "--without-mingle", "--without-heartbeat"]


def cores() -> int:
    return min(os.cpu_count() or 1, MAX_CPU_WORKERS)


def cpu_processes() -> int:
    return max(cores(), 2)  # a backup must not hold up everything else


def cpu_worker(processes: int | None = None, queues: Sequence[str] = ("intake", "cpu")) -> list[str]:
    return [
        *WORKER,
        f"--queues={','.join(queues)}",
        "--pool=prefork",
        f"--concurrency={processes or cpu_processes()}",
        f"--max-memory-per-child={REPLACE_ABOVE_KB}",
        f"--hostname={queues[-1]}@%h",
    ]


def ml_worker() -> list[str]:
    # Solo, since forking after torch has run hangs.
    return [*WORKER, "--queues=ml", "--pool=solo", "--prefetch-multiplier=1", "--hostname=ml@%h"]


def dose_worker(processes: int | None = None) -> list[str]:
    # Each takes one job at a time, so that a new plan's check never queues behind a night's fractions.
    return [*cpu_worker(processes or cores(), ["dose"]), "--prefetch-multiplier=1"]


def scheduler() -> list[str]:
    return [*CELERY, "beat", "--scheduler=apps.jobs.scheduler.Scheduler"]


def site(port: int) -> list[str]:
    from django.conf import settings

    size_limit = f"--max-request-body-size={settings.MAX_REQUEST_BYTES}"
    return [
        "waitress",
        f"--listen=127.0.0.1:{port}",
        "--threads=8",
        "--asyncore-use-poll",  # select fails on descriptors above 1,023
        size_limit,
        "--trusted-proxy=127.0.0.1",
        "--trusted-proxy-headers=x-forwarded-proto",
        "qaplatform.wsgi:application",
    ]


def production_site(address: str, processes: int | None = None) -> list[str]:
    return [
        "gunicorn",
        f"--bind={address}",
        f"--workers={processes or cores()}",
        "--threads=4",
        "--timeout=120",
        "--log-level=warning",
        "--no-control-socket",
        "qaplatform.wsgi:application",
    ]


def child_environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    # torch's idle threads would otherwise spin on the cores that the other workers need.
    return {"OMP_WAIT_POLICY": "PASSIVE", **os.environ, "PYTHONPATH": path}


class Supervisor:
    """Runs Python modules as children, and stops them all on leaving."""

    def __init__(self) -> None:
        self._children: dict[str, tuple[list[str], subprocess.Popen[bytes], float]] = {}

    def __enter__(self) -> "Supervisor":
        return self

    def start(self, name: str, module_and_arguments: list[str]) -> None:
        # The child reads its standard input to the end, which comes when this process dies, however it does.
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "qaplatform.launcher.child", *module_and_arguments],
            env=child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._children[name] = (module_and_arguments, child, time.monotonic())

    def revive(self) -> None:
        """Start again each child that has ended."""
        for name, (command, child, started_s) in list(self._children.items()):
            if child.poll() is not None and time.monotonic() - started_s > RESTART_PAUSE_S:
                print(f"The {name} ended with status {child.returncode}; starting it again.", file=sys.stderr)
                _kill_group(child)
                self.start(name, command)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        children = [child for _, child, _ in self._children.values()]
        try:
            for child in children:
                child.terminate()
            deadline_s = time.monotonic() + STOP_WAIT_S
            for child in children:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(max(0.0, deadline_s - time.monotonic()))
        finally:
            # A job cut off here is found by the sweeper and run again.
            for child in children:
                _kill_group(child)


def _kill_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.communicate()
