"""A role, a dose and a weight for each structure: suggested from the files, then chosen by a person."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ml_engine.errors import InputError
from ml_engine.patient.anatomy import Anatomy
from ml_engine.patient.grid import Vector
from ml_engine.patient.roles import RoiRole, StatedDose, guess_roles
from ml_engine.planning.case import GoalKind, PlanningCase, Structure
from ml_engine.planning.dvh_goals import DoseGoal
from ml_engine.planning.fields import rounded
from ml_engine.planning.goals import make_case
from ml_engine.planning.names import standard_name
from ml_engine.planning.resolution import with_goals

FROM_NAME = "read from its name"


@dataclass(frozen=True)
class RoiChoice:
    name: str
    role: RoiRole | None  # none: left out
    dose_gy: float | None = None  # a target's prescription; an organ's limit, or none for the default
    weight: float | None = None  # the goal's penalty, or none for the default
    why: str = field(default="", compare=False)  # this role
    dose_source: str = field(default="", compare=False)


def suggest(anatomy: Anatomy, stated: Sequence[StatedDose] = ()) -> tuple[RoiChoice, ...]:
    """A choice per region. A prescription that no file states is left open, or marked ``FROM_NAME``."""
    guesses = [
        # Planners also give this type to real organs that steer the optimiser.
        (RoiRole.OAR, "an organ by its name")
        if each.kind == "CONTROL" and standard_name(each.name)
        else guess
        for each, guess in zip(anatomy.regions, guess_roles(anatomy.regions, stated), strict=True)
    ]
    targets = sum(role == RoiRole.TARGET for role, _ in guesses)
    unclaimed = [dose for dose in stated if dose.is_target and not any(map(dose.is_for, anatomy.regions))]

    choices = []
    for region, (role, why) in zip(anatomy.regions, guesses, strict=True):
        doses = [
            one for one in stated if role and one.is_for(region) and one.is_target == (role == RoiRole.TARGET)
        ]
        if role == RoiRole.TARGET and targets == 1:
            doses = doses or [dose for dose in unclaimed if dose.number is None]
        dose_gy, source = None, ""
        if len(values := sorted({dose.dose_gy for dose in doses})) == 1:
            dose_gy, source = values[0], "stated by the RT Plan"
            if all(dose.number is None for dose in doses):  # so it is this structure's only by inference
                source += f" for {doses[0].description or 'an unnamed site'}, not tied to a structure"
        elif values:
            source = f"stated as {' and '.join(f'{value:g}' for value in values)} Gy"
        elif role == RoiRole.TARGET and (dose_gy := _dose_in_name(region.name)):
            source = FROM_NAME
        choices.append(RoiChoice(region.name, role, dose_gy, None, why, source))
    return tuple(choices)


def _dose_in_name(name: str) -> float | None:
    """The dose in a name such as PTV70, PTV_59.4 or PTV_7000, but not PTV2 or PTV_10mm."""
    found = re.findall(r"(?<![\d.,])(\d+(?:[.,]\d+)?)(?![\d.,]| ?[cm]m)", name.lower())
    numbers = [float(number.replace(",", ".")) for number in found]
    doses_gy = [n if n < 100 else n / 100 for n in numbers if 15 <= n < 100 or 800 <= n < 10000]
    return doses_gy[0] if len(doses_gy) == 1 else None


def archived_choices(archived: PlanningCase) -> tuple[RoiChoice, ...]:
    """The choices that a case archive states."""
    choices = []
    for each in archived.structures:
        kind = GoalKind.DEVIATION if each.role == RoiRole.TARGET else GoalKind.OVERDOSE
        own = [goal for goal in archived.goals if goal.structure == each.name]
        dose_gy, weight = next(((g.dose_gy, g.penalty) for g in own if g.kind == kind), (None, None))
        source = "stated by the archive" if own else "the archive sets it no goal"
        choices.append(
            RoiChoice(
                each.name, each.role, each.prescription_gy or dose_gy, weight, "as in the archive", source
            )
        )
    return tuple(choices)


def build_case(
    anatomy: Anatomy,
    choices: Sequence[RoiChoice],
    isocentre_mm: Vector | None = None,
    archived: PlanningCase | None = None,
    dvh_goals: Sequence[DoseGoal] | None = None,
) -> PlanningCase:
    """The case that these choices describe. What an archive states holds wherever they leave it as it is."""
    regions = {region.name: region for region in anatomy.regions}
    used = [choice for choice in choices if choice.role]
    if not (targets := [choice for choice in used if choice.role == RoiRole.TARGET]):
        raise InputError("no structure is a target")
    if open_ended := [target.name for target in targets if not target.dose_gy]:
        raise InputError(f"no prescription is given for {', '.join(open_ended)}")
    if beyond := [target.name for target in targets if regions[target.name].cut_off]:
        raise InputError(f"target {beyond[0]} reaches past the CT: some slices may be missing")
    stated = archived.structures if archived else ()
    same_roles = {each.name: each.role for each in stated} == {each.name: each.role for each in used}
    priorities = {each.name: each.priority for each in stated if same_roles}
    structures = [
        Structure(
            choice.name,
            RoiRole(choice.role or ""),
            regions[choice.name].mask(anatomy.grid.shape),
            choice.dose_gy if choice.role == RoiRole.TARGET else None,
            priorities.get(choice.name),
            regions[choice.name].contours,
        )
        for choice in used
    ]
    limits_gy = {c.name: c.dose_gy for c in used if c.role != RoiRole.TARGET and c.dose_gy is not None}
    grid, centre_mm = anatomy.grid, isocentre_mm or (archived.isocentre_mm if archived else None)
    case = make_case(anatomy.hu, grid.spacing_mm, grid.origin_mm, structures, centre_mm, limits_gy)

    kept = {choice.name for choice in archived_choices(archived) if choice in used} if archived else set()
    weights = {choice.name: choice.weight for choice in used if choice.weight is not None}
    goals = [goal for goal in (archived.goals if archived else ()) if goal.structure in kept] + [
        replace(goal, penalty=weights.get(goal.structure, goal.penalty))
        for goal in case.goals
        if goal.structure not in kept
    ]
    order = [structure.name for structure in case.structures]
    goals.sort(key=lambda goal: order.index(goal.structure))
    case = replace(case, goals=tuple(goals), isocentre_mm=rounded(case.isocentre_mm))
    written = archived.written_goals if archived and dvh_goals is None else dvh_goals or ()
    return with_goals(case, written, [choice.name for choice in choices if not choice.role])
