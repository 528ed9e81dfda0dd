"""How long a network takes to train on 584 simulated fields, a sixth of them kept for the test.

python -m benchmarks.training [--recipe fine-tune|paper] [--fields N] [--epochs N] [--json]
"""

import json
import time
from argparse import ArgumentParser
from dataclasses import replace
from functools import partial

import torch

from ml_engine.criteria import LABELS
from ml_engine.device import best_device, device_name
from ml_engine.gpr.boosting import assign_folds
from ml_engine.gpr.examples import rate_table
from ml_engine.gpr.folds import cross_validate
from ml_engine.gpr.predict import network_rates
from ml_engine.gpr.recipes import RECIPES
from ml_engine.gpr.simulated import OTHER_CLINIC, measured_plan, measured_plans
from ml_engine.gpr.starter import TEST_SEEDS, against_median


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=RECIPES, default="fine-tune")
    parser.add_argument("--fields", type=int, default=584)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    recipe = replace(RECIPES[args.recipe], epochs=args.epochs or RECIPES[args.recipe].epochs)
    simulate = partial(measured_plan, portal=OTHER_CLINIC, mlc="hd120", kind="sliding_window")
    examples = measured_plans(simulate, range(TEST_SEEDS, TEST_SEEDS + args.fields // 5 + 1))[: args.fields]
    later = {example.patient for example in examples[len(examples) * 5 // 6 :]}
    training, test = ([one for one in examples if (one.patient in later) == late] for late in (False, True))
    failed = rate_table(training, LABELS)[:, 1] < 95
    folds = assign_folds([example.patient for example in training], failed, recipe.folds)

    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    result = cross_validate(training, LABELS, folds, recipe)
    seconds, cpu_seconds = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    predicted = network_rates(result.network, result.scale, [one.planned[0].input() for one in test])
    device = device_name() if best_device().type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    errors = against_median(predicted, rate_table(test, LABELS))
    if args.json:
        print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "device": device, "test": errors}))
        return
    print(f"{recipe.title}: {recipe.folds} folds of {recipe.epochs} epochs on {len(training)} fields")
    print(f"{seconds:.0f} s ({cpu_seconds:.0f} s of CPU) on {device}. On {len(test)} later simulated fields:")
    for label, row in errors.items():
        print(f"  {label}: MAE {row['mae']:.2f}, the median's {row['median_mae']:.2f}")


if __name__ == "__main__":
    main()
