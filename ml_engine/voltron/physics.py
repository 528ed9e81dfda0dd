"""A quick plan: pencil-beam doses of 5 mm beamlets, optimised against the case's goals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import maximum_filter

from ml_engine.errors import InputError
from ml_engine.patient.grid import Box, Grid, bounding_box, linear, nearest, vector
from ml_engine.planning.case import GoalKind, PlanningCase
from ml_engine.planning.goals import without_overlaps
from ml_engine.progress import Progress, silent
from ml_engine.voltron.beam_model import BEAMLET_MM, BeamModel
from ml_engine.voltron.geometry import check_case, check_coverage
from ml_engine.voltron.optimise import Objectives, optimise
from ml_engine.voltron.pencil import build_influence

DOSE_GRID_MM = 5.0
REACH_ALONG_MM = 70.0  # past the targets' ends, before divergence: the beamlets' margin and their scatter
# A generic curve from CT number to electron density relative to water, as in matRad.
CT_NUMBERS_HU = (-999, -90, -45, 0, 100, 350, 3000)
DENSITIES = (0.001, 0.95, 0.99, 1.0, 1.095, 1.199, 2.505)
_DENSITY_BY_HU = np.interp(np.arange(2**16).astype(np.int16), CT_NUMBERS_HU, DENSITIES).astype(np.float32)


@dataclass(frozen=True, eq=False)
class QuickPlan:
    gantry_deg: tuple[float, ...]
    grid: Grid  # covers every voxel that gets dose
    beam_doses_gy: np.ndarray  # (beam, z, y, x)
    inside: np.ndarray  # the voxels that the objectives' points count through
    objectives: tuple[Objectives, ...]  # one per goal

    def goal_costs(self, dose_gy: np.ndarray) -> list[float]:
        """The cost of each goal for a dose on this plan's grid."""
        points_gy = dose_gy[self.inside]
        return [each.cost(points_gy[each.point])[0] for each in self.objectives]


def quick_plan(
    case: PlanningCase, gantry_deg: Iterable[float], model: BeamModel, progress: Progress = silent
) -> QuickPlan:
    angles = check_coverage(gantry_deg)
    check_case(case)
    # Files round the isocentre differently, and the optimiser would magnify even a micrometre.
    isocentre_mm = np.round(case.isocentre_mm, 1)
    whole, reached = _dose_lattice(case)
    grid = whole.crop(reached)
    box = case.grid.covering(grid)
    in_patient = _DENSITY_BY_HU[case.hu[box].astype(np.int16, copy=False)] * case.patient_mask[box]
    density = linear(in_patient, case.grid.crop(box), grid)
    inside, objectives = _objectives(case, whole, reached)

    centred = replace(grid, origin_mm=vector(grid.origin_mm - isocentre_mm))
    coarse = max(case.spacing_mm) > BEAMLET_MM
    points_mm, aims_mm = centred.points_mm(inside), _aims_mm(case) - isocentre_mm
    influence = build_influence(model, angles, density, centred, points_mm, aims_mm, fill_gaps=coarse)
    weights = optimise(influence, Objectives.joined(objectives), progress)
    doses_gy = np.zeros((len(angles), *grid.shape), np.float32)
    doses_gy[:, inside] = influence.beam_doses(weights).clip(min=0)
    if not doses_gy.any():
        raise InputError("no beam gives the targets any dose: check that they lie inside the patient")
    return QuickPlan(angles, grid, doses_gy, inside, objectives)


def _dose_lattice(case: PlanningCase) -> tuple[Grid, Box]:
    """A 5 mm lattice laid over the CT as pyRadPlan lays it, and the part of the patient within reach."""
    size_mm = np.multiply(case.hu.shape, case.spacing_mm)
    shape = np.ceil(np.round(size_mm / DOSE_GRID_MM, 6)).astype(int)
    origin_mm = case.origin_mm - (shape * DOSE_GRID_MM - size_mm) / 2
    whole = Grid(tuple(shape.tolist()), vector([DOSE_GRID_MM] * 3), vector(origin_mm))
    patient = whole.covering(case.grid.crop(bounding_box(case.patient_mask, 1)))

    ends_mm = case.grid.crop(bounding_box(case.target_mask)).axis_mm(0)[[0, -1]] - case.isocentre_mm[0]
    ends_mm += (-REACH_ALONG_MM, REACH_ALONG_MM)
    slices_mm = whole.axis_mm(0) - case.isocentre_mm[0]
    widened_mm = ends_mm + 0.25 * abs(ends_mm) * (-1, 1)  # beams diverge
    first, stop = np.searchsorted(slices_mm, widened_mm).tolist()
    return whole, (slice(max(first, patient[0].start), min(stop, patient[0].stop)), *patient[1:])


def _aims_mm(case: PlanningCase) -> np.ndarray:
    """The targets with a margin of one beamlet."""
    margin = np.ceil(np.round(BEAMLET_MM / np.array(case.spacing_mm), 6)).astype(int)
    box = bounding_box(case.target_mask, margin)
    grown = maximum_filter(case.target_mask[box], size=2 * margin + 1, mode="constant")
    return case.grid.crop(box).points_mm(grown)


def _objectives(case: PlanningCase, whole: Grid, reached: Box) -> tuple[np.ndarray, tuple[Objectives, ...]]:
    """The reached voxels that are inside the patient, and what the goals ask of each."""
    sampled = [replace(each, mask=nearest(each.mask, case.grid, whole)) for each in case.structures]
    masks = without_overlaps(sampled)
    for original, each in zip(case.structures, sampled, strict=True):
        if not each.mask.any():  # a lens or a nerve can slip between the 5 mm voxels, and must still count
            voxels = np.rint((case.grid.points_mm(original.mask) - whole.origin_mm) / DOSE_GRID_MM)
            masks[each.name].flat[np.ravel_multi_index(voxels.astype(int).T, whole.shape, mode="clip")] = True
    inside = np.logical_or.reduce([mask[reached] for mask in masks.values()])

    objectives = []
    for goal in case.goals:
        mask = masks[goal.structure]
        points = np.flatnonzero(mask[reached][inside])
        weight = goal.penalty / max(int(np.count_nonzero(mask)), 1)  # a mean over the unreached part too
        floor_gy = 0 if goal.kind == GoalKind.OVERDOSE else -np.inf
        columns = (np.full(len(points), x, np.float32) for x in (goal.dose_gy, weight, floor_gy))
        objectives.append(Objectives(points, *columns))
    return inside, tuple(objectives)
