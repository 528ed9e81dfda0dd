"""Dose-volume histograms, their metrics, and how a dose meets a case's goals. Results hold only JSON types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ml_engine.voltron.case import Case, Role, Structure

CURVE_POINTS = 160
NEAR_MAXIMUM_CC = 0.03


@dataclass(frozen=True)
class Histogram:
    """Of a whole structure, overlaps included. ``d95_gy`` is the least dose to its hottest 95%."""

    name: str
    role: str
    volume_cc: float
    mean_gy: float
    d98_gy: float
    d95_gy: float
    d50_gy: float
    d2_gy: float
    near_max_gy: float  # to the hottest 0.03 cm³
    v95_percent: float | None  # targets: the share that gets 95% of the prescription
    homogeneity: float | None  # targets: (D2 − D98) / D50, as in ICRU 83
    limit_gy: float | None  # organs
    above_limit_percent: float | None
    curve_gy: list[float]
    curve_percent: list[float]  # of the volume that gets at least that dose


@dataclass(frozen=True)
class Summary:
    histograms: list[Histogram]
    max_gy: float
    conformity: float | None  # Paddick's index of all targets, at 95% of the lowest prescription
    costs: dict[str, float]  # of each structure's goals
    cost: (
        float | None
    )  # ranks the doses of one case, lower being better; none unless the dose is a prediction


def summarise(case: Case, dose_gy: np.ndarray, goal_costs: Sequence[float] = ()) -> Summary:
    """A structure that reaches where the dose is unknown (NaN) gets no histogram rather than a wrong one.

    ``goal_costs`` are a prediction's own. A dose from another grid has none that would compare with them.
    """
    doses_gy = ((each, dose_gy[each.mask]) for each in case.structures)
    histograms = [_histogram(case, each, gy) for each, gy in doses_gy if gy.size and not np.isnan(gy).any()]
    costs: dict[str, float] = {}
    for goal, cost in zip(case.goals, goal_costs, strict=False):
        costs[goal.structure] = costs.get(goal.structure, 0) + cost

    treated = dose_gy >= 0.95 * min(target.prescription_gy or 0 for target in case.targets)
    both, target, whole = (
        int(np.count_nonzero(mask))
        for mask in (treated & case.target_mask, case.target_mask, treated & case.patient_mask)
    )
    conformity = None if np.isnan(dose_gy[case.target_mask]).any() else both**2 / (target * max(whole, 1))
    max_gy = float(np.fmax.reduce(dose_gy[case.patient_mask], initial=0))
    return Summary(histograms, max_gy, conformity, costs, sum(costs.values()) if costs else None)


def _histogram(case: Case, structure: Structure, doses_gy: np.ndarray) -> Histogram:
    rising_gy, count = np.sort(doses_gy), len(doses_gy)
    volume_cc = count * math.prod(case.spacing_mm) / 1000

    def hottest_gy(percent: float) -> float:
        return float(rising_gy[count - min(max(math.ceil(round(count * percent / 100, 6)), 1), count)])

    def at_least_percent(dose_gy: "np.typing.ArrayLike") -> np.ndarray:
        return 100 * (1 - np.searchsorted(rising_gy, np.asarray(dose_gy, rising_gy.dtype)) / count)

    is_target, d50_gy = structure.role == Role.TARGET, hottest_gy(50)
    limits_gy = [goal.dose_gy for goal in case.goals if goal.structure == structure.name and not is_target]
    limit_gy = float(min(limits_gy)) if limits_gy else None
    curve_gy = np.r_[0, np.linspace(float(rising_gy[0]), float(rising_gy[-1]) + 0.01, CURVE_POINTS)]
    return Histogram(
        structure.name,
        str(structure.role),
        volume_cc,
        float(rising_gy.mean(dtype=float)),
        hottest_gy(98),
        hottest_gy(95),
        d50_gy,
        hottest_gy(2),
        hottest_gy(100 * NEAR_MAXIMUM_CC / volume_cc),
        float(at_least_percent(0.95 * (structure.prescription_gy or 0))) if is_target else None,
        (hottest_gy(2) - hottest_gy(98)) / d50_gy if is_target and d50_gy else None,
        limit_gy,
        None if limit_gy is None else 100 * float(np.mean(rising_gy > limit_gy)),
        curve_gy.round(3).tolist(),
        at_least_percent(curve_gy).round(2).tolist(),
    )
