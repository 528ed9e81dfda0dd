"""Whether the sensitivity holds after retraining, and how often monitoring suspends a sound model.

python -m benchmarks.retraining [--clinics N] [--seed N] [--json]

Predictions and results are simulated numbers, so no network is trained. Each clinic measures its first plans,
calibrates a model on them, and from then on measures only what that model flags and a random tenth of the rest.
"""

import json
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ml_engine.gpr.calibration import Cutoff, calibrate_cutoff, to_shortfall
from ml_engine.gpr.sensitivity import (
    AUDIT_ONE_IN,
    DRIFT_PLANS,
    has_drifted,
    misses_too_many,
    residual_limit,
)

LIMIT_PERCENT = SENSITIVITY_PERCENT = 95.0
FIRST_PLANS, JUDGED_ON_PLANS = 600, 20_000
MONITORED_PLANS = (250, 1000)


@dataclass(frozen=True)
class Scenario:
    triaged_plans: int
    keeps_first_plans: bool = True
    # Each model's own error about a plan's difficulty, which has a deviation of 1.
    first_noise: float = 0.4
    second_noise: float = 0.4


SCENARIOS = {
    "600 triaged": Scenario(600),
    "2,400 triaged": Scenario(2400),
    "2,400 triaged, a better model": Scenario(2400, first_noise=0.7, second_noise=0.2),
    "2,400 triaged, a worse model": Scenario(2400, first_noise=0.2, second_noise=0.7),
    "2,400 triaged, first plans left out": Scenario(2400, keeps_first_plans=False),
}


def simulate(rng: np.random.Generator, plans: int, *noises: float) -> list[np.ndarray]:
    """Measured rates, about 6% of them failures and some of those wild, then each model's predictions."""
    difficulty = rng.normal(size=plans)
    shortfall = np.exp(0.9 * difficulty + 0.4 * rng.standard_t(4, plans)) - 0.2
    seen = [(difficulty + noise * rng.normal(size=plans)) / (1 + noise**2) for noise in noises]
    predicted = [np.clip(100 - np.exp(0.9 * one), 0, 100) for one in seen]
    return [np.clip(100 - shortfall, 0, 100).round(1), *predicted]


def weighted(predicted: np.ndarray, measured: np.ndarray, sampling_weight: np.ndarray) -> Cutoff:
    return calibrate_cutoff(predicted, measured, LIMIT_PERCENT, SENSITIVITY_PERCENT, sampling_weight)


def repeated(predicted: np.ndarray, measured: np.ndarray, sampling_weight: np.ndarray) -> Cutoff:
    """The baseline: each sampled plan is repeated, and the new plan counts once."""
    plain = calibrate_cutoff(predicted, measured)
    if plain.rate_percent is None:
        return plain
    again = calibrate_cutoff(np.repeat(predicted, sampling_weight), np.repeat(measured, sampling_weight))
    return replace(plain, rate_percent=max(plain.rate_percent, again.rate_percent or 100))


def retrained(
    rng: np.random.Generator,
    scenario: Scenario,
    calibrate: Callable[[np.ndarray, np.ndarray, np.ndarray], Cutoff],
) -> tuple[float, float]:
    """One clinic's second model: the percent of new failures that it catches, and of new plans that it spares."""
    plans = FIRST_PLANS + scenario.triaged_plans
    measured, first, second = simulate(rng, plans, scenario.first_noise, scenario.second_noise)
    is_later = np.arange(plans) >= FIRST_PLANS
    cleared = is_later & calibrate_cutoff(first[~is_later], measured[~is_later]).clears(first)
    used = (~cleared | (rng.integers(AUDIT_ONE_IN, size=plans) == 0)) & (
        is_later | scenario.keeps_first_plans
    )
    cutoff = calibrate(second[used], measured[used], np.where(cleared, AUDIT_ONE_IN, 1)[used])
    measured, predicted = simulate(rng, JUDGED_ON_PLANS, scenario.second_noise)
    return _caught_percent(cutoff, predicted, measured), 100 * float(cutoff.clears(predicted).mean())


def _caught_percent(cutoff: Cutoff, predicted: np.ndarray, measured: np.ndarray) -> float:
    return 100 * float(np.mean(~cutoff.clears(predicted[measured < LIMIT_PERCENT])))


_has_drifted = cache(has_drifted)


def monitored(rng: np.random.Generator, blind_share: float) -> tuple[float, str, int]:
    """A first model on one linac, judged after every result as the platform does.

    ``blind_share`` of later plans fail in a new way, whatever their prediction. Returns the percent of failures
    that the model truly catches, what first suspends it ("" for nothing), and after how many plans.
    """
    measured, predicted = simulate(rng, FIRST_PLANS, Scenario.first_noise)
    cutoff = calibrate_cutoff(predicted, measured)
    limit = residual_limit(to_shortfall(measured) - to_shortfall(predicted), cutoff.clears(predicted))
    measured, predicted = simulate(rng, JUDGED_ON_PLANS, Scenario.first_noise)
    measured[rng.random(JUDGED_ON_PLANS) < blind_share] = LIMIT_PERCENT - 3
    caught_percent = _caught_percent(cutoff, predicted, measured)

    plans = max(MONITORED_PLANS)
    measured, predicted = measured[:plans], predicted[:plans]
    cleared, is_outlier = cutoff.clears(predicted), to_shortfall(measured) - to_shortfall(predicted) > limit
    is_measured = ~cleared | (rng.integers(AUDIT_ONE_IN, size=plans) == 0)
    failed, results = is_measured & (measured < LIMIT_PERCENT), np.flatnonzero(is_measured)
    missed, failures, low_risk, audited = map(
        np.cumsum, (failed & cleared, failed, cleared, cleared & is_measured)
    )
    for count, plan in enumerate(results.tolist(), 1):
        latest = results[max(count - DRIFT_PLANS, 0) : count]
        if _has_drifted(int(is_outlier[latest].sum()), len(latest)):
            return caught_percent, "drift", plan + 1
        if missed[plan] and misses_too_many(
            missed[plan], failures[plan], SENSITIVITY_PERCENT, audited[plan] / low_risk[plan]
        ):
            return caught_percent, "misses", plan + 1
    return caught_percent, "", plans


def _suspensions(outcomes: list[tuple[float, str, int]]) -> dict[str, float]:
    figures = {"clinics": len(outcomes), "caught": float(np.mean([caught for caught, _, _ in outcomes]))}
    for plans in MONITORED_PLANS:
        causes = np.array([cause if after <= plans else "" for _, cause, after in outcomes])
        figures[f"suspended_in_{plans}"] = 100 * float(np.mean(causes != ""))
    return figures | {"by_drift": 100 * float(np.mean([cause == "drift" for _, cause, _ in outcomes]))}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--clinics", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="the first clinic's")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    seeds, rows = range(args.seed, args.seed + args.clinics), {}
    for name, scenario in SCENARIOS.items():
        for calibrate in (repeated, weighted):
            caught, spared = np.transpose(
                [retrained(np.random.default_rng(s), scenario, calibrate) for s in seeds]
            )
            rows[f"{name}: {calibrate.__name__}"] = {
                "caught": caught.mean(),
                "standard_error": caught.std() / len(seeds) ** 0.5,
                "caught_5th_percentile": np.percentile(caught, 5),
                "spared": spared.mean(),
            }
    unchanged = [monitored(np.random.default_rng(seed), 0) for seed in seeds]
    rows["monitoring: nothing changes"] = _suspensions(unchanged)
    if sound := [one for one in unchanged if one[0] >= SENSITIVITY_PERCENT]:
        rows["monitoring: of those, models that truly catch 95%"] = _suspensions(sound)
    broken = [monitored(np.random.default_rng(seed), 0.03) for seed in seeds]
    rows["monitoring: 3% of plans fail in a new way"] = _suspensions(broken)
    if args.json:
        print(json.dumps(rows))
        return
    print(f"{args.clinics} simulated clinics; figures in percent")
    for name, figures in rows.items():
        print(f"{name:52}", ", ".join(f"{key} {round(value, 1):g}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
