"""Goals as they were written, tied to one case's structures and prescriptions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ml_engine.planning.case import PlanningCase
from ml_engine.planning.dvh_goals import DoseGoal, GoalResult
from ml_engine.planning.names import standard_name


def with_goals(case: PlanningCase, written: Iterable[DoseGoal], left_out: Sequence[str] = ()) -> PlanningCase:
    """The case with each goal either in ``dvh_goals``, once for each structure that it names, or ``unassessable``.

    A dose in % is a share of a target's own prescription, and of the highest one for any other structure.
    """
    structures, goals, unassessable = {each.name: each for each in case.structures}, [], []
    for goal in written:
        named = [structures[name] for name in _named(goal, list(structures))]
        goals += [_in_gy(goal, each.name, each.prescription_gy or case.prescription_gy) for each in named]
        if not named:
            why = "the case has no such structure"
            if ignored := _named(goal, left_out):
                why = f"{ignored[0]} is left out; give it a role to have it assessed"
            unassessable.append(GoalResult(goal=goal, why=why))
    return replace(
        case, dvh_goals=tuple(dict.fromkeys(goals)), unassessable=tuple(dict.fromkeys(unassessable))
    )


def _named(goal: DoseGoal, names: Sequence[str]) -> list[str]:
    """The name that is exactly the goal's, else those that match it, else other names for the same organ."""
    organ = "" if "*" in goal.structure else standard_name(goal.structure)
    return (
        [name for name in names if name == goal.structure]
        or [name for name in names if goal.is_for(name)]
        or [name for name in names if organ and standard_name(name) == organ]
    )


def _in_gy(goal: DoseGoal, name: str, prescription_gy: float) -> DoseGoal:
    dose, unit = ("at", "at_unit") if goal.metric == "V" else ("limit", "unit")
    changes: dict[str, object] = {"structure": name}
    if getattr(goal, unit) == "%":
        changes |= {dose: round(getattr(goal, dose) * prescription_gy / 100, 4), unit: "Gy"}
    return goal.model_copy(update=changes)
