"""The coverage at which doses are compared, as planners normalise a plan before they judge it."""

from ml_engine.planning.case import PlanningCase
from ml_engine.planning.dvh_goals import DoseGoal

USUAL_COVERAGE_PERCENT = 95.0


def coverage_goal(case: PlanningCase) -> DoseGoal:
    """The floor to which doses are scaled: the one that the case states, else D95% at the prescription.

    It is always "D<n>% >= <dose> Gy" for one target with the highest prescription.
    """
    return stated_coverage_goal(case) or _floor(
        _highest_targets(case)[0], USUAL_COVERAGE_PERCENT, case.prescription_gy
    )


def stated_coverage_goal(case: PlanningCase) -> DoseGoal | None:
    """Of the floors under a target with the highest prescription, the nearest to D95%."""
    for name in _highest_targets(case):
        floors = [floor for goal in case.dvh_goals if goal.structure == name and (floor := _as_floor(goal))]
        if floors:
            return min(floors, key=lambda goal: (abs(goal.at - USUAL_COVERAGE_PERCENT), -goal.limit))
    return None


def _highest_targets(case: PlanningCase) -> list[str]:
    """The largest first."""
    targets = [each for each in case.targets if each.prescription_gy == case.prescription_gy]
    return [each.name for each in sorted(targets, key=lambda each: -int(each.mask.sum()))]


def _as_floor(goal: DoseGoal) -> DoseGoal | None:
    """The goal as a floor, if it is one: V47.5Gy >= 95% says the same as D95% >= 47.5 Gy."""
    if goal.comparison not in (">", ">=") or goal.metric not in ("D", "V"):
        return None
    percent, dose_gy = (goal.at, goal.limit) if goal.metric == "D" else (goal.limit, goal.at)
    units = (goal.at_unit, goal.unit) if goal.metric == "D" else (goal.unit, goal.at_unit)
    return (
        _floor(goal.structure, percent, dose_gy)
        if units == ("%", "Gy") and percent >= 50 and dose_gy
        else None
    )


def _floor(name: str, percent: float, dose_gy: float) -> DoseGoal:
    return DoseGoal(structure=name, metric="D", at=percent, comparison=">=", limit=dose_gy, unit="Gy")
