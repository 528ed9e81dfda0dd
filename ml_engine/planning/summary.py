"""How a dose meets a case's prescriptions and goals. Results hold only JSON types."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import BIN_GY, Dvh
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase, Structure

DVH_CURVE_POINTS = 160


@dataclass(frozen=True)
class Histogram:
    """A structure's metrics and curve. ``d95_gy`` is the least dose to its hottest 95%."""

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
class DoseSummary:
    histograms: list[Histogram]
    max_gy: float
    conformity: float | None  # Paddick's index of all targets, at 95% of the lowest prescription
    costs: dict[str, float]  # of each structure's goals
    cost: float | None  # ranks the predictions of one case, lower being better; none for any other dose


def summarise(case: PlanningCase, dose: Dose, goal_costs: Sequence[float] = ()) -> DoseSummary:
    """Give each structure's histogram and cost. One that reaches where the dose is unknown has no histogram.

    ``goal_costs`` are a prediction's own. A dose from another grid has none that would compare with them.
    """
    dose_gy = dose.gy if dose.grid == case.grid else dose.on(case.grid)
    histograms, covers_ct = [], not np.isnan(dose_gy).any()
    for each in case.structures:
        dvh = (
            Dvh.of_contours(each.contours, dose)
            if each.contours
            else Dvh.of_mask(each.mask, Dose(dose_gy, case.grid))
        )
        if dvh.is_known or (covers_ct and dvh.volumes_cc.size):  # a structure ends where the CT does
            histograms.append(_histogram(case, each, dvh))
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
    return DoseSummary(histograms, max_gy, conformity, costs, sum(costs.values()) if costs else None)


def _histogram(case: PlanningCase, structure: Structure, dvh: Dvh) -> Histogram:
    is_target = structure.role == RoiRole.TARGET
    d98_gy, d95_gy, d50_gy, d2_gy = map(dvh.dose_gy, (98, 95, 50, 2))
    limits_gy = [goal.dose_gy for goal in case.goals if goal.structure == structure.name and not is_target]
    limit_gy = float(min(limits_gy)) if limits_gy else None
    curve_gy = np.r_[0, np.linspace(dvh.doses_gy[0], dvh.doses_gy[-1] + 0.01, DVH_CURVE_POINTS)]
    return Histogram(
        structure.name,
        str(structure.role),
        dvh.volume_cc,
        dvh.mean_gy,
        d98_gy,
        d95_gy,
        d50_gy,
        d2_gy,
        dvh.near_max_gy,
        float(dvh.volume_percent(0.95 * (structure.prescription_gy or 0))) if is_target else None,
        (d2_gy - d98_gy) / d50_gy if is_target and d50_gy else None,
        limit_gy,
        None if limit_gy is None else float(dvh.volume_percent(limit_gy + BIN_GY)),
        curve_gy.round(3).tolist(),
        dvh.volume_percent(curve_gy).round(2).tolist(),
    )
