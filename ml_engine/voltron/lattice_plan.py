"""The physics of models that were trained up to release 0.3.0, whose networks correct no other.

It is a pencil beam that the model's card describes, on a 5 mm lattice, for coplanar fixed beams.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter

from ml_engine.dose.views import Aim
from ml_engine.errors import InputError
from ml_engine.patient.grid import Box, Grid, bounding_box, linear, nearest, vector
from ml_engine.planning.case import PlanningCase
from ml_engine.progress import Progress
from ml_engine.voltron.beamlets import BEAMLET_MM, COMPONENTS, DEPTHS_MM, Lateral
from ml_engine.voltron.objectives import Objectives
from ml_engine.voltron.optimise import Optimiser
from ml_engine.voltron.pencil import build_influence
from ml_engine.voltron.volume import BEYOND_TARGETS_MM, Points

VOXEL_MM = 5.0
STEPS = 480
SCATTER_REACH = 10  # beamlets
SCATTER_SIGMAS_MM = (4.0, 7.0, 13.0, 25.0, 60.0)
CT_NUMBERS_HU = (-999, -90, -45, 0, 100, 350, 3000)
DENSITIES = (0.001, 0.95, 0.99, 1.0, 1.095, 1.199, 2.505)


@dataclass(frozen=True)
class PencilBeam:
    """Bortfeld's three components, each with a depth curve and a lateral kernel."""

    attenuation_per_mm: float
    build_up_per_mm: list[float]  # per component
    penumbra_sigma_mm: float
    offset_mm: list[float]  # of the beam from its axis: across the patient, then along
    weights: list[list[float]]  # per component: the primary profile, then each Gaussian of scatter

    def __post_init__(self) -> None:
        # The compiled loops trust these sizes.
        shapes = np.shape(self.weights), np.shape(self.build_up_per_mm), np.shape(self.offset_mm)
        if shapes != ((COMPONENTS, 1 + len(SCATTER_SIGMAS_MM)), (COMPONENTS,), (2,)):
            raise ValueError("the pencil beam has the wrong number of values")

    def lateral(self) -> Lateral:
        steps_mm = BEAMLET_MM * np.arange(-SCATTER_REACH, SCATTER_REACH + 1)
        radius_mm = np.hypot(steps_mm[:, None], steps_mm)[..., None]
        inside = np.clip(SCATTER_REACH - radius_mm / BEAMLET_MM + 0.5, 0, 1)
        scatter = (
            inside * np.exp(-0.5 * (radius_mm / SCATTER_SIGMAS_MM) ** 2) @ np.array(self.weights)[:, 1:].T
        )
        return Lateral(self.penumbra_sigma_mm, scatter, (self.offset_mm[1], self.offset_mm[0]))

    def depth_factors(self) -> np.ndarray:
        mu, beta, depths_mm = self.attenuation_per_mm, np.array(self.build_up_per_mm), DEPTHS_MM[:, None]
        curves = beta / (beta - mu) * (np.exp(-mu * depths_mm) - np.exp(-beta * depths_mm))
        return np.column_stack([curves @ np.array(self.weights)[:, 0], curves])


def lattice_plan(
    case: PlanningCase, gantry_deg: Sequence[float], beam: PencilBeam, progress: Progress
) -> tuple[np.ndarray, Grid]:
    """Each beam's optimised dose in Gy, as (beam, z, y, x), with its grid."""
    whole, reached = _lattice(case)
    grid = whole.crop(reached)
    box = case.grid.covering(grid)
    in_patient = np.interp(case.hu[box], CT_NUMBERS_HU, DENSITIES) * case.patient_mask[box]
    density = np.ascontiguousarray(linear(in_patient, case.grid.crop(box), grid), np.float32)
    masks = {each.name: _on_lattice(each.mask, case.grid, whole) for each in case.structures}
    inside = np.logical_or.reduce([mask[reached] for mask in masks.values()])

    centre_mm, factors = vector(np.round(case.isocentre_mm, 1)), beam.depth_factors()
    beams = [(Aim(centre_mm, angle, 0.0, 0.0), factors) for angle in gantry_deg]
    influence = build_influence(beam.lateral(), beams, density, grid, grid.points_mm(inside), _aims_mm(case))
    objectives = Objectives(
        case,
        Points(np.flatnonzero(inside), np.ones(np.count_nonzero(inside))),
        {name: np.flatnonzero(mask[reached]) for name, mask in masks.items()},
        {name: int(np.count_nonzero(mask)) for name, mask in masks.items()},
        VOXEL_MM**3 / 1000,
    )
    optimiser = Optimiser(influence, objectives, np.zeros(len(beams)))
    optimiser.run(STEPS, progress)
    if not optimiser.weights.any():
        raise InputError("no beam gives the targets any dose: check that they lie inside the patient")
    doses_gy = np.zeros((len(beams), *grid.shape), np.float32)
    doses_gy[:, inside] = influence.beam_doses(optimiser.weights).clip(min=0)
    return doses_gy, grid


def _lattice(case: PlanningCase) -> tuple[Grid, Box]:
    """The lattice over the whole CT, and the part of the patient that beams reach."""
    size_mm = np.multiply(case.hu.shape, case.spacing_mm)
    shape = np.ceil(np.round(size_mm / VOXEL_MM, 6)).astype(int)
    origin_mm = case.origin_mm - (shape * VOXEL_MM - size_mm) / 2
    whole = Grid(tuple(shape.tolist()), vector([VOXEL_MM] * 3), vector(origin_mm))
    patient = whole.covering(case.grid.crop(bounding_box(case.patient_mask, 1)))

    ends_mm = case.grid.crop(bounding_box(case.target_mask)).axis_mm(0)[[0, -1]] - case.isocentre_mm[0]
    ends_mm += (-BEYOND_TARGETS_MM, BEYOND_TARGETS_MM)
    widened_mm = ends_mm + 0.25 * abs(ends_mm) * (-1, 1)  # beams diverge
    first, stop = np.searchsorted(whole.axis_mm(0) - case.isocentre_mm[0], widened_mm).tolist()
    return whole, (slice(max(first, patient[0].start), min(stop, patient[0].stop)), *patient[1:])


def _on_lattice(mask: np.ndarray, own: Grid, lattice: Grid) -> np.ndarray:
    sampled = nearest(mask, own, lattice)
    if not sampled.any():  # a lens or a nerve can slip between the voxels, and must still count
        voxels = np.rint((own.points_mm(mask) - lattice.origin_mm) / VOXEL_MM).astype(int)
        sampled.flat[np.ravel_multi_index(voxels.T, lattice.shape, mode="clip")] = True
    return sampled


def _aims_mm(case: PlanningCase) -> np.ndarray:
    """The targets with a margin of one beamlet."""
    margin = np.ceil(np.round(BEAMLET_MM / np.array(case.spacing_mm), 6)).astype(int)
    box = bounding_box(case.target_mask, margin)
    grown = maximum_filter(case.target_mask[box], size=2 * margin + 1, mode="constant")
    return case.grid.crop(box).points_mm(grown)
