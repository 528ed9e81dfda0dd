"""Goals as they were written, tied to one case's structures and prescriptions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ml_engine.planning.case import PlanningCase, Structure
from ml_engine.planning.dvh_goals import DoseGoal, GoalResult
from ml_engine.planning.names import standard_name


def with_goals(case: PlanningCase, written: Iterable[DoseGoal], left_out: Sequence[str] = ()) -> PlanningCase:
    """The case with each goal either in ``dvh_goals``, once for each structure that it names, or ``unassessable``.

    A dose in % is a share of a target's own prescription, and of the highest one for any other structure.
    """
    goals, unassessable = [], []
    for goal in written:
        named = _named(goal, case.structures)
        goals += [_in_gy(goal, each.name, each.prescription_gy or case.prescription_gy) for each in named]
        if not named:
            why = "the case has no such structure"
            if ignored := next((name for name in left_out if goal.is_for(name)), None):
                why = f"{ignored} is left out; give it a role to have it assessed"
            unassessable.append(GoalResult(goal=goal, why=why))
    return replace(
        case, dvh_goals=tuple(dict.fromkeys(goals)), unassessable=tuple(dict.fromkeys(unassessable))
    )


def _named(goal: DoseGoal, structures: Sequence[Structure]) -> list[Structure]:
    """The structure of exactly that name, else those that match it, else the same organ under another name."""
    organ = "" if "*" in goal.structure else standard_name(goal.structure)
    return (
        [each for each in structures if each.name == goal.structure]
        or [each for each in structures if goal.is_for(each.name)]
        or [each for each in structures if organ and standard_name(each.name) == organ]
    )


def _in_gy(goal: DoseGoal, name: str, prescription_gy: float) -> DoseGoal:
    dose, unit = ("at", "at_unit") if goal.metric == "V" else ("limit", "unit")
    changes: dict[str, object] = {"structure": name}
    if getattr(goal, unit) == "%":
        changes |= {dose: round(getattr(goal, dose) * prescription_gy / 100, 4), unit: "Gy"}
    return goal.model_copy(update=changes)
