"""How a dose meets a case's prescriptions and goals. Results hold only JSON types."""

import math
from dataclasses import dataclass, field

import numpy as np

from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import BIN_GY, NEAR_MAXIMUM_CC, Dvh
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase, Structure
from ml_engine.planning.coverage import Scaling
from ml_engine.planning.dvh_goals import DoseGoal, GoalResult
from ml_engine.planning.goals import goal_costs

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
    cost: float | None  # their sum, lower being better; none if the dose is unknown in part of a structure
    goals: list[GoalResult] = field(default_factory=list)
    scaling: Scaling | None = None  # of a prediction; none for a planned dose

    @property
    def scale_factor(self) -> float:
        return self.scaling.factor if self.scaling else 1.0

    @property
    def missed(self) -> int:
        return sum(each.status == "missed" for each in self.goals)


def summarise(case: PlanningCase, dose: Dose) -> DoseSummary:
    """Give the histograms, goals and costs of a dose. A structure that reaches where it is unknown has none."""
    dose_gy = dose.gy if dose.grid == case.grid else dose.on(case.grid)
    on_ct, covers_ct = Dose(dose_gy, case.grid), not np.isnan(dose_gy).any()
    histograms, dvhs = [], {}
    for each in case.structures:
        dvh = each.dvh(dose if each.contours else on_ct, case.grid)
        if dvh.volumes_cc.size and (dvh.is_known or covers_ct):  # a structure ends where the CT does
            histograms.append(_histogram(case, each, dvh))
            dvhs[each.name] = dvh
    goals = [_result(goal, dvhs.get(goal.structure), case.prescription_gy) for goal in case.dvh_goals]
    costs: dict[str, float] = {}
    for goal, cost in zip(case.goals, goal_costs(case, dose_gy), strict=True):
        costs[goal.structure] = costs.get(goal.structure, 0) + cost
    total = sum(costs.values())
    costs = {name: cost for name, cost in costs.items() if not math.isnan(cost)}

    treated = dose_gy >= 0.95 * min(target.prescription_gy or 0 for target in case.targets)
    both, target, whole = (
        int(np.count_nonzero(mask))
        for mask in (treated & case.target_mask, case.target_mask, treated & case.patient_mask)
    )
    conformity = None if np.isnan(dose_gy[case.target_mask]).any() else both**2 / (target * max(whole, 1))
    max_gy = float(np.fmax.reduce(dose_gy[case.patient_mask], initial=0))
    whole_cost = None if math.isnan(total) else total
    return DoseSummary(histograms, max_gy, conformity, costs, whole_cost, [*goals, *case.unassessable])


def _result(goal: DoseGoal, dvh: Dvh | None, prescription_gy: float) -> GoalResult:
    if not dvh:
        return GoalResult(goal=goal, why="the structure is empty, or the dose does not cover it")
    if goal.metric == "D" and goal.at_unit == "cc" and goal.at > max(dvh.volume_cc, NEAR_MAXIMUM_CC):
        return GoalResult(goal=goal, why=f"the structure has only {dvh.volume_cc:.2f} cc")
    if goal.metric == "D" and goal.at_unit == "cc" and goal.at > dvh.volume_cc:
        return GoalResult(
            goal=goal, value=float(dvh.doses_gy[-1])
        )  # a maximum must not read as the least dose
    return GoalResult(goal=goal, value=goal.value(dvh, prescription_gy))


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
