"""Train the starter passing-rate model on simulated portal dosimetry."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ml_engine.errors import InputError
from ml_engine.gpr.recipes import CONTINUED_RECIPE, STARTER_RECIPE
from qaplatform.console import progress_printer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="FOLDER", help="where to write the model")
    parser.add_argument("--plans", type=int, default=20_000, help="plans to simulate (default: %(default)s)")
    parser.add_argument("--epochs", type=int, help="default: the recipe's")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--width", type=int, default=STARTER_RECIPE.width, help="64 is VGG16's")
    start.add_argument(
        "--continued", action="store_true", help="retrain the shipped starter's later layers; needs no GPU"
    )
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes that simulate")


def run(args: Namespace) -> int:
    from ml_engine.gpr.starter import train_starter

    recipe = CONTINUED_RECIPE if args.continued else replace(STARTER_RECIPE, width=args.width)
    if args.epochs is not None:
        recipe = replace(recipe, epochs=args.epochs)
    if args.plans < 5 or min(recipe.epochs, args.width, args.workers) < 1:
        raise InputError("give at least 5 plans, and at least 1 for epochs, width and workers")
    args.out.mkdir(parents=True, exist_ok=True)  # fails before the long part, not after it
    bundle = train_starter(args.plans, recipe, args.workers, progress_printer(5))
    bundle.save(args.out)
    print(f"Wrote {args.out}. On simulated validation fields:")
    for label, row in bundle.card.metrics["validation"].items():
        print(f"  {label}: MAE {row['mae']:.2f}, against {row['median_mae']:.2f} for the median")
    return 0
