"""The shipped beams against four planning systems: ``python -m benchmarks.dose_cases FOLDER``.

The folder holds one zip for each case, with its CT, structures, plan and planned dose.
"""

import sys
import time
from pathlib import Path

from ml_engine.dose_check.beam_choice import choose_beams
from ml_engine.dose_check.comparison import Comparison
from ml_engine.dose_check.plan_check import OTHER_GAMMAS
from ml_engine.dose_check.recalculation import dose_of, recalculate, shot_of
from ml_engine.dose_check.results import GammaOptions
from ml_engine.formats.plan_case import load_plan_case
from qaplatform.console import print_table


def measure(path: Path) -> list[str]:
    case = load_plan_case(path)
    beams = choose_beams(case.plan)
    course = recalculate(case.plan, case.anatomy, beams, planned=case.planned)  # this also compiles
    shots = [shot_of(beam, beams, course.patient.position) for beam in case.plan.beams]
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    dose_of(course.patient, shots, threads=2)
    seconds = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    figures = list(map(Comparison(course).figure, (GammaOptions(), *OTHER_GAMMAS)))
    rates = (f"{each.pass_rate:.1f}" for each in figures)
    voxels = f"{course.dose.gy.size / 1e6:.2f}"
    return [path.stem, *rates, f"{figures[-1].factor:.3f}", voxels, *(f"{each:.2f}" for each in seconds)]


def main() -> None:
    heads = [
        "Case",
        "3%/2 mm",
        "2%/2 mm",
        "Local",
        "Scaled",
        "Factor",
        "Million voxels",
        "Seconds",
        "Core-seconds",
    ]
    paths = [each for path in map(Path, sys.argv[1:]) for each in (sorted(path.glob("*.zip")) or [path])]
    print_table([heads, *map(measure, paths)])


if __name__ == "__main__":
    main()
