"""A whole prediction against the paper's full-size sliding window, on the same machine.

python -m benchmarks.dose_speed CASE.npz [--gantry C3] [--whole] [--json]

The window's time does not depend on its weights, so they are untrained. Without --whole, one window is
timed and multiplied by the number that the case needs.
"""

import json
import math
import resource
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import numba
import torch

from ml_engine.device import best_device
from ml_engine.formats.case_archive import read_case
from ml_engine.voltron.geometry import parse_angles
from ml_engine.voltron.inputs import paper_inputs
from ml_engine.voltron.model import DoseModel, shipped_model
from ml_engine.voltron.physics import quick_plan
from ml_engine.voltron.predict import predict
from ml_engine.voltron.presets import paper_preset


def timed(work: Callable[[], object], repeats: int = 1, times: int = 1) -> dict[str, float]:
    runs = []
    for _ in range(repeats):
        wall_s, core_s = time.perf_counter(), time.process_time()
        work()
        runs.append((time.perf_counter() - wall_s, time.process_time() - core_s))
    wall, core = (round(times * statistics.median(each), 3) for each in zip(*runs, strict=True))
    return {"wall_s": wall, "core_s": core}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path)
    parser.add_argument("--gantry", type=parse_angles, default="C3")
    parser.add_argument("--whole", action="store_true", help="run every one of the paper's windows")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    on_gpu = best_device().type == "cuda"
    case = read_case(args.case)
    first = timed(lambda: predict(case, args.gantry))
    ours = timed(lambda: predict(case, args.gantry), 3)
    physics = timed(lambda: quick_plan(case, args.gantry, shipped_model().beam), 3)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9

    paper = DoseModel.untrained("paper", shipped_model().beam, paper_preset())
    channels, size = paper_inputs(case, args.gantry).channels, paper_preset().patch
    windows = math.prod(1 + math.ceil(max(length - size, 0) / (size // 2)) for length in case.hu.shape)
    import monai.inferers.utils  # noqa: F401  # its import is no part of the window's time

    if args.whole:
        theirs = timed(lambda: paper.run(channels), 3 if on_gpu else 1)
    else:
        theirs = timed(lambda: paper.run(channels[:, :size, :size, :size]), 3 if on_gpu else 1, windows)
    clock = "wall_s" if on_gpu else "core_s"
    report = {
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "threads": numba.get_num_threads(),
        "first_prediction": first,
        "prediction": ours,
        "of_which_physics": physics,
        "peak_memory_gb": round(peak_gb, 2),
        "paper_window": {**theirs, "windows": windows, "extrapolated": not args.whole},
        "times_faster": round(theirs[clock] / ours[clock], 1),
    }
    print(
        json.dumps(report) if args.json else "\n".join(f"{key:18} {value}" for key, value in report.items())
    )


if __name__ == "__main__":
    main()
