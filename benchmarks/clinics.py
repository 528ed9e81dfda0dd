"""Whether claimed sensitivity and coverage hold: simulated clinics each train a model, which meets new plans.

python -m benchmarks.clinics [--clinics N] [--plans N] [--dose-error PERCENT] [--trees] [--json]

The clinics draw their plans from one pool, and each is judged on the plans that it did not draw. Each trains three
models: without dose checks, with their figures, and with the figures shuffled among the plans so as to say nothing.
"""

import json
import sys
from argparse import ArgumentParser
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ml_engine.gpr.clinic import TriageGoal, judge, train_clinic
from ml_engine.gpr.evaluate import coverage
from ml_engine.gpr.examples import Example, planned_fields
from ml_engine.gpr.predict import Predictor
from ml_engine.gpr.recipes import RECIPES, Recipe
from ml_engine.gpr.sensitivity import intervals
from ml_engine.gpr.simulated import OTHER_CLINIC, checked_plan, measured_plans, with_figures
from ml_engine.gpr.starter import TEST_SEEDS

AIM = TriageGoal("Simulated portal", "2%/2mm")
# A network too small to be chosen, for a run that tries the trees alone.
TOKEN_NETWORK = Recipe("A token network", epochs=1, batch=20, learning_rate=1e-3, width=1)


def trial(
    pool: list[Example], own: set[str], seed: int, recipe: Recipe, checkpoints: Path
) -> dict[str, float]:
    examples = [one for one in pool if one.plan in own]
    bundle = train_clinic(examples, AIM, recipe, simulated=True, seed=seed, checkpoints=checkpoints)
    new = [example for example in pool if example.plan not in own][:1000]
    fields = planned_fields(new)
    rates = Predictor(bundle).rates([one.input() for one in fields], [one.features for one in fields])
    found, config = judge(bundle, new, rates), bundle.card.config
    predicted, measured = found["points"]["predicted"], found["points"]["measured"]
    return {
        "failures": config["cutoff"]["failures"],
        "uses_figures": float(bool(config["figures"])),
        "mae": float(np.abs(np.subtract(predicted, measured)).mean()),
        "caught_percent": found["triage"]["caught"]["percent"],
        "spared_percent": found["triage"]["spared"]["percent"],
        "abstained_percent": 100 * found["abstained"] / found["triage"]["spared"]["total"],
        "coverage_percent": coverage(*intervals(config)[AIM.criteria].around(predicted), measured).percent,
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--clinics", type=int, default=2)
    parser.add_argument("--plans", type=int, default=250, help="that each clinic has measured")
    parser.add_argument("--pool", type=int, default=750)
    parser.add_argument(
        "--dose-error", type=float, default=1.2, help="the planning system's, as an SD in percent"
    )
    parser.add_argument("--trees", action="store_true", help="train only a token network, and one criteria")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    simulate = partial(
        checked_plan, portal=OTHER_CLINIC, error_sd=args.dose_error / 100, beams=1, mlc="millennium120"
    )
    pool = measured_plans(simulate, range(2 * TEST_SEEDS, 2 * TEST_SEEDS + args.pool))
    recipe = TOKEN_NETWORK if args.trees else RECIPES["fine-tune"]
    if args.trees:
        pool = [replace(one, rates={AIM.criteria: one.rates[AIM.criteria]}, delivered=()) for one in pool]
    figures = {example.plan: example.planned[0].figures for example in pool}
    plans, results = sorted(figures), dict[str, list[dict[str, float]]]()
    for seed in range(args.clinics):
        rng = np.random.default_rng(seed)
        own = set(rng.choice(plans, args.plans, replace=False))
        other = dict(zip(plans, rng.permutation(plans), strict=True))
        pools = {
            "no dose checks": [with_figures(one, {}) for one in pool],
            "dose checks": pool,
            "shuffled dose checks": [with_figures(one, figures[other[one.plan]]) for one in pool],
        }
        with TemporaryDirectory() as checkpoints:  # the network sees no figures, so it is trained once
            for name, examples in pools.items():
                results.setdefault(name, []).append(
                    row := trial(examples, own, seed, recipe, Path(checkpoints))
                )
                print(f"clinic {seed + 1}, {name}: {row}", file=sys.stderr)
    if args.json:
        print(json.dumps(results))
        return
    print(f"{args.clinics} simulated clinics of {args.plans} plans, failure under 95% at {AIM.criteria}")
    for name, rows in results.items():
        print(name)
        for key in rows[0]:
            values = [row[key] for row in rows]
            print(f"  {key}: mean {np.mean(values):.2f}, from {min(values):.2f} to {max(values):.2f}")


if __name__ == "__main__":
    main()
