"""The coverage at which doses are compared, as planners normalise a plan before they judge it."""

from dataclasses import dataclass

from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import BIN_GY
from ml_engine.planning.case import PlanningCase, Structure
from ml_engine.planning.dvh_goals import DoseGoal

USUAL_COVERAGE_PERCENT = 95.0
MAX_COVERING_FACTOR = 1.1  # beyond which the rest of the target is too hot for any clinic
MAX_FACTOR = 2.0  # beyond which a scaled dose would mean nothing


@dataclass(frozen=True)
class Scaling:
    """What it takes to bring a dose to its case's coverage, and what was done."""

    goal: DoseGoal  # the floor that needs the most
    unscaled_gy: float  # what that goal measured in the dose as predicted
    factor: float = 1.0  # by which the dose was multiplied

    @property
    def needed(self) -> float:
        """The factor that meets the goal, by enough that no rounding in a histogram misses it."""
        return (self.goal.limit + 2 * BIN_GY) / max(self.unscaled_gy, BIN_GY)

    @property
    def covers(self) -> bool:
        return self.needed <= MAX_COVERING_FACTOR

    @property
    def text(self) -> str:
        metric = f"the D{self.goal.at:g}% of {self.goal.structure}"
        if self.factor == 1:
            text = f"The dose is not scaled: {metric} is {self.unscaled_gy:.1f} Gy."
        else:
            text = (
                f"The dose is scaled by {self.factor:.3f}, which brings {metric} "
                f"from {self.unscaled_gy:.1f} to {self.goal.limit:g} Gy."
            )
        if not self.covers:
            text += (
                f" Reaching {self.goal.limit:g} Gy takes over {MAX_COVERING_FACTOR - 1:.0%} more dose than "
                "was predicted, so this geometry could not cover the target under these goals."
            )
        return text


def scaling_of(case: PlanningCase, dose: Dose, normalise: bool) -> Scaling:
    """The least factor that gives every highest target its floor, and its prescription at the median.

    Without the second, a lax floor such as D95% >= 90% would scale the most uniform dose furthest down.
    """
    floors = _stated_floors(case) or _floors(case, USUAL_COVERAGE_PERCENT)
    floors += [each for each in _floors(case, 50) if any(each.structure == one.structure for one in floors)]
    dvhs = {each.name: each.dvh(dose, case.grid) for each in _highest_targets(case)}
    unscaled = (Scaling(floor, dvhs[floor.structure].dose_gy(floor.at)) for floor in floors)
    worst = max(unscaled, key=lambda each: each.needed)
    is_applied = normalise and worst.needed <= MAX_FACTOR
    return Scaling(worst.goal, worst.unscaled_gy, worst.needed) if is_applied else worst


def coverage_goal(case: PlanningCase) -> DoseGoal:
    """The floor under the largest of the highest targets: the stated one, else D95% at the prescription.

    It is always written as "D<n>% >= <dose> Gy".
    """
    return stated_coverage_goal(case) or _floors(case, USUAL_COVERAGE_PERCENT)[0]


def stated_coverage_goal(case: PlanningCase) -> DoseGoal | None:
    return next(iter(_stated_floors(case)), None)


def _stated_floors(case: PlanningCase) -> list[DoseGoal]:
    """Of each highest target's floors, the nearest to D95%."""
    nearest = []
    for target in _highest_targets(case):
        own = (goal for goal in case.dvh_goals if goal.structure == target.name)
        if floors := list(filter(None, map(_as_floor, own))):
            nearest.append(min(floors, key=lambda goal: (abs(goal.at - USUAL_COVERAGE_PERCENT), -goal.limit)))
    return nearest


def _floors(case: PlanningCase, percent: float) -> list[DoseGoal]:
    return [_floor(each.name, percent, case.prescription_gy) for each in _highest_targets(case)]


def _highest_targets(case: PlanningCase) -> list[Structure]:
    """Those with the highest prescription, the largest first."""
    targets = [each for each in case.targets if each.prescription_gy == case.prescription_gy]
    return sorted(targets, key=lambda each: -int(each.mask.sum())) if len(targets) > 1 else targets


def _as_floor(goal: DoseGoal) -> DoseGoal | None:
    """The goal as a floor, if it is one: V47.5Gy >= 95% says the same as D95% >= 47.5 Gy."""
    if goal.comparison not in (">", ">=") or goal.metric not in ("D", "V"):
        return None
    percent, dose_gy = (goal.at, goal.limit) if goal.metric == "D" else (goal.limit, goal.at)
    units = (goal.at_unit, goal.unit) if goal.metric == "D" else (goal.unit, goal.at_unit)
    is_floor = units == ("%", "Gy") and percent >= 50 and dose_gy > 0
    return _floor(goal.structure, percent, dose_gy) if is_floor else None


def _floor(name: str, percent: float, dose_gy: float) -> DoseGoal:
    return DoseGoal(structure=name, metric="D", at=percent, comparison=">=", limit=dose_gy, unit="Gy")
