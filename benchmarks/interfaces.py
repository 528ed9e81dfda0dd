"""Times each command, job and export on a small and a large input, start-up included, in a scratch installation."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.night_files import WithRealLogs
from benchmarks.scratch import use_installation
from ml_engine.formats import read_log
from ml_engine.formats.case_archive import write_case
from ml_engine.simulation.case_files import case_files
from ml_engine.simulation.log_files import save
from ml_engine.simulation.phantoms import small_phantom

Timing = tuple[str, str, float]  # what, on which input, seconds
RESULTS_HEADER = "Patient ID,Plan,Field,Date,Pass rate,DD (%),DTA (mm),Threshold (%),Normalisation,Device\n"


def command(on: str, name: str, *arguments: object, **environment: str) -> Timing:
    start_s = time.perf_counter()
    line = [sys.executable, "-m", "qaplatform", name, *map(str, arguments)]
    done = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed: {done.stderr}")
    return name, on, time.perf_counter() - start_s


def without_a_database(data: Path, scratch: Path, logs: list[Path]) -> Iterator[Timing]:
    plans, scans = sorted(data.glob("plans/*.dcm")), sorted(data.glob("scans/mcc/*.mcc"))
    (phantom := scratch / "phantom.npz").write_bytes(write_case(small_phantom()))
    dose = ("--gantry", "0,72,144,216,288", "--out")
    command("", "inspect_log", *logs)  # Numba compiles once after installing
    command("", "predict_dose", phantom, *dose, scratch / "first.npz")
    yield command("", "--help")
    for name, files, more in (
        ("inspect_log", logs, ()),
        ("inspect_plan", plans, ()),
        ("inspect_scan", scans, ()),
        ("deconvolve", scans, ("--detector", "CC13")),
    ):
        yield command("1 file", name, min(files, key=lambda path: path.stat().st_size), *more, "--json")
        yield command(f"{len(files)} files", name, *files, *more, "--json")
    yield command("a small phantom", "predict_dose", phantom, *dose, scratch / "small.npz")
    yield command("TG-119 as DICOM", "predict_dose", data / "dose/dicom/tg119", *dose, scratch / "large.dcm")


def with_the_database(data: Path, scratch: Path) -> Iterator[Timing]:
    """Nothing else is running, so each of these also starts and stops the database and any workers."""
    from apps.intake.folders import SETTLE_S

    patients = WithRealLogs(sorted(data.glob("logs/truebeam-*")))
    yield command("a new installation", "upgrade")
    for day, (count, rows) in enumerate(((1, 10), (500, 20_000))):
        folder, sheet, on = scratch / f"logs-{rows}", scratch / f"{rows}.csv", f"{count} log(s)"
        logs = (log for patient in range(count) for log in patients.logs(patient, day).items())
        for name, log in islice(logs, count):
            save(folder, {name: log})
        time.sleep(SETTLE_S)  # a night's logs are hours old
        lines = (f"R{rows}-{row},Plan,Arc 1,2026-03-02,98.5,3,2,10,global,Array\n" for row in range(rows))
        sheet.write_text(RESULTS_HEADER + "".join(lines))
        yield command(on, "ingest", folder, "--machine", "Linac")
        yield command(f"{rows:,} rows", "import_results", sheet)
        yield command(on, "audit_verify")
        yield command(on, "verify")
        yield command(on, "backup", backup := scratch / f"{rows}.tar")
        yield command(on, "restore", backup, QAPLATFORM_DATA_DIR=str(scratch / f"restored-{rows}"))
    for name in ("plans", "scans/mcc"):
        yield command(name, "ingest", data / name, "--machine", "Linac")
    save(case := scratch / "case", case_files(small_phantom()))
    yield command("a small dose case", "ingest", case, "--machine", "Linac")


def jobs_and_exports() -> Iterator[Timing]:
    from django.db.models import Count, F, Max, Min
    from django.test import Client
    from django.urls import reverse

    from apps.accounts.models import User
    from apps.deliveries.models import Field
    from apps.jobs.models import Job
    from apps.plans.models import Plan
    from apps.scans.models import ScanSet
    from qaplatform.launcher.installation import opened

    with opened():
        took = F("finished_at") - F("started_at")
        done = Job.objects.filter(state=Job.State.DONE).order_by("title").values_list("title")
        for title, quickest, slowest in done.annotate(quickest=Min(took), slowest=Max(took)):
            yield f"Job: {title}", "quickest", quickest.total_seconds()
            yield f"Job: {title}", "slowest", slowest.total_seconds()

        client = Client(headers={"Host": "localhost"})
        client.force_login(User.objects.create(username="benchmark", roles=["physicist"]))
        plans = list(Plan.objects.alias(size=Count("beams") + Count("fields")).order_by("size"))
        sets, field = list(ScanSet.objects.all()), Field.objects.latest("delivered_mu")
        pages: list[tuple[str, str, Any, str]] = [
            ("Plan PDF", "the first, which loads its libraries", ("review:report", field.plan_id), ""),
            ("Plan PDF", "the smallest plan", ("review:report", plans[0].pk), ""),
            ("Plan PDF", "the largest plan", ("review:report", plans[-1].pk), ""),
            ("Field's maps", "the most MU", ("review:maps", field.pk), ""),
            ("Scan set PDF", "one file", ("scans:report", sets[0].pk), ""),
        ]
        for kind in ("csv", "xlsx"):
            pages.append(
                (f"Export {kind}", f"{Field.objects.count()} fields", ("deliveries:list",), f"export={kind}")
            )
            pages.append((f"Export {kind}", "20,010 results", ("measurements:list",), f"export={kind}"))
        for title, on, (name, *arguments), query in pages:
            start_s = time.perf_counter()
            if (status := client.get(f"{reverse(name, args=arguments)}?{query}").status_code) != 200:
                raise SystemExit(f"{title} answered {status}")
            yield title, on, time.perf_counter() - start_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real files that QAPLATFORM_REAL_DATA names")
    parser.add_argument("--one-log", action="store_true", help="time only `ingest` of one log")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logs = [path for path in sorted(args.data.glob("logs/truebeam-*/*.bin")) if read_log(path).fields]
    timings = []
    with tempfile.TemporaryDirectory() as folder:
        use_installation((scratch := Path(folder)) / "data")
        inputs = (args.data, scratch)
        parts = [without_a_database(*inputs, logs), with_the_database(*inputs), jobs_and_exports()]
        for part in [islice(parts[1], 2)] if args.one_log else parts:
            for what, on, seconds in part:
                timings.append({"what": what, "on": on, "seconds": seconds})
                print(
                    f"{what:50} {on:38} {seconds:6.2f} s",
                    file=sys.stderr if args.json else sys.stdout,
                    flush=True,
                )
    if args.json:
        print(json.dumps(timings))


if __name__ == "__main__":
    main()
