"""A quick plan: beamlets are optimised against the case's goals, and the dose engine calculates the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import maximum_filter

from ml_engine.dose.engine import dose_of_sectors
from ml_engine.dose.medium import VOXEL_MM
from ml_engine.errors import InputError
from ml_engine.patient.dose import Dose
from ml_engine.patient.dvh import Dvh
from ml_engine.patient.grid import bounding_box, cubic
from ml_engine.planning.case import GoalKind, PlanningCase
from ml_engine.planning.fields import Geometry
from ml_engine.progress import Progress, silent, within
from ml_engine.voltron.beamlets import LATERAL, depth_factors
from ml_engine.voltron.directions import Direction, directions_of, sectors_for
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.limits import check_case
from ml_engine.voltron.objectives import Objectives
from ml_engine.voltron.optimise import Optimiser
from ml_engine.voltron.pencil import Influence, build_influence
from ml_engine.voltron.volume import Points, Volume

STEPS = (40, 80)  # of the optimiser, before each calculation by the engine
STEPS_WITH_DVH_GOALS = (60, 100, 60)
POINTS_TIMES_DIRECTIONS, FEWEST_POINTS, MOST_POINTS = 500_000, 30_000, 70_000
# The cost of rough fluence, against the targets' own. An arc has little time for each map, so its maps are smoother.
SMOOTHING, ARC_SMOOTHING = 0.0001, 0.002
MOST_UNREACHED = 0.02  # of a target

Plans = dict[Geometry, Dose]  # the quick plans made so far of one case on one equipment


@dataclass(frozen=True, eq=False)
class Problem:
    """A case, sampled at its points, under some directions."""

    case: PlanningCase
    volume: Volume
    points: Points
    directions: Sequence[Direction]
    influence: Influence

    @classmethod
    def of(
        cls, case: PlanningCase, directions: Sequence[Direction], equipment: Equipment, budget: int
    ) -> "Problem":
        tilt_deg = max(math.degrees(math.asin(abs(each.aim.axes[2, 0]))) for each in directions)
        volume = Volume.of(case, equipment.calibration, tilt_deg)
        points = volume.points(budget, [each.name for each in case.targets])
        beams = [(each.aim, depth_factors(each.beam)) for each in directions]
        influence = build_influence(
            LATERAL, beams, volume.medium.density, volume.grid, volume.positions_mm(points), volume.aims_mm()
        )
        lit = influence.beam_doses(np.ones(len(influence.beamlets))).max(axis=0)
        for target in case.targets:
            own = lit[points.among(volume.voxels[target.name])]
            if np.mean(own <= 0.02 * lit.max()) > MOST_UNREACHED:
                raise InputError(f"target {target.name} reaches outside every field: check the isocentre")
        return cls(case, volume, points, directions, influence)

    def optimiser(self, chosen: Sequence[int] | None = None) -> Optimiser:
        """For all the directions, or for these alone."""
        influence = self.influence if chosen is None else self.influence.of(chosen)
        directions = self.directions if chosen is None else [self.directions[n] for n in chosen]
        volume = self.volume
        objectives = Objectives(self.case, self.points, volume.voxels, volume.counts, VOXEL_MM**3 / 1000)
        penalty = max(goal.penalty for goal in self.case.goals if goal.kind == GoalKind.DEVIATION)
        # A weight times the number of directions is about a dose, so this is a mean squared step in Gy.
        scale = penalty * len(directions) ** 2 / max(len(influence.beamlets), 1)
        smoothing = np.array([ARC_SMOOTHING if each.span_deg else SMOOTHING for each in directions])
        return Optimiser(influence, objectives, smoothing * scale)


def points_for(directions: int) -> int:
    return int(np.clip(POINTS_TIMES_DIRECTIONS / directions, FEWEST_POINTS, MOST_POINTS))


def stages_for(case: PlanningCase) -> tuple[int, ...]:
    return STEPS_WITH_DVH_GOALS if case.dvh_goals else STEPS


def quick_plan(
    case: PlanningCase,
    fields: Geometry,
    equipment: Equipment = GENERIC,
    progress: Progress = silent,
    made: Plans | None = None,
) -> Dose:
    """The beamlets' doses are only near the engine's, so the optimiser goes on from each of its calculations."""
    if made and fields in made:
        return made[fields]
    check_case(case, fields)
    directions = directions_of(fields, case.isocentre_mm, equipment)
    problem = Problem.of(case, directions, equipment, points_for(len(directions)))
    volume, optimiser = problem.volume, problem.optimiser()
    # Dose is kept for a voxel beyond the skin, so that interpolation does not cool the skin.
    kept = maximum_filter(volume.medium.body, 3)
    stages = stages_for(case)
    for number, steps in enumerate(stages):
        optimiser.run(steps, within(progress, number / len(stages), (number + 0.7) / len(stages)))
        if not optimiser.weights.any():
            raise InputError("no beam gives the targets any dose: check that they lie inside the patient")
        progress((number + 0.7) / len(stages), "calculating dose")
        sectors = sectors_for(directions, problem.influence.maps(optimiser.weights))
        dose = Dose(dose_of_sectors(volume.medium, sectors).clip(min=0) * kept, volume.grid)
        if number + 1 < len(stages):
            at_points_gy = dose.gy.ravel()[problem.points.voxels]
            optimiser.correct(at_points_gy)
            optimiser.objectives.calibrate(
                at_points_gy, cache(lambda name, dose=dose: _dvh(case, name, dose))
            )
    if made is not None:
        made[fields] = dose
    return dose


def on_case_grid(dose: Dose, case: PlanningCase) -> np.ndarray:
    """A quick plan's dose on the whole CT. There is none beyond its own grid."""
    box = case.grid.covering(dose.grid)
    dose_gy = np.zeros(case.hu.shape, np.float32)
    np.maximum(cubic(dose.gy, dose.grid, case.grid.crop(box)), 0, out=dose_gy[box])
    return dose_gy


def _dvh(case: PlanningCase, name: str, dose: Dose) -> Dvh:
    """A structure's histogram, as it will be shown."""
    structure = next(each for each in case.structures if each.name == name)
    box = bounding_box(structure.mask, 2)
    part = case.grid.crop(box)
    dose_gy = cubic(dose.gy, dose.grid, part).clip(min=0)
    dose_gy[abs(dose.grid.index_of(part, 0) - (dose.grid.shape[0] - 1) / 2) > dose.grid.shape[0] / 2] = 0
    if structure.contours:
        return Dvh.of_contours(structure.contours, Dose(dose_gy, part))
    return Dvh.of_mask(structure.mask[box], Dose(dose_gy, part))
