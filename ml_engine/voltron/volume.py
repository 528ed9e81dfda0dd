"""A case on the voxels on which its plan is optimised, and the points that stand for them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from ml_engine.dose.medium import VOXEL_MM, Medium
from ml_engine.errors import InputError
from ml_engine.patient.calibration import CtCalibration
from ml_engine.patient.grid import Box, Grid, averaged, bounding_box, vector
from ml_engine.patient.occupancy import box_around
from ml_engine.planning.case import PlanningCase

BEYOND_TARGETS_MM = 70.0  # along the patient, past the last slice that a beam crosses
MAX_VOXELS = 12_000_000
# The share of voxels that become points, before the budget scales it. The target's edge decides its coverage.
_EDGE, _INSIDE, _NEAR, _FAR = 1.0, 0.35, 0.2, 0.04
_NEAR_VOXELS = 6
_FEWEST_POINTS = 600  # of a structure that has as many voxels
# Multiples of these numbers spread evenly in three dimensions, so a threshold on them thins without clumps.
_EVEN_STEPS = 1.2207440846 ** -np.arange(1.0, 4.0)


@dataclass(frozen=True, eq=False)
class Points:
    voxels: np.ndarray  # flat indices on the grid, ascending
    volumes: np.ndarray  # how many voxels each stands for

    def among(self, voxels: np.ndarray) -> np.ndarray:
        """The numbers of the points that are among these voxels."""
        return np.flatnonzero(np.isin(self.voxels, voxels, kind="table"))


@dataclass(frozen=True, eq=False)
class Volume:
    medium: Medium
    voxels: dict[str, np.ndarray]  # flat indices of each whole structure, as far as it lies on the grid
    counts: dict[str, float]  # how many voxels each would have if the grid held all of it
    target: np.ndarray  # bool

    @classmethod
    def of(cls, case: PlanningCase, calibration: CtCalibration, tilt_deg: float = 0.0) -> "Volume":
        """The part of the patient that beams can reach, if they lean so far from its cross-sections."""
        grid = _grid(case, tilt_deg)
        box = case.grid.covering(grid)
        own, patient = case.grid.crop(box), case.patient_mask[box]
        density = np.ascontiguousarray(averaged(calibration.density(case.hu[box]) * patient, own, grid))
        voxels = {each.name: _voxels(each.mask, case.grid, grid) for each in case.structures}
        share = math.prod(case.spacing_mm) / VOXEL_MM**3
        counts = {each.name: int(np.count_nonzero(each.mask)) * share for each in case.structures}
        body, target = np.zeros((2, *grid.shape), bool)
        for each in case.structures:
            body.ravel()[voxels[each.name]] = True
        for each in case.targets:
            target.ravel()[voxels[each.name]] = True
        return cls(Medium(grid, density, body), voxels, counts, target)

    @property
    def grid(self) -> Grid:
        return self.medium.grid

    @cached_property
    def _around(self) -> Box:
        return bounding_box(self.target, _NEAR_VOXELS)

    def _grown(self, voxels: int) -> np.ndarray:
        return maximum_filter(self.target[self._around], 2 * voxels + 1, mode="constant")

    def aims_mm(self) -> np.ndarray:
        """The surface that the beamlets must cover: the targets, with a margin for the penumbra."""
        grown = self._grown(2)
        return self.grid.crop(self._around).points_mm(grown & ~minimum_filter(grown, 3, mode="constant"))

    def points(self, budget: int, edges: list[str]) -> Points:
        """About so many points. They are densest at the edges of the named targets."""
        shares = np.full(self.grid.shape, _FAR, np.float32)
        near = shares[self._around]
        near[self._grown(_NEAR_VOXELS)] = _NEAR
        near[self._grown(1)] = _INSIDE
        for name in edges:
            mask = np.zeros(self.grid.shape, bool)
            mask.ravel()[self.voxels[name]] = True
            inside = mask[self._around]
            near[inside & ~minimum_filter(inside, 3, mode="constant")] = _EDGE
        shares *= self.medium.body
        shares *= budget / shares.sum()
        flat = shares.ravel()
        for voxels in self.voxels.values():
            if (expected := flat[voxels].sum()) < _FEWEST_POINTS:
                flat[voxels] *= _FEWEST_POINTS / max(expected, 1e-6)
        z, y, x = np.ix_(
            *(np.float32(np.arange(n) * a % 1) for n, a in zip(shares.shape, _EVEN_STEPS, strict=True))
        )
        threshold = z + y + x
        chosen = np.flatnonzero(threshold - np.floor(threshold) < shares)
        return Points(chosen, 1 / flat[chosen].clip(max=1))

    def positions_mm(self, points: Points) -> np.ndarray:
        return (
            np.column_stack(np.unravel_index(points.voxels, self.grid.shape)) * VOXEL_MM + self.grid.origin_mm
        )


def _ends_mm(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """(start or end, z y x) of the box around a mask."""
    corners = np.array([(part.start, part.stop) for part in bounding_box(mask)]).T - 0.5
    return corners * grid.spacing_mm + grid.origin_mm


def _grid(case: PlanningCase, tilt_deg: float) -> Grid:
    low_mm, high_mm = _ends_mm(case.patient_mask, case.grid)
    first_mm, last_mm = _ends_mm(case.target_mask, case.grid)[:, 0]
    across_mm = (high_mm - low_mm)[1:].max()
    diverged_mm = 0.1 * (last_mm - first_mm)
    reach_mm = BEYOND_TARGETS_MM + diverged_mm + across_mm * math.tan(math.radians(min(tilt_deg, 45)))
    slab = case.patient_mask[
        box_around(np.array([[first_mm - reach_mm] * 3, [last_mm + reach_mm] * 3]), case.grid)[0]
    ]
    ends_mm = _ends_mm(slab, case.grid)
    ends_mm[:, 0] = max(low_mm[0], first_mm - reach_mm), min(high_mm[0], last_mm + reach_mm)
    # Voxels start where the CT's do, so that a CT of the same size is not blurred.
    anchor_mm = np.array(case.origin_mm) + (VOXEL_MM - np.array(case.spacing_mm)) / 2
    first, last = np.floor((ends_mm[0] - anchor_mm) / VOXEL_MM), np.ceil((ends_mm[1] - anchor_mm) / VOXEL_MM)
    shape = tuple((last - first + 1).astype(int).tolist())
    if math.prod(shape) > MAX_VOXELS:
        raise InputError("the part of the patient that the beams reach is too large to plan")
    return Grid(shape, vector([VOXEL_MM] * 3), vector(anchor_mm + first * VOXEL_MM))


def _voxels(mask: np.ndarray, own: Grid, grid: Grid) -> np.ndarray:
    """The voxels that a mask mostly fills. A lens or a nerve may fill none, and keeps its fullest."""
    if not mask.any():
        return np.zeros(0, int)
    box, used = box_around(_ends_mm(mask, own), grid), bounding_box(mask)
    shares = averaged(mask[used], own.crop(used), grid.crop(box))
    filled = np.zeros(grid.shape, bool)
    filled[box] = shares > 0.499 * shares.max(initial=0)
    return np.flatnonzero(filled)
