"""Default planning goals, and how well a dose meets a case's goals."""

from collections.abc import Iterable, Mapping

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.anatomy import outline_body
from ml_engine.patient.grid import Grid, Vector, vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import Goal, GoalKind, PlanningCase, Structure, union

# Shares of the highest prescription, and penalties: the medians of the training anatomies' goals.
ORGAN_SHARE = 0.65
BODY_SHARE = 0.45
TARGET_PENALTY = 1000.0
DEFAULT_PENALTY = 100.0
STATED_LIMIT_PENALTY = 300.0


def default_goals(
    structures: Iterable[Structure], limits_gy: Mapping[str, float] | None = None
) -> tuple[Goal, ...]:
    """Each target's prescription, and a ceiling on everything else. A stated limit weighs more."""
    structures, limits_gy = tuple(structures), limits_gy or {}
    if unknown := set(limits_gy) - {each.name for each in structures if each.role != RoiRole.TARGET}:
        raise InputError(f"a limit names {min(unknown)}, which is not an organ of the case")
    highest_gy = max(
        (each.prescription_gy or 0 for each in structures if each.role == RoiRole.TARGET), default=0
    )

    def goal(each: Structure) -> Goal:
        if each.role == RoiRole.TARGET:
            return Goal(each.name, GoalKind.DEVIATION, each.prescription_gy or 0, TARGET_PENALTY)
        if each.name in limits_gy:
            return Goal(each.name, GoalKind.OVERDOSE, limits_gy[each.name], STATED_LIMIT_PENALTY)
        share = BODY_SHARE if each.role == RoiRole.BODY else ORGAN_SHARE
        return Goal(each.name, GoalKind.OVERDOSE, round(share * highest_gy, 2), DEFAULT_PENALTY)

    return tuple(goal(each) for each in structures)


def make_case(
    hu: np.ndarray,
    spacing_mm: Vector,
    origin_mm: Vector,
    structures: Iterable[Structure],
    isocentre_mm: Vector | None = None,
    limits_gy: Mapping[str, float] | None = None,
) -> PlanningCase:
    """A case with default goals. Without a body, one is outlined; without an isocentre, it is the
    targets' centroid."""
    structures = tuple(structures)
    targets = tuple(each for each in structures if each.role == RoiRole.TARGET)
    if not any(target.mask.any() for target in targets):
        raise InputError("the case has no target inside the CT")
    if not any(each.role == RoiRole.BODY for each in structures):
        taken = any(each.name == "BODY" for each in structures)
        structures += (Structure("BODY (outlined)" if taken else "BODY", RoiRole.BODY, outline_body(hu)),)
    grid = Grid(hu.shape, vector(spacing_mm), vector(origin_mm))
    centre_mm = grid.points_mm(union(targets)).mean(axis=0) if isocentre_mm is None else isocentre_mm
    goals = default_goals(structures, limits_gy)
    return PlanningCase(hu, grid.spacing_mm, grid.origin_mm, vector(centre_mm), structures, goals)


def without_overlaps(structures: Iterable[Structure]) -> dict[str, np.ndarray]:
    """Each structure's mask, less the voxels that a structure of better rank keeps."""
    structures = tuple(structures)
    masks: dict[str, np.ndarray] = {}
    taken = np.zeros_like(structures[0].mask)
    for rank in sorted({each.rank for each in structures}):
        equals = tuple(each for each in structures if each.rank == rank)
        masks |= {each.name: each.mask & ~taken for each in equals}
        taken |= union(equals)
    return masks


def goal_costs(case: PlanningCase, dose_gy: np.ndarray) -> list[float]:
    """The cost of each goal under a dose on the case's grid. It is NaN where the dose is unknown."""
    masks = without_overlaps(case.structures)
    costs = []
    for goal in case.goals:
        miss_gy = dose_gy[masks[goal.structure]].astype(float) - goal.dose_gy
        if goal.kind == GoalKind.OVERDOSE:
            miss_gy = miss_gy.clip(min=0)
        costs.append(goal.penalty * float(np.mean(miss_gy**2)) if miss_gy.size else 0.0)
    return costs
