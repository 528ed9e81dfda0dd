"""False drift warnings on healthy simulated leaves, and how early a failing leaf is caught.

Patients come and go, each with one plan for 5 to 30 fractions. Every beam is delivered once on the simulated
linac; each fraction then adds the scatter that real logs show, to each bank and to each leaf.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from ml_engine.delivery.limits import default_limits
from ml_engine.delivery.technique import technique
from ml_engine.delivery.tracking import leaf_errors
from ml_engine.simulation.linac import deliver
from ml_engine.simulation.plans import simulate_plan
from ml_engine.trends.drift import History, LeafDrift, drifts, offset_limit_mm
from ml_engine.trends.leaves import motion_of, summarise_day

MONTH_DAYS = 21
MIX = {"vmat": 0.45, "sliding_window": 0.2, "step_and_shoot": 0.1, "static": 0.15, "dynamic_wedge": 0.1}
LEAF = (1, 29)


@dataclass(frozen=True)
class LeafTracking:
    log_format: str  # which sets the limits
    lag_s: float
    bank_scatter_mm: float
    leaf_scatter_mm: float


TRACKING = {
    "tight": LeafTracking("trajectory", 0.003, 0.015, 0.005),
    "lagging": LeafTracking("dynalog", 0.05, 0.05, 0.04),
}


@dataclass(frozen=True)
class FieldErrors:
    motion: str
    mean_mm: np.ndarray
    rms_mm: np.ndarray

    def offset_by(self, offset_mm: np.ndarray) -> "FieldErrors":
        squares = self.rms_mm**2 + 2 * offset_mm * self.mean_mm + offset_mm**2
        return FieldErrors(self.motion, self.mean_mm + offset_mm, np.sqrt(np.maximum(squares, 0)))


Day = list[FieldErrors]


def plan_library(count: int, rng: np.random.Generator) -> list[Day]:
    """Each plan's errors, were its leaves to lag by one second. Errors are in proportion to the lag."""
    plans: list[Day] = []
    for kind in rng.choice(list(MIX), count, p=list(MIX.values())):
        plans.append([])
        for beam in simulate_plan(int(rng.integers(2**31)), kind, beams=int(rng.integers(2, 4))).beams:
            field = deliver(beam, rng)
            (layer,) = field.planned.layers
            x1_mm, x2_mm = (
                bank_mm - np.diff(bank_mm, axis=0, prepend=bank_mm[:1]) / field.interval_s
                for bank_mm in (layer.x1_mm, layer.x2_mm)
            )
            lagging = replace(field.planned, layers=(replace(layer, x1_mm=x1_mm, x2_mm=x2_mm),))
            (errors,) = leaf_errors(replace(field, delivered=lagging), kind)
            plans[-1].append(FieldErrors(motion_of(technique(field.planned)), errors.mean_mm, errors.rms_mm))
    return plans


def healthy_days(
    plans: list[Day], linac: LeafTracking, patients: int, days: int, rng: np.random.Generator
) -> Iterator[Day]:
    settled_mm = rng.normal(0, linac.leaf_scatter_mm, (2, 60))
    under_way, fractions_left = np.zeros((2, patients), int)
    for _ in range(days):
        new = fractions_left == 0
        under_way[new] = rng.integers(len(plans), size=new.sum())
        fractions_left[new] = rng.choice([5, 15, 20, 30], new.sum())
        fractions_left -= 1
        yield [
            FieldErrors(beam.motion, beam.mean_mm * linac.lag_s, beam.rms_mm * linac.lag_s).offset_by(
                rng.normal(settled_mm, linac.leaf_scatter_mm) + rng.normal(0, linac.bank_scatter_mm, (2, 1))
            )
            for plan in under_way
            for beam in plans[plan]
        ]


def _date(number: int) -> date:
    return np.busday_offset(date(2024, 1, 1), number).astype(date)


def warnings(days: list[Day], log_format: str) -> list[LeafDrift]:
    summaries: dict[str, dict[date, np.ndarray]] = defaultdict(dict)
    for number, fields in enumerate(days):
        for motion in {field.motion for field in fields}:
            errors_mm = np.array([(one.mean_mm, one.rms_mm) for one in fields if one.motion == motion])
            summaries[motion][_date(number)] = summarise_day(errors_mm[:, 0], errors_mm[:, 1])
    return drifts(
        [
            History(
                motion,
                list(own),
                np.array(list(own.values())),
                [default_limits(motion, log_format)] * len(own),
            )
            for motion, own in summaries.items()
        ]
    )


def days_of_notice(days: list[Day], log_format: str, onset: int, days_to_limit: int) -> int | None:
    """Treatment days from the warning to the first field that the growing offset takes out of tolerance."""
    limits = {motion: default_limits(motion, log_format) for motion in ("still", "sliding_window", "vmat")}
    step_mm = np.zeros((2, 60))
    step_mm[LEAF] = offset_limit_mm(limits["still"]) / days_to_limit
    failing = [[one.offset_by(step_mm * max(n - onset, 0)) for one in day] for n, day in enumerate(days)]

    def is_out(field: FieldErrors) -> bool:
        own = limits[field.motion]
        return abs(field.mean_mm[LEAF]) > own.leaf_offset_mm or field.rms_mm[LEAF] > own.leaf_rms_tolerance_mm

    crossed = next(
        n
        for n in range(onset, len(days))
        if n == len(days) - 1
        or any(is_out(bad) and not is_out(good) for good, bad in zip(days[n], failing[n], strict=True))
    )
    found = [one for one in warnings(failing[:crossed], log_format) if (one.bank, one.pair) == LEAF]
    return (
        int(np.busday_count(found[-1].first_day, _date(crossed))) if found and not found[-1].is_over else None
    )


def measure(plans: list[Day], linac: LeafTracking, patients: int, machines: int, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng([seed, patients])
    years = [list(healthy_days(plans, linac, patients, 12 * MONTH_DAYS, rng)) for _ in range(machines)]
    false = sum(len(warnings(year, linac.log_format)) for year in years)
    figures: dict[str, Any] = {"machine_months": 12 * machines, "false_a_month": false / (12 * machines)}
    for days_to_limit in (15, 60):
        notice = [days_of_notice(year[:110], linac.log_format, 40, days_to_limit) for year in years]
        early = [days for days in notice if days]
        figures[f"limit_in_{days_to_limit}_days"] = {
            "warned_first": f"{len(early)}/{machines}",
            "median_notice_days": float(np.median(early)) if early else None,
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=int, default=150)
    parser.add_argument("--machines", type=int, default=20, help="each simulated for a year")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    plans = plan_library(args.plans, np.random.default_rng(args.seed))
    results = {
        f"{name}, {patients} patients a day": measure(plans, linac, patients, args.machines, args.seed)
        for name, linac in TRACKING.items()
        for patients in (3, 30)
    }
    print(json.dumps(results) if args.json else "\n".join(f"{name}: {row}" for name, row in results.items()))


if __name__ == "__main__":
    main()
