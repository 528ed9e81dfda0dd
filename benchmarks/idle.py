"""What `up` costs while it has nothing to do, and how soon it then starts a job."""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.scratch import core_seconds, use_installation

QUIET_S = 20  # a tick has come and gone, and PostgreSQL has counted the start's transactions
EMPTY_JOBS: dict[str, dict[str, Any]] = {
    "deliveries.relink": {"field_ids": []},
    "predictions.score_plans": {"plan_ids": []},
}


def _transactions() -> int:
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("SELECT sum(xact_commit + xact_rollback) FROM pg_stat_database")
        return int(cursor.fetchone()[0])


def _start_delay_s(kind: str) -> float:
    from apps.jobs.services import enqueue

    job = enqueue(kind, **EMPTY_JOBS[kind])
    while not (job.is_finished and job.started_at):
        time.sleep(0.3)
        job.refresh_from_db()
    return (job.started_at - job.created_at).total_seconds()


def measure(seconds: float) -> dict[str, float]:
    for kind in EMPTY_JOBS:  # the workers are up, and have loaded what they need
        _start_delay_s(kind)
    time.sleep(QUIET_S)
    transactions, core_s = _transactions(), core_seconds()
    time.sleep(seconds)
    report = {
        "percent_of_a_core": 100 * (core_seconds() - core_s) / seconds,
        "transactions_a_minute": 60 * (_transactions() - transactions) / seconds,
    }
    delays_s = [_start_delay_s(kind) for kind in [*EMPTY_JOBS] * 5]
    return report | {"median_job_start_s": statistics.median(delays_s), "slowest_job_start_s": max(delays_s)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        line = [sys.executable, "-m", "qaplatform", "up", "--port", str(free.getsockname()[1])]
    with tempfile.TemporaryDirectory() as scratch:
        use_installation(Path(scratch, "data"))
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as up:
            try:
                if not any("Ctrl-C" in said for said in up.stdout or ()):
                    raise SystemExit("The platform did not start.")
                print(json.dumps(measure(args.seconds)))
            finally:
                up.terminate()


if __name__ == "__main__":
    main()
