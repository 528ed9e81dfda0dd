"""What commands share: progress on standard error, and reporting on several files."""

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ml_engine.errors import InputError
from ml_engine.progress import Progress

Report = dict[str, Any]


def progress_printer(every_s: float = 1.0) -> Progress:
    """A progress callback that prints to standard error, at most once in ``every_s``."""
    last_s, last_line = time.monotonic(), ""

    def show(fraction: float, message: str) -> None:
        nonlocal last_s, last_line
        if time.monotonic() - last_s >= every_s and (line := f"{fraction:4.0%} {message}") != last_line:
            last_s, last_line = time.monotonic(), line
            print(line, file=sys.stderr, flush=True)

    return show


def cause(error: InputError | OSError) -> str:
    """An error's message, without the file name that an OSError adds."""
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


def print_table(rows: list[list[str]]) -> None:
    """Print rows with their names on the left and every other column aligned to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")


def add_file_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def report_files(
    args: Namespace,
    inspect: Callable[[Path], Report],
    describe: Callable[[Report], Iterable[str]],
    when_bad: Report,
) -> int:
    """Report on each file, going on past bad ones. ``when_bad`` holds the keys a bad file still gets."""
    reports = []
    for path in args.files:
        try:
            report = {"file": str(path), "error": None, **inspect(path)}
        except (InputError, OSError) as error:
            report = {"file": str(path), "error": f"{path.name}: {cause(error)}", **when_bad}
            print(report["error"], file=sys.stderr)
        else:
            if not args.json:
                print(path, *describe(report), sep="\n  ")
        reports.append(report)
    if args.json:
        print(json.dumps(reports, allow_nan=False))
    return int(any(report["error"] for report in reports))
