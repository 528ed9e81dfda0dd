"""The dose of a night's logs, through Celery: ``python -m benchmarks.dose_night FOLDER``.

Each zip's plan gets one simulated fraction at a time, so that every fraction loads its patient as it would in a clinic.
Only the dose worker's part is timed.
"""

import argparse
import os
import tempfile
import time
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.scratch import family, use_installation
from ml_engine.dose_check.beam_choice import mlc_of
from ml_engine.progress import silent
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.log_files import trajectory_files, trf_files

FIRST_DAY = datetime(2026, 3, 2, 9)  # noqa: DTZ001 - a linac's clock


def _workers_cpu_s() -> float:
    """The processor time of the dose worker's processes so far, with that of any which have ended."""
    ticks = 0
    for process in (Path(f"/proc/{pid}") for pid in family(os.getpid())):
        if os.getpriority(os.PRIO_PROCESS, int(process.name)) > os.getpriority(os.PRIO_PROCESS, 0):  # niced
            ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(zips: list[Path], logs: int) -> dict[str, float]:
    from apps.dose_checks import backlog, selectors
    from apps.intake.services import upload
    from apps.jobs.models import Queue
    from apps.jobs.services import in_group
    from apps.jobs.waiting import workers
    from apps.machines.services import machine_named
    from apps.plans.models import Plan
    from apps.plans.selectors import reread

    machine = machine_named("Linac")
    with workers(Queue.INTAKE, Queue.CPU, Queue.DOSE) as running:

        def calculate(files: dict[str, bytes]) -> tuple[float, float]:
            """The seconds and core-seconds that their dose takes."""
            running.wait(upload(files.items(), machine, None).group, silent)
            start_s, cpu_s = time.perf_counter(), _workers_cpu_s()
            with in_group("dose"):
                backlog.dispatch(everything=True)
            running.wait("dose", silent)
            return time.perf_counter() - start_s, _workers_cpu_s() - cpu_s

        def fraction(day: int) -> dict[str, bytes]:
            files: dict[str, bytes] = {}
            for place, plan in enumerate(plans):
                for beam in plan.beams:
                    field = deliver(beam, np.random.default_rng([day, beam.number]))
                    at = FIRST_DAY + timedelta(day, hours=place, minutes=beam.number)
                    is_elekta = mlc_of(beam) == "agility"
                    files |= trf_files([field], at) if is_elekta else trajectory_files(plan, [field], at)
            return files

        running.wait(upload([(path.name, path.read_bytes()) for path in zips], machine, None).group, silent)
        plans = [reread(plan) for plan in Plan.objects.all()]
        calculate(fraction(0))  # the plans' checks, and workers that have been up since yesterday
        times = []
        for day in count(1):
            times.append(calculate(fraction(day)))
            if (done := day * sum(len(plan.beams) for plan in plans)) >= logs:
                break
    if (calculated := selectors.current_doses().filter(effect__isnull=False).count()) != (day + 1) * len(
        plans
    ):
        raise SystemExit(f"Only {calculated} fractions were calculated.")
    seconds, core_seconds = np.sum(times, axis=0)
    return {
        "logs": done,
        "core_seconds_a_fraction": core_seconds / (day * len(plans)),
        "core_seconds_for_1000_logs": 1000 * core_seconds / done,
        "seconds_for_1000_logs": 1000 * seconds / done,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of zips, each with a CT, structures, plan and dose")
    parser.add_argument("--logs", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        use_installation(Path(scratch, "data"))
        from qaplatform.launcher.installation import opened

        with opened():
            report = measure(sorted(args.folder.glob("*.zip")), args.logs)
    for name, value in report.items():
        print(f"{name}: {value:.4g}")


if __name__ == "__main__":
    main()
