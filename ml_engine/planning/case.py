"""A patient ready to be planned: CT, structures and planning goals on one grid."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.anatomy import MAX_EXTENT_MM, SPACING_RANGE_MM, Anatomy, Region
from ml_engine.patient.contours import Contours
from ml_engine.patient.dose import MAX_DOSE_GY, Dose
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.grid import Grid, Vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.dvh_goals import DoseGoal, GoalResult
from ml_engine.planning.fields import Field, Geometry, gantry_angles, geometry_from

COUCH_TOLERANCE_DEG = 0.5  # within which a beam counts as coplanar


class GoalKind(StrEnum):
    DEVIATION = "deviation"  # any difference from the dose costs
    OVERDOSE = "overdose"  # only dose above it costs


@dataclass(frozen=True, eq=False)
class Structure:
    name: str
    role: RoiRole
    mask: np.ndarray  # bool, on the case's grid
    prescription_gy: float | None = None  # targets only, for the whole course
    priority: int | None = None  # where structures overlap, the lower number keeps the voxel
    contours: Contours | None = None  # of which the mask is made, if it was drawn

    def __post_init__(self) -> None:
        if self.role == RoiRole.TARGET and not 0 < (self.prescription_gy or 0) <= MAX_DOSE_GY:
            raise InputError(f"target {self.name} needs a prescription above 0 and up to {MAX_DOSE_GY:g} Gy")

    def dvh(self, dose: Dose, grid: Grid) -> Dvh:
        """Its histogram: from its contours if it was drawn, and else from its mask, which is on ``grid``."""
        if self.contours:
            return Dvh.of_contours(self.contours, dose)
        return Dvh.of_mask(self.mask, dose if dose.grid == grid else Dose(dose.on(grid), grid))

    @property
    def rank(self) -> float:
        """The priority if one is set; else targets by falling prescription, then organs, then the body."""
        if self.priority is not None:
            return self.priority
        return {RoiRole.TARGET: -(self.prescription_gy or 0), RoiRole.OAR: 1000, RoiRole.BODY: 1001}[
            self.role
        ]


@dataclass(frozen=True)
class Goal:
    """An optimiser objective. It costs ``penalty`` times the structure's mean squared miss in Gy."""

    structure: str
    kind: GoalKind
    dose_gy: float
    penalty: float

    def __post_init__(self) -> None:
        if not 0 <= self.dose_gy <= MAX_DOSE_GY:
            raise InputError(f"the goal for {self.structure} needs a dose from 0 to {MAX_DOSE_GY:g} Gy")
        if not 0 < self.penalty <= 1e9:
            raise InputError(f"the goal for {self.structure} needs a penalty above 0 and up to 1e9")


@dataclass(frozen=True, eq=False)
class PlanningCase:
    """A CT with structures and goals, checked when made. ``goals.make_case`` fills in the defaults."""

    hu: np.ndarray  # int16
    spacing_mm: Vector
    origin_mm: Vector  # the centre of the first voxel
    isocentre_mm: Vector
    structures: tuple[Structure, ...]
    goals: tuple[Goal, ...]
    dvh_goals: tuple[DoseGoal, ...] = ()  # each names one structure exactly, and has its doses in Gy
    unassessable: tuple[GoalResult, ...] = ()  # goals that name none of its structures

    def __post_init__(self) -> None:
        self._check_grid()
        names = [structure.name for structure in self.structures]
        for structure in self.structures:
            if names.count(structure.name) > 1:
                raise InputError(f"two structures are named {structure.name}")
            if structure.mask.shape != self.hu.shape or structure.mask.dtype != bool:
                raise InputError(f"structure {structure.name} is not a mask on the CT's grid")
        if not self.targets:
            raise InputError("the case has no target")
        for named in [goal.structure for goal in self.goals] + [goal.structure for goal in self.dvh_goals]:
            if named not in names:
                raise InputError(f"a goal names {named}, which is not a structure of the case")
        asked_gy = {goal.structure: goal.dose_gy for goal in self.goals if goal.kind == GoalKind.DEVIATION}
        for target in self.targets:
            if not target.mask.any():
                raise InputError(f"target {target.name} holds no voxel of the CT")
            if target.name not in asked_gy:
                raise InputError(f"target {target.name} has no goal that asks for its dose")
            # The goal decides the dose, so a prescription changed without it would silently do nothing.
            if not math.isclose(asked_gy[target.name], target.prescription_gy or 0, rel_tol=0.1):
                raise InputError(
                    f"target {target.name} is prescribed {target.prescription_gy:g} Gy, "
                    f"but its goal asks for {asked_gy[target.name]:g} Gy"
                )

    def _check_grid(self) -> None:
        if self.hu.ndim != 3 or min(self.hu.shape) < 2:
            raise InputError("the CT must be a volume of at least two slices")
        if not all(map(math.isfinite, (*self.origin_mm, *self.isocentre_mm))):
            raise InputError("the CT's origin and the isocentre must be finite")
        low, high = SPACING_RANGE_MM
        if not all(low <= step <= high for step in self.spacing_mm):
            raise InputError(f"the CT's voxels must measure {low:g} to {high:g} mm each way")
        if max(np.multiply(self.hu.shape, self.spacing_mm)) > MAX_EXTENT_MM:
            raise InputError(f"the CT is longer than {MAX_EXTENT_MM:g} mm")

    @property
    def grid(self) -> Grid:
        return Grid(self.hu.shape, self.spacing_mm, self.origin_mm)

    @property
    def anatomy(self) -> Anatomy:
        """The CT and structures alone."""
        return Anatomy(self.hu, self.grid, tuple(Region.of(each.name, each.mask) for each in self.structures))

    @property
    def written_goals(self) -> tuple[DoseGoal, ...]:
        """Every dose-volume goal, whether or not it can be assessed."""
        return (*self.dvh_goals, *(each.goal for each in self.unassessable))

    @property
    def targets(self) -> tuple[Structure, ...]:
        return tuple(structure for structure in self.structures if structure.role == RoiRole.TARGET)

    @property
    def prescription_gy(self) -> float:
        """The highest prescription, by which the networks scale every dose."""
        return max(target.prescription_gy or 0.0 for target in self.targets)

    @cached_property
    def target_mask(self) -> np.ndarray:
        return union(self.targets)

    @cached_property
    def body_mask(self) -> np.ndarray:
        bodies = tuple(each for each in self.structures if each.role == RoiRole.BODY)
        return union(bodies or self.structures)

    @cached_property
    def patient_mask(self) -> np.ndarray:
        """Every structure together. What lies outside, such as the couch, counts as air."""
        return union(self.structures)


@dataclass(frozen=True, eq=False)
class ReferencePlan:
    """A planning system's dose for the whole course, on its case's grid."""

    fields: Geometry
    dose_gy: np.ndarray

    def __init__(self, fields: Iterable[Field | float], dose_gy: np.ndarray) -> None:
        object.__setattr__(self, "fields", geometry_from(fields))
        object.__setattr__(self, "dose_gy", dose_gy)

    @property
    def gantry_deg(self) -> tuple[float, ...]:
        return gantry_angles(self.fields)


def is_coplanar(couch_deg: float) -> bool:
    return abs((couch_deg + 180) % 360 - 180) <= COUCH_TOLERANCE_DEG


def union(structures: tuple[Structure, ...]) -> np.ndarray:
    mask = np.zeros_like(structures[0].mask)
    for structure in structures:
        mask |= structure.mask
    return mask
