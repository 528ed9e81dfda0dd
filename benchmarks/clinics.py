"""Whether claimed sensitivity and coverage hold: simulated clinics each train a model, which meets new plans.

python -m benchmarks.clinics [--clinics N] [--plans N] [--json]

The clinics draw their plans from one pool, and each is judged on the plans that it did not draw.
"""

import json
import sys
from argparse import ArgumentParser
from functools import partial

import numpy as np

from ml_engine.gpr.clinic import TriageGoal, judge, train_clinic
from ml_engine.gpr.evaluate import coverage
from ml_engine.gpr.examples import planned_fields
from ml_engine.gpr.predict import Predictor
from ml_engine.gpr.sensitivity import intervals
from ml_engine.gpr.simulated import OTHER_CLINIC, measured_plan, measured_plans
from ml_engine.gpr.starter import TEST_SEEDS


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--clinics", type=int, default=2)
    parser.add_argument("--plans", type=int, default=200, help="that each clinic has measured")
    parser.add_argument("--pool", type=int, default=700)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    simulate = partial(measured_plan, portal=OTHER_CLINIC, beams=2, mlc="millennium120")
    pool = measured_plans(simulate, range(2 * TEST_SEEDS, 2 * TEST_SEEDS + args.pool))
    aim, rows = TriageGoal("Simulated portal", "2%/2mm"), []
    for seed in range(args.clinics):
        plans = sorted({example.plan for example in pool})
        own = set(np.random.default_rng(seed).choice(plans, args.plans, replace=False))
        bundle = train_clinic([one for one in pool if one.plan in own], aim, simulated=True, seed=seed)
        new = [example for example in pool if example.plan not in own][:1000]
        fields = planned_fields(new)
        rates = Predictor(bundle).rates([one.input() for one in fields], [one.features for one in fields])
        found, config = judge(bundle, new, rates), bundle.card.config
        low, high = intervals(config)[aim.criteria].around(found["points"]["predicted"])
        rows.append(
            {
                "failures": config["cutoff"]["failures"],
                "caught_percent": found["triage"]["caught"]["percent"],
                "spared_percent": found["triage"]["spared"]["percent"],
                "abstained_percent": 100 * found["abstained"] / found["triage"]["spared"]["total"],
                "coverage_percent": coverage(low, high, found["points"]["measured"]).percent,
            }
        )
        print(f"clinic {seed + 1}: {config['method']}, {rows[-1]}", file=sys.stderr)
    summary = {key: [row[key] for row in rows] for key in rows[0]}
    if args.json:
        print(json.dumps({key: np.mean(values) for key, values in summary.items()} | {"clinics": rows}))
        return
    print(f"{args.clinics} simulated clinics of {args.plans} plans, failure under 95% at {aim.criteria}")
    for key, values in summary.items():
        print(f"  {key}: mean {np.mean(values):.1f}, from {min(values):.1f} to {max(values):.1f}")


if __name__ == "__main__":
    main()
