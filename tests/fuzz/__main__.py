import contextlib
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import atheris

MAX_SEED_BYTES = 300_000
LIMITS = ["-timeout=20", "-rss_limit_mb=2500", "-malloc_limit_mb=2000"]

parser = ArgumentParser(
    prog="python -m tests.fuzz", description="Fuzz the parsers. Findings are kept as files."
)
parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
parser.add_argument("--seconds", type=int, default=300, help="for each target")
parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "qaplatform-fuzz"))
args = parser.parse_args()


def instrument():
    """Function by function, since Numba cannot compile one that reports its coverage."""
    formats = importlib.import_module("ml_engine.formats")
    names = [module.name for module in pkgutil.walk_packages(formats.__path__, "ml_engine.formats.")]
    for name in [*names, "apps.operations.archive"]:
        own = [
            one
            for one in vars(importlib.import_module(name)).values()
            if getattr(one, "__module__", "") == name
        ]
        methods = [method for one in own if inspect.isclass(one) for method in vars(one).values()]
        for function in filter(inspect.isfunction, map(inspect.unwrap, [*own, *methods])):
            if function not in [getattr(one, "py_func", None) for one in own]:
                atheris.instrument_func(function)


def fuzz(name):
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(args.folder / "numba"))
    instrument()
    from ml_engine.errors import InputError
    from tests.fuzz.targets import REAL, TARGETS

    seeds, read = TARGETS[name]()
    if (real := os.environ.get("QAPLATFORM_REAL_DATA")) and name in REAL:
        small = [path for path in Path(real).glob(REAL[name]) if path.stat().st_size < MAX_SEED_BYTES]
        assert small, f"{real} holds no {REAL[name]}"
        seeds += [path.read_bytes() for path in small]
    read(seeds[0])  # a target whose own seed is refused would test nothing
    (corpus := args.folder / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def try_one(data):
        with contextlib.suppress(InputError):
            read(data)

    options = [*LIMITS, f"-max_total_time={args.seconds}", f"-artifact_prefix={corpus}-"]
    atheris.Setup(["fuzz", str(corpus), *options], try_one)
    atheris.Fuzz()


def fuzz_apart(name):
    """In a process of its own, since the fuzzer ends the one it runs in."""
    command = [
        sys.executable,
        "-m",
        "tests.fuzz",
        name,
        f"--seconds={args.seconds}",
        f"--folder={args.folder}",
    ]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    runs = re.search(r"Done (\d+) runs", done.stdout)
    print(
        f"{name}: {int(runs[1]):,} inputs, no finding" if runs else f"{name}: FOUND\n{done.stdout[-3000:]}",
        flush=True,
    )
    return not runs


if len(args.targets) == 1:
    fuzz(args.targets[0])
else:
    from tests.fuzz.targets import TARGETS

    sys.exit(any([fuzz_apart(name) for name in args.targets or TARGETS]))  # noqa: C419 - run them all
