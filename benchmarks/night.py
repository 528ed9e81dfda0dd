"""A night of logs from folder to stored predictions, through Celery, against pylinac on the same cores."""

import argparse
import binascii
import json
import multiprocessing
import os
import tempfile
import time
import warnings
from datetime import datetime, timedelta
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks.scratch import family, use_installation
from ml_engine.formats import read_log
from ml_engine.progress import silent

LOGS_A_PATIENT = 5
SPARE_HEADER_BYTES = slice(1016, 1024)


def write_logs(sources: list[Path], folder: Path, numbers: range) -> list[Path]:
    """Real logs in turn, each made a distinct file of its own patient by a number in its header's padding."""
    folder.mkdir(parents=True)
    paths = []
    for number, source in zip(numbers, cycle(sources)):
        data = bytearray(source.read_bytes())
        data[SPARE_HEADER_BYTES] = (number + 1).to_bytes(8, "little")
        data[-2:] = binascii.crc_hqx(data[:-2], 0xFFFF).to_bytes(2, "little")
        at = datetime(2026, 3, 2, 7) + timedelta(seconds=number)  # noqa: DTZ001 - a linac's clock
        plan_and_beam = "_".join(source.stem.split("_")[1:-1])
        paths.append(folder / f"P{number // LOGS_A_PATIENT:06}_{plan_and_beam}_{at:%Y%m%d%H%M%S}.bin")
        paths[-1].write_bytes(data)
    return paths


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
    """Seconds for pylinac over all the logs, and for the paper's network on one field, with all cores busy."""
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.map(pylinac_analysis, paths[: 2 * cores], 1)  # its import is not held against it
        start_s = time.perf_counter()
        pool.map(pylinac_analysis, paths, 5)
        pylinac_s = time.perf_counter() - start_s
        return pylinac_s, sum(pool.map(full_width_network, [10] * cores, 1)) / cores**2


def largest_worker_mb() -> float:
    """The highest peak of resident memory among the processes that this one has started, and theirs."""
    statuses = (
        Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split() for pid in family(os.getpid())
    )
    return max(int(words[0]) for words in statuses if words) / 1024


class Platform:
    """A running installation."""

    def __init__(self, supervisor: Any, sources: list[Path], scratch: Path) -> None:
        self.supervisor, self.sources, self.scratch = supervisor, sources, scratch
        self.written = 0

    def new_logs(self, count: int) -> list[Path]:
        from apps.intake.folders import SETTLE_S

        numbers = range(self.written, self.written + count)
        self.written += count
        paths = write_logs(self.sources, self.scratch / f"logs-{numbers[0]}", numbers)
        os.sync()
        time.sleep(SETTLE_S)  # a night's logs are hours old
        return paths

    def run(self, folder: Path) -> tuple[float, dict[str, int]]:
        from apps.intake import selectors, services
        from apps.intake.models import Run
        from apps.intake.services import watching
        from apps.jobs.waiting import Workers
        from apps.machines.services import machine_named

        start_s = time.perf_counter()
        run = services.read_folders(Run.Trigger.COMMAND, [watching.folder_at(folder, machine_named("Linac"))])
        Workers(self.supervisor).wait(run.group, silent)
        seconds, counts = time.perf_counter() - start_s, selectors.counts(run)
        if counts["rejected"] or counts["predicted"] != counts["treatment_fields"]:
            raise SystemExit(f"The run was not clean: {counts}")
        return seconds, counts

    def stored_bytes(self) -> int:
        from django.db import connection

        from apps.files.models import StoredFile

        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_database_size(current_database())")
            return cursor.fetchone()[0] + sum(StoredFile.objects.values_list("stored_bytes", flat=True))

    def rescan_s(self, count: int) -> float:
        from apps.intake.models import SeenFile
        from apps.intake.services.watching import folder_at
        from apps.machines.services import machine_named

        path = self.scratch / "archive"
        path.mkdir()
        folder = folder_at(path, machine_named("Linac"))
        files = [path / f"P{number:06}_Plan_1_20260302070000.bin" for number in range(count)]
        for file in files:
            file.touch()
        seen = (
            SeenFile(folder=folder, name=file.name, size_bytes=0, modified_ns=file.stat().st_mtime_ns)
            for file in files
        )
        SeenFile.objects.bulk_create(seen, batch_size=10_000)
        write_logs(self.sources, self.scratch / "one", range(10**7, 10**7 + 1))[0].rename(path / "new.bin")
        seconds, counts = self.run(path)
        if counts["unchanged_files"] != count:
            raise SystemExit(f"The rescan read files again: {counts}")
        return seconds


def measure(args: argparse.Namespace, sources: list[Path], scratch: Path) -> dict[str, float]:
    from qaplatform.launcher import processes
    from qaplatform.launcher.installation import opened

    cores = len(os.sched_getaffinity(0))
    with opened(), processes.Supervisor() as supervisor:
        supervisor.start("CPU worker", processes.cpu_worker(cores))
        supervisor.start("ML worker", processes.ml_worker())
        platform = Platform(supervisor, sources, scratch)
        platform.run(platform.new_logs(100)[0].parent)  # workers that have been up since yesterday
        paths, before_bytes = platform.new_logs(args.logs), platform.stored_bytes()
        seconds, counts = platform.run(paths[0].parent)
        raw_bytes = sum(path.stat().st_size for path in paths)
        report = {
            "cores": cores,
            "logs": args.logs,
            "fields": counts["treatment_fields"],
            "mb_per_log": raw_bytes / args.logs / 1e6,
            "seconds": seconds,
            "stored_share_of_raw": (platform.stored_bytes() - before_bytes) / raw_bytes,
            "largest_worker_mb": largest_worker_mb(),
        }
        if args.rescan:
            report["rescan_seconds"] = platform.rescan_s(args.rescan)
    if not args.no_peer:
        pylinac_s, network_s = peers(paths, cores)
        report["pylinac_seconds"], report["times_pylinac"] = pylinac_s, pylinac_s / seconds
        report["times_paper_pipeline"] = (pylinac_s + network_s * counts["treatment_fields"]) / seconds
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="of real trajectory logs")
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument(
        "--rescan", type=int, default=0, metavar="FILES", help="also rescan so many unchanged files"
    )
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    sources = [
        path for folder in args.folders for path in sorted(folder.glob("*.bin")) if read_log(path).fields
    ]
    if not sources:
        parser.error("there are no trajectory logs of treatments there")
    with tempfile.TemporaryDirectory() as scratch:
        use_installation(Path(scratch, "data"))
        report = measure(args, sources, Path(scratch))
    print(
        json.dumps(report)
        if args.json
        else "\n".join(f"{key:22} {value:9.4g}" for key, value in report.items())
    )


if __name__ == "__main__":
    main()
