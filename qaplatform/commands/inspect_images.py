"""Sort RT Images into machine tests, and analyse them."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform.console import Report, cause, progress_printer

if TYPE_CHECKING:
    from ml_engine.machine_tests.inspection import Finding
    from ml_engine.machine_tests.results import Measured

Source = tuple[str, Callable[[], bytes]]
VERDICTS = {True: "passed", False: "FAILED", None: "no verdict"}
# What lies beside images in a folder. Any other file there that is no image is reported.
PASSED_OVER = (
    ".txt",
    ".md",
    ".csv",
    ".xlsx",
    ".xml",
    ".json",
    ".pdf",
    ".png",
    ".jpg",
    ".webp",
    ".db",
    ".ini",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="RT Images and their RT Plans: files, folders or zips",
    )
    parser.add_argument("--mlc", default="", metavar="MODEL", help="such as millennium120, hd120 or agility")
    parser.add_argument(
        "--stereotactic", action="store_true", help="hold the isocentre to 1 mm instead of 2 mm"
    )
    parser.add_argument(
        "--pictures", type=Path, metavar="DIR", help="write each test's analysed picture here"
    )
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def run(args: Namespace) -> int:
    from ml_engine.delivery.mlc import mlc_key
    from ml_engine.machine_tests.inspection import inspect_files
    from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS, STEREOTACTIC_ISOCENTRE_MM, Limits

    try:
        mlc = args.mlc and mlc_key(args.mlc)
        if args.pictures:
            args.pictures.mkdir(parents=True, exist_ok=True)
    except (InputError, OSError) as error:
        print(f"{args.pictures if isinstance(error, OSError) else '--mlc'}: {cause(error)}", file=sys.stderr)
        print("[]" * args.json, end="\n" * args.json)
        return 1
    limits = Limits(isocentre_mm=STEREOTACTIC_ISOCENTRE_MM) if args.stereotactic else DEFAULT_LIMITS
    files = dict(source for path in args.paths for source in _sources(path))
    reports: list[Report] = []
    for finding in inspect_files(files, mlc, limits, bool(args.pictures), progress_printer()):
        reports.append(report := _report(finding))
        if args.pictures and finding.analysis:
            report["picture"] = str(path := args.pictures / f"{len(reports):02}-{finding.test}.webp")
            path.write_bytes(finding.analysis.picture)
        if finding.error:
            print(report["error"], file=sys.stderr)
        elif not args.json:
            print(*_describe(finding), sep="\n  ")
    if args.json:
        print(json.dumps(reports, allow_nan=False))
    if not reports:
        print("No RT Image was found.", file=sys.stderr)
    return int(not reports or any(report["error"] for report in reports))


def _is_passed_over(name: str) -> bool:
    path = Path(name)
    return path.name.startswith(".") or path.name == "DICOMDIR" or path.suffix.lower() in PASSED_OVER


def _sources(path: Path) -> Iterator[Source]:
    from ml_engine.formats.packing import zip_members
    from ml_engine.formats.rtimage import MAX_IMAGE_BYTES

    if path.is_dir():
        for inner in sorted(path.rglob("*")):
            if inner.is_file() and not _is_passed_over(inner.name):
                yield from _sources(inner)
    elif path.suffix.lower() == ".zip" and path.is_file():
        try:
            members = zip_members(path, MAX_IMAGE_BYTES)
        except InputError as error:
            yield str(path), partial(_refuse, str(error))
        else:
            yield from ((f"{path}/{name}", read) for name, read in members if not _is_passed_over(name))
    else:
        yield str(path), partial(_read, path, MAX_IMAGE_BYTES)


def _refuse(reason: str) -> bytes:
    raise InputError(reason)


def _read(path: Path, most_bytes: int) -> bytes:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"the file is larger than {most_bytes // 2**20} MB")
        return path.read_bytes() or _refuse("the file is empty")
    except OSError as error:
        raise InputError(cause(error)) from error


def _report(finding: "Finding") -> Report:
    from ml_engine.delivery.faults import leaf_numbers
    from ml_engine.machine_tests.results import PicketFence

    values = asdict(finding.analysis.measured) if finding.analysis else {}
    values.pop("test", None)
    if finding.analysis and isinstance(fence := finding.analysis.measured, PicketFence):
        values["failed_pairs"] = [leaf_numbers(fence.pairs)[pair] for pair in finding.failed_pairs]
    names = ", ".join(Path(name).name for name in finding.files)
    return {
        "test": finding.test,
        "files": finding.files,
        "passed": finding.passed,
        "values": values,
        "reasons": finding.reasons,
        "taken_at": finding.taken_at or None,
        "error": f"{names}: {finding.error}" if finding.error else None,
    }


def _describe(finding: "Finding") -> Iterator[str]:
    from ml_engine.machine_tests.results import TESTS

    title = next((label for test, label in TESTS.items() if test == finding.test), "Not a known test")
    when = finding.taken_at[:16].replace("T", " ")
    yield f"{title}{when and f', {when}'}: {VERDICTS[finding.passed]}"
    yield from finding.files
    yield from finding.reasons
    if finding.analysis:
        measured = finding.analysis.measured
        yield _figures(measured)
        yield from (line for line in (*measured.doubts, *measured.notes) if line not in finding.reasons)


def _figures(measured: "Measured") -> str:
    from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS, GAP_SHARE, OFFSET_SHARE

    if measured.test == "picket_fence":
        limit_mm = DEFAULT_LIMITS.leaf_mm
        return (
            f"Largest errors: {measured.max_offset_mm:.2f} mm in position (fails from {OFFSET_SHARE * limit_mm:g}) "
            f"and {measured.max_gap_mm:.2f} mm in gap (fails from {GAP_SHARE * limit_mm:g})."
        )
    if measured.test == "winston_lutz":
        in_3d = "" if measured.ball_offset_mm is None else f", and {measured.ball_offset_mm:.2f} mm in 3D"
        return f"Ball from the isocentre: up to {measured.max_distance_mm:.2f} mm in an image{in_3d}."
    mean, most = measured.mean_deviation_percent, measured.max_deviation_percent
    return f"Deviation: {mean:.2f}% on average, and {most:.2f}% at most."
