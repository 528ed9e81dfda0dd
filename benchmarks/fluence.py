"""Reading Varian logs and making both fluences: this project against pylinac, in one run."""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from pylinac import load_log

from ml_engine.delivery import analyse, fluence
from ml_engine.formats import group_log_files, read_log


def ours(path: Path) -> None:
    for field in read_log(path).fields:
        fluence(field.planned, pixel_mm=1.0)
        fluence(field.delivered, pixel_mm=1.0)


def whole_analysis(path: Path) -> None:
    for field in read_log(path).fields:
        analyse(field).summary()


def peer(path: Path) -> None:
    """Make both fluences with pylinac, at 1 mm (quicker than its default 0.1 mm) and one row a leaf pair."""
    maps = load_log(str(path)).fluence
    maps.expected.calc_map(resolution=1.0)
    maps.actual.calc_map(resolution=1.0)


def ms_per_log(work: Callable[[Path], None], paths: list[Path], repeats: int) -> float:
    """CPU time over all threads, the best of the passes, after one log to compile and warm up."""
    work(paths[0])
    passes = []
    for _ in range(repeats):
        start = time.process_time()
        for path in paths:
            work(path)
        passes.append(time.process_time() - start)
    return 1000 * min(passes) / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    groups = group_log_files(path.as_posix() for folder in args.folders for path in sorted(folder.iterdir()))
    paths = [Path(group.names[0]) for group in groups if group.format != "trf" and not group.waiting]
    paths = [path for path in paths if read_log(path).fields]
    if not paths:
        parser.error("there are no Varian treatment logs there")
    ms = ms_per_log(ours, paths, args.repeats)
    with warnings.catch_warnings(action="ignore"):
        peer_ms = ms_per_log(peer, paths, args.repeats)
    report = {
        "logs": len(paths),
        "ms_per_log": ms,
        "pylinac_ms_per_log": peer_ms,
        "speedup": peer_ms / ms,
        "analysis_ms_per_log": ms_per_log(whole_analysis, paths, args.repeats),
    }
    print(json.dumps(report) if args.json else "\n".join(f"{key:20} {v:8.4g}" for key, v in report.items()))


if __name__ == "__main__":
    main()
