"""Train the starter passing-rate model on simulated portal dosimetry."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ml_engine.errors import InputError
from ml_engine.gpr.recipes import STARTER_RECIPE
from qaplatform.console import progress_printer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="FOLDER", help="where to write the model")
    parser.add_argument("--plans", type=int, default=20_000, help="plans to simulate (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=STARTER_RECIPE.epochs)
    parser.add_argument("--width", type=int, default=STARTER_RECIPE.width, help="64 is VGG16's")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes that simulate")


def run(args: Namespace) -> int:
    from ml_engine.gpr.starter import train_starter

    if args.plans < 5 or min(args.epochs, args.width, args.workers) < 1:
        raise InputError("give at least 5 plans, and at least 1 for epochs, width and workers")
    args.out.mkdir(parents=True, exist_ok=True)  # fails before the long part, not after it
    recipe = replace(STARTER_RECIPE, epochs=args.epochs, width=args.width)
    bundle = train_starter(args.plans, recipe, args.workers, progress_printer(5))
    bundle.save(args.out)
    print(f"Wrote {args.out}. On simulated validation fields:")
    for label, row in bundle.card.metrics["validation"].items():
        print(f"  {label}: MAE {row['mae']:.2f}, against {row['median_mae']:.2f} for the median")
    return 0
