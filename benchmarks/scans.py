"""How long scans take: 500 profiles read, corrected and measured, pylinac's metrics beside ours, and training.

The scans are simulated. A quarter of them are FFF, whose edges pylinac finds for us too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pylinac.core.profile import FWXMProfilePhysical
from pylinac.metrics import profile as peer_metrics

from benchmarks.deconvolution_accuracy import DETECTORS, shipped
from ml_engine.deconvolution import clinic, paper, train
from ml_engine.deconvolution.predict import deconvolve
from ml_engine.formats.scans import BeamScan, read_scans, write_scans
from ml_engine.profiles.metrics import STEP_MM, profile_metrics, resample
from ml_engine.profiles.response import Response
from ml_engine.simulation.scans import SimulatedLinac, Tank, profile

CC13 = DETECTORS["IBA CC13"]
RESPONSE = Response.of(CC13)
FIELDS_MM, DEPTHS_MM = (30, 60, 100, 200, 400), (15, 50, 100, 200, 300)


def write_files(folder: Path, rng: np.random.Generator) -> list[Path]:
    """Twenty files of 25 profiles, at 0.5 mm steps."""
    paths = [folder / f"{index}.mcc" for index in range(20)]
    for index, path in enumerate(paths):
        linac, tank = SimulatedLinac(source_mm=rng.uniform(0.7, 1.5), fff=index % 4 == 0), Tank(step_mm=0.5)
        scans = [
            profile(linac, f, d, RESPONSE, tank, rng, detector=CC13.name)
            for f in FIELDS_MM
            for d in DEPTHS_MM
        ]
        path.write_bytes(write_scans(scans, "mcc"))
    return paths


def correct(paths: list[Path]) -> int:
    model = shipped(CC13.name)
    outcomes = [deconvolve(scan, CC13, model) for path in paths for scan in read_scans(path)]
    return len([profile_metrics(outcome.scan, outcome.shape) for outcome in outcomes if not outcome.skipped])


def pylinac_metrics(scan: BeamScan) -> tuple[Any, ...]:
    found = FWXMProfilePhysical(resample(scan)[1], dpmm=1 / STEP_MM)
    names = (
        "PenumbraLeftMetric",
        "PenumbraRightMetric",
        "FlatnessDifferenceMetric",
        "SymmetryPointDifferenceMetric",
    )
    return found.field_width_mm, found.compute([getattr(peer_metrics, name)() for name in names])


def command(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "qaplatform", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json, rng = parser.parse_args().json, np.random.default_rng(0)
    report: dict[str, Any] = {}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        def processor_s() -> float:
            return sum(os.times()[:4])

        wall_s, used_s, result = time.perf_counter(), processor_s(), work()
        report[name] = {
            "wall_s": round(time.perf_counter() - wall_s, 2),
            "cpu_s": round(processor_s() - used_s, 2),
        }
        if not as_json:
            print(
                f"{name:<48}{report[name]['wall_s']:6.2f} s ({report[name]['cpu_s']:.2f} s of CPU)",
                flush=True,
            )
        return result

    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(Path(folder), rng)
        report["corrected"] = timed("500 profiles read, corrected and measured", lambda: correct(paths))
        timed("the same by deconvolve --json", lambda: command("deconvolve", "--json", *paths))
        timed("inspect_scan, one file", lambda: command("inspect_scan", paths[1]))
        flattened = [scan for path in paths[1:4] for scan in read_scans(path)]
    timed("metrics of 75 flattened profiles", lambda: [profile_metrics(scan) for scan in flattened])
    timed("the same by pylinac", lambda: [pylinac_metrics(scan) for scan in flattened])
    pairs = paper.simulate_pairs(RESPONSE, FIELDS_MM, DEPTHS_MM, rng, SimulatedLinac(), Tank())
    timed(
        "a clinic model from 25 pairs, with validation",
        lambda: clinic.train_clinic(shipped(CC13.name), pairs),
    )
    timed("a model from a chamber's dimensions", lambda: train.train_simulated(CC13))
    small = paper.simulate_pairs(RESPONSE, paper.TRAINING_FIELDS_MM, paper.TRAINING_DEPTHS_MM, rng)
    timed("the paper's network", lambda: paper.train_paper(CC13, small, simulated=True))
    print(json.dumps(report) if as_json else f"{report['corrected']} of 500 profiles were corrected")


if __name__ == "__main__":
    main()
