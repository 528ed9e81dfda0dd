"""Run the tests, in a checkout, on a throwaway PostgreSQL. Paths after the command choose among them."""

import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ml_engine.errors import InputError

ROOT = Path(__file__).parents[2]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH")
    parser.add_argument("-k", default="", metavar="WORDS", help="only tests whose names match")


def run(args: Namespace) -> int:
    if not (ROOT / "tests").is_dir():
        raise InputError("The tests come with a checkout, not with the installed package.")
    paths = [str(path.resolve()) for path in args.paths]
    workers = min(
        (os.cpu_count() or 1) + 1, 4
    )  # one more than the cores, since tests often wait for a server
    # Left to itself, xdist would start the files with the fewest tests last, and those are the slowest.
    shared_out = [f"--numprocesses={workers}", "--dist=loadfile", "--no-loadscope-reorder"]
    processes = [] if paths else shared_out
    os.chdir(ROOT)
    del os.environ["DJANGO_SETTINGS_MODULE"]  # the tests have their own
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or idle threads spin on the other tests' cores
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-q", "-k", args.k, *processes, *paths])
