"""The 3D passing rate of two doses: this project against pymedphys, in one run."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pymedphys

from ml_engine.criteria import Criteria
from ml_engine.gamma import gamma, pass_rate


def peer_rate(
    reference: np.ndarray, evaluated: np.ndarray, spacing_mm: np.ndarray, criteria: Criteria, steps: int = 10
) -> float:
    """pymedphys with both its shortcuts for a rate, sampling ``steps`` times per distance criterion."""
    axes = tuple(np.arange(n) * float(step) for n, step in zip(reference.shape, spacing_mm, strict=True))
    values = pymedphys.gamma(
        axes, reference, axes, evaluated, criteria.dose_percent, criteria.distance_mm,
        lower_percent_dose_cutoff=criteria.cutoff_percent, local_gamma=criteria.local,
        interp_fraction=steps, max_gamma=1.1, skip_once_passed=True,
    )  # fmt: skip
    counted = reference >= reference.max() * criteria.cutoff_percent / 100
    return 100 * float(np.mean(values[counted] <= 1))


def timed(work: Callable[[], float], repeats: int) -> tuple[float, float]:
    """The result, and the median CPU seconds over all threads."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "case", type=Path, help="a case archive, with its plans NAME_C0.npz and so on beside it"
    )
    parser.add_argument("--plans", nargs=2, default=["C0", "C1"], metavar=("REFERENCE", "EVALUATED"))
    parser.add_argument("--criteria", type=Criteria.from_label, default=Criteria(3, 3))
    parser.add_argument("--peer-steps", type=int, default=10, help="pymedphys's interp_fraction")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    spacing_mm, criteria = np.load(args.case)["spacing_mm"], args.criteria
    paths = (args.case.with_stem(f"{args.case.stem}_{plan}") for plan in args.plans)
    reference, evaluated = (np.load(path)["dose_gy"].astype(np.float64) for path in paths)
    for warm_up in (pass_rate, peer_rate):  # both compile on first use
        warm_up(np.ones((3, 3, 3)), np.full((3, 3, 3), 1.5), spacing_mm, criteria)

    rate, seconds = timed(lambda: pass_rate(reference, evaluated, spacing_mm, criteria), 5)
    _, map_seconds = timed(lambda: gamma(reference, evaluated, spacing_mm, **vars(criteria)).pass_rate, 3)
    peer, peer_seconds = timed(
        lambda: peer_rate(reference, evaluated, spacing_mm, criteria, args.peer_steps), 1
    )
    report = {
        "pass_rate": rate,
        "pymedphys_pass_rate": peer,
        "seconds": seconds,
        "map_seconds": map_seconds,
        "pymedphys_seconds": peer_seconds,
        "speedup": peer_seconds / seconds,
    }
    print(json.dumps(report) if args.json else "\n".join(f"{key:20} {v:9.3f}" for key, v in report.items()))


if __name__ == "__main__":
    main()
