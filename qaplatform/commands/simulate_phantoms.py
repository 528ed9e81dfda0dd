"""Write simulated phantoms as case archives, each with a list of beam geometries to plan."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--geometries", type=int, default=1, help="per phantom")


def run(args: Namespace) -> int:
    from ml_engine.formats.case_archive import write_case
    from ml_engine.simulation.phantoms import random_geometry, random_phantom

    args.folder.mkdir(parents=True, exist_ok=True)
    for seed in range(args.first_seed, args.first_seed + args.count):
        path = args.folder / f"SIMULATED{seed:04d}.npz"
        path.write_bytes(write_case(random_phantom(seed)))
        geometries = [random_geometry(seed + 100_000 * number) for number in range(args.geometries)]
        path.with_suffix(".geometries.json").write_text(json.dumps(geometries))
        print(path)
    return 0
