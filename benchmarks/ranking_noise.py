"""How far a geometry's cost moves under changes too small to matter, which is what makes two too close to call.

Usage: python -m benchmarks.ranking_noise CASE.npz...
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

from ml_engine.formats.case_archive import read_case
from ml_engine.patient.grid import vector
from ml_engine.planning.assessment import assess
from ml_engine.planning.fields import Field
from ml_engine.voltron.geometry import equispaced
from ml_engine.voltron.predict import predict

NUDGES = ((0, 0), (1, 1), (-1, -1), (1, -1))  # of every gantry angle in degrees, and of the isocentre in mm


def main() -> None:
    everywhere = []
    for path in map(Path, sys.argv[1:]):
        case, costs = read_case(path), []
        for turn_deg, shift_mm in NUDGES:
            centre_mm = vector(np.add(case.isocentre_mm, shift_mm))
            fields = [Field(angle, isocentre_mm=centre_mm) for angle in equispaced(7, turn_deg)]
            costs.append(assess(case, predict(case, fields).dose_gy)[1].cost or 0)
        gaps = [max(pair) / min(pair) - 1 for pair in combinations(costs, 2)]
        everywhere += gaps
        print(f"{path.stem}: costs differ by up to {max(gaps):.1%}")
    print(
        f"All pairs: median {np.median(everywhere):.1%}, 90th percentile {np.percentile(everywhere, 90):.1%}"
    )


if __name__ == "__main__":
    main()
