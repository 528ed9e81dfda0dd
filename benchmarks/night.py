"""A night of logs of stored plans, with some new plans, from folder to stored predictions, against pylinac."""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.night_files import MACHINE, Patients, WithRealCTs, WithRealLogs
from benchmarks.scratch import core_seconds, family, use_installation
from ml_engine.progress import silent
from ml_engine.simulation.log_files import Files, save

if TYPE_CHECKING:
    from qaplatform.launcher.processes import Supervisor

Report = dict[str, float]
WARMING_PATIENTS = 20


def pylinac_analysis(path: Path) -> None:
    """Analyse a log with pylinac at 1 mm, which is quicker than its default of 0.1 mm."""
    from pylinac import load_log

    with warnings.catch_warnings(action="ignore"):
        log = load_log(str(path))
        log.fluence.gamma.calc_map(resolution=1.0)
        log.axis_data.mlc.get_RMS_max()


def full_width_network(fields: int) -> float:
    """The seconds that the paper's full-width network takes for a field on one core."""
    import torch

    from ml_engine.gpr.network import PassRateNet

    torch.set_num_threads(1)
    network, images = PassRateNet().fuse(), torch.rand(1, 3, 256, 256).to(memory_format=torch.channels_last)
    with torch.inference_mode():
        network(images, torch.zeros(1))
        start_s = time.perf_counter()
        for _ in range(fields):
            network(images, torch.zeros(1))
    return (time.perf_counter() - start_s) / fields


def peers(paths: list[Path], cores: int) -> tuple[float, float]:
    """Seconds for pylinac on one log, and for the paper's network on one field, with all cores busy."""
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.map(pylinac_analysis, paths[: 2 * cores], 1)  # its import is not held against it
        start_s = time.perf_counter()
        pool.map(pylinac_analysis, paths, 5)
        pylinac_s = time.perf_counter() - start_s
        return pylinac_s / len(paths), sum(pool.map(full_width_network, [10] * cores, 1)) / cores**2


def largest_worker_mb() -> float:
    """The highest peak of resident memory among the processes that this one has started, and theirs."""
    statuses = (
        Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split() for pid in family(os.getpid())
    )
    return max(int(words[0]) for words in statuses if words) / 1024


def _require_clean(counts: dict[str, int]) -> None:
    if counts["rejected"] or counts["predicted"] != counts["treatment_fields"]:
        raise SystemExit(f"The run was not clean: {counts}")


class Clinic:
    """Writes each night's files into a folder of their own."""

    def __init__(self, patients: Patients, args: argparse.Namespace, scratch: Path) -> None:
        self.patients, self.new_plans, self.scratch = patients, args.new_plans, scratch
        self.treated = range(patients.needed_for(args.logs))
        self.logs = sum(map(patients.log_count, self.treated))

    def folder(self, name: str, files: Iterable[Files]) -> Path:
        from apps.intake.folders import SETTLE_S

        for some in files:
            save(self.scratch / name, some)
        os.sync()
        time.sleep(SETTLE_S)  # a night's logs are hours old
        return self.scratch / name

    def stored_plans(self) -> Path:
        return self.folder("plans", map(self.patients.plan, self.treated))

    def night(self, day: int) -> Path:
        first = len(self.treated) + day * self.new_plans
        for patient in range(first, first + self.new_plans):
            save(self.scratch / f"day-{day}", self.patients.plan(patient))
        return self.folder(f"day-{day}", (self.patients.logs(patient, day) for patient in self.treated))


class Platform:
    """A running installation."""

    def __init__(self, supervisor: "Supervisor", cores: int) -> None:
        from apps.jobs.waiting import Workers
        from qaplatform.launcher import processes

        supervisor.start("CPU worker", processes.cpu_worker(cores))
        supervisor.start("ML worker", processes.ml_worker())
        self.workers = Workers(lambda _: supervisor.revive())

    def run(self, folder: Path) -> tuple[float, dict[str, int]]:
        from apps.intake import selectors, services
        from apps.intake.models import Run
        from apps.intake.services import watching
        from apps.machines.services import machine_named

        start_s = time.perf_counter()
        run = services.read_folders(Run.Trigger.COMMAND, [watching.folder_at(folder, machine_named(MACHINE))])
        self.workers.wait(run.group, silent)
        seconds, counts = time.perf_counter() - start_s, selectors.counts(run)
        _require_clean(counts)
        return seconds, counts

    def start_dose(self) -> None:
        from apps.dose_checks import backlog
        from apps.imaging.models import StructureSet
        from apps.imaging.services import request_reading
        from apps.jobs.services import in_group

        with in_group("reading"):  # the scheduler would, for those that do not list their slices
            for structure_set in StructureSet.objects.exclude(due_at=None):
                request_reading(structure_set)
        self.workers.wait("reading", silent)
        with in_group("dose"):
            backlog.dispatch(everything=True)

    def finish_dose(self) -> None:
        from apps.dose_checks.selectors import due
        from apps.jobs.selectors import failed

        self.start_dose()
        while due().exists():
            self.workers.wait("dose", silent)
            if job := failed().first():
                raise SystemExit(f"{job} failed: {job.error}")
            self.start_dose()

    def stored_bytes(self) -> int:
        from django.db import connection

        from apps.files.models import StoredFile

        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_database_size(current_database())")
            return cursor.fetchone()[0] + sum(StoredFile.objects.values_list("stored_bytes", flat=True))

    def rescan_s(self, clinic: Clinic, count: int) -> float:
        from apps.intake.models import SeenFile
        from apps.intake.services.watching import folder_at
        from apps.machines.services import machine_named

        path = clinic.scratch / "archive"
        path.mkdir()
        folder = folder_at(path, machine_named(MACHINE))
        files = [path / f"P{number:06}_Plan_1_20260302070000.bin" for number in range(count)]
        for file in files:
            file.touch()
        seen = (
            SeenFile(folder=folder, name=file.name, size_bytes=0, modified_ns=file.stat().st_mtime_ns)
            for file in files
        )
        SeenFile.objects.bulk_create(seen, batch_size=10_000)
        save(path, dict([clinic.patients.logs(0, 4).popitem()]))
        seconds, counts = self.run(path)
        if counts["unchanged_files"] != count:
            raise SystemExit(f"The rescan read files again: {counts}")
        return seconds


def _require_linked() -> None:
    from apps.deliveries.models import Field, FieldVerdict

    if count := Field.objects.exclude(beam__isnull=False, verdict=FieldVerdict.CLEAN).count():
        raise SystemExit(f"{count} fields were not clean deliveries of their plans.")


def _cold_ingest_s(folder: Path) -> float:
    """With no worker and no database running."""
    line = [sys.executable, "-m", "qaplatform", "ingest", str(folder), "--machine", MACHINE, "--json"]
    start_s = time.perf_counter()
    _require_clean(json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout))
    return time.perf_counter() - start_s


def before_dose(clinic: Clinic, cores: int, args: argparse.Namespace) -> Report:
    from qaplatform.launcher.installation import opened
    from qaplatform.launcher.processes import Supervisor

    with opened(), Supervisor() as supervisor:
        platform = Platform(supervisor, cores)
        platform.run(clinic.stored_plans())
        # Workers that have been up since yesterday.
        early = (clinic.patients.logs(patient, 0) for patient in clinic.treated[-WARMING_PATIENTS:])
        platform.run(clinic.folder("day-0", early))
        folder, before_bytes, before_s = clinic.night(1), platform.stored_bytes(), core_seconds()
        seconds, counts = platform.run(folder)
        raw_bytes = sum(path.stat().st_size for path in folder.iterdir())
        report = {
            "fields": counts["treatment_fields"],
            "mb_per_log": raw_bytes / clinic.logs / 1e6,
            "seconds": seconds,
            "core_seconds": core_seconds() - before_s,
            "stored_share_of_raw": (platform.stored_bytes() - before_bytes) / raw_bytes,
            "largest_worker_mb": largest_worker_mb(),
        }
        _require_linked()
        if args.rescan:
            report["rescan_seconds"] = platform.rescan_s(clinic, args.rescan)
    shutil.rmtree(folder)
    report["cold_ingest_seconds"] = cold_s = _cold_ingest_s(folder := clinic.night(2))
    if not args.no_peer:
        log_s, network_s = peers(sorted(folder.glob("*.bin"))[: args.peer_logs], cores)
        report["pylinac_seconds"] = pylinac_s = log_s * clinic.logs
        report["times_pylinac"], report["cold_times_pylinac"] = pylinac_s / seconds, pylinac_s / cold_s
        report["times_paper_pipeline"] = (pylinac_s + network_s * counts["treatment_fields"]) / seconds
    return report


def with_dose(clinic: Clinic, cores: int, args: argparse.Namespace) -> Report:
    """The first night runs while every stored plan's check is queued. The second runs alone, and then its dose."""
    from apps.dose_checks.selectors import current_doses
    from apps.dose_checks.status import statuses
    from apps.jobs.selectors import unfinished
    from apps.plans.models import Plan
    from qaplatform.launcher.installation import opened
    from qaplatform.launcher.processes import Supervisor, dose_worker

    with opened(), Supervisor() as supervisor:
        platform = Platform(supervisor, cores)
        supervisor.start("dose worker", dose_worker(cores))
        platform.run(clinic.stored_plans())
        folder = clinic.night(0)
        platform.start_dose()
        beside_s, unfinished_count = platform.run(folder)[0], unfinished("dose").count()
        platform.finish_dose()
        seconds, _ = platform.run(clinic.night(1))
        start_s, before_s = time.perf_counter(), core_seconds()
        platform.finish_dose()
        dose_s, dose_core_s = time.perf_counter() - start_s, core_seconds() - before_s
        _require_linked()
        on_a_ct = current_doses().filter(effect__isnull=False, in_water=False).count()
        if on_a_ct != 2 * len(clinic.treated):
            said = {status.words for status in statuses(list(Plan.objects.all())).values()}
            raise SystemExit(f"Only {on_a_ct} fractions were calculated on their CTs. {' '.join(said)}")
    return {
        "seconds": seconds,
        "seconds_beside_dose": beside_s,
        "dose_jobs_left_then": unfinished_count,
        "dose_seconds": dose_s,
        "dose_core_seconds": dose_core_s,
        "seconds_for_1000_logs": (seconds + dose_s) * 1000 / clinic.logs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="of real trajectory logs")
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument("--new-plans", type=int, default=20)
    parser.add_argument(
        "--cts",
        action="store_true",
        help="the folders hold zips of a CT, structures, plan and dose: simulate their logs, and time dose too",
    )
    parser.add_argument(
        "--rescan", type=int, default=0, metavar="FILES", help="also rescan so many unchanged files"
    )
    parser.add_argument("--peer-logs", type=int, metavar="N", help="time pylinac on so many, and scale that")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    patients = (WithRealCTs if args.cts else WithRealLogs)(args.folders)
    if not patients.courses:
        parser.error("there are no Varian treatments there")
    with tempfile.TemporaryDirectory() as scratch:
        use_installation(Path(scratch, "data"))
        clinic, cores = Clinic(patients, args, Path(scratch)), len(os.sched_getaffinity(0))
        report: Report = {"cores": cores, "logs": clinic.logs, "plans": len(clinic.treated)}
        report |= (with_dose if args.cts else before_dose)(clinic, cores, args)
    print(
        json.dumps(report)
        if args.json
        else "\n".join(f"{key:22} {value:9.4g}" for key, value in report.items())
    )


if __name__ == "__main__":
    main()
