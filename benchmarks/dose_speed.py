"""A whole prediction against the paper's full-size sliding window, on the same machine.

python -m benchmarks.dose_speed CASE.npz [--site SITE] [--whole]

The window's time does not depend on its weights, so they are untrained. Without --whole, one window is
timed and multiplied by the number that the case needs.
"""

import math
import resource
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ml_engine.formats.case_archive import read_case
from ml_engine.planning.case import PlanningCase
from ml_engine.voltron.geometry import CONFIGURATIONS, PRESETS
from ml_engine.voltron.model import DoseModel, shipped_model
from ml_engine.voltron.predict import predict
from ml_engine.voltron.presets import paper_preset
from ml_engine.voltron.shipped import SITES
from ml_engine.voltron.slots import paper_inputs
from qaplatform.console import print_table


def seconds(work: Callable[[], object]) -> float:
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def paper_seconds(case: PlanningCase, whole: bool) -> float:
    import monai.inferers.utils  # noqa: F401  # its import is no part of the window's time

    networks = DoseModel.untrained("paper", paper_preset()).networks
    assert networks
    channels, size = paper_inputs(case, CONFIGURATIONS["C3"]).channels, networks.preset.patch
    if whole:
        return seconds(lambda: networks.run(channels))
    windows = math.prod(1 + math.ceil(max(length - size, 0) / (size // 2)) for length in case.hu.shape)
    return windows * seconds(lambda: networks.run(channels[:, :size, :size, :size]))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--site", choices=SITES, default="")
    parser.add_argument("--whole", action="store_true", help="run every one of the paper's windows")
    args = parser.parse_args()

    case, model = read_case(args.case), shipped_model(args.site)
    rows, medians_s = [["Geometry", "Seconds", "Peak memory so far, GB"]], []
    for name in ("9 equispaced", "Full arc"):
        work = partial(predict, case, PRESETS[name], model)
        work()  # this compiles
        medians_s.append(statistics.median(seconds(work) for _ in range(3)))
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        rows.append([name, f"{medians_s[-1]:.2f}", f"{peak_gb:.2f}"])
    print_table(rows)
    paper_s = paper_seconds(case, args.whole)
    print(
        f"The paper's window takes {paper_s:.0f} s for nine beams, or {paper_s / medians_s[0]:.0f} times as long."
    )


if __name__ == "__main__":
    main()
