"""How long ``predict_dose --suggest`` takes, and how its answer ranks against the obvious geometry.

Usage: python -m benchmarks.dose_search CASE... --suggest N [--arcs] [other options of predict_dose]

Each search runs in a new process, so its time includes start-up, reading the case and predicting the answer.
"""

import json
import resource
import subprocess
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from qaplatform.console import print_table


def predicted(case: Path, *options: str, out: Path | None = None) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "qaplatform", "predict_dose", str(case), *options]
        done = subprocess.run(
            [*command, "--out", out or f"{folder}/dose.npz", "--json"], capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(done.stdout or done.stderr)
    return json.loads(done.stdout)[0]


def clocks_s() -> tuple[float, float]:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), used.ru_utime + used.ru_stime


def measure(case: Path, count: int, arcs: bool, options: list[str]) -> list[str]:
    started_s = clocks_s()
    found = predicted(case, "--suggest", str(count), *["--arcs"] * arcs, *options)["notation"]
    seconds = [f"{now - then:.1f}" for now, then in zip(clocks_s(), started_s, strict=True)]
    obvious = "Full arc" if arcs else f"{count} equispaced"
    ranking = predicted(case, "--gantry", found, "--gantry", obvious, *options)["ranking"]
    ranking.sort(key=lambda each: each["notation"] != found)
    ours, usual = ranking[0], ranking[-1]
    missed = f"{ours['goals_missed']} against {usual['goals_missed']}"
    return [case.stem, found, f"{ours['cost'] / usual['cost'] - 1:+.1%}", missed, *seconds]


def main() -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--suggest", type=int, required=True)
    parser.add_argument("--arcs", action="store_true")
    args, options = parser.parse_known_args()
    heads = ["Case", "Suggested", "Cost", "Goals missed", "Seconds", "Core-seconds"]
    print_table([heads, *(measure(case, args.suggest, args.arcs, options) for case in args.cases)])


if __name__ == "__main__":
    main()
