"""What the beams pass through."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ml_engine.patient.grid import Grid, vector

VOXEL_MM = 2.5


@dataclass(frozen=True, eq=False)
class Medium:
    """A patient or phantom in cubic voxels, with the couch and any bolus."""

    grid: Grid
    density: np.ndarray  # float32 electron density, relative to water; air is 0
    body: np.ndarray  # bool

    def __post_init__(self) -> None:
        if np.ptp(self.grid.spacing_mm) > 1e-6 or self.density.shape != tuple(self.grid.shape):
            raise ValueError("a medium needs cubic voxels, and one density for each")
        # The compiled loops index their tables by density, and do not check.
        if min(self.grid.shape) < 2 or not (self.density.min() > -0.01 and self.density.max() < 100):
            raise ValueError("a medium needs at least two voxels each way, and densities from 0 to 100")

    @property
    def voxel_mm(self) -> float:
        return self.grid.spacing_mm[0]

    def coarser(self, times: int) -> "Medium":
        """The same matter in voxels so many times as wide, about the same centre."""
        shape = np.array(self.grid.shape)
        extra = -shape % times
        density = np.pad(self.density, [(n // 2, n - n // 2) for n in extra])
        for axis in range(3):
            first, *others = (density[(slice(None),) * axis + (slice(k, None, times),)] for k in range(times))
            density = sum(others, first)
        density = np.asarray(density / times**3, np.float32)
        origin_mm = self.grid.origin_mm + ((times - 1) / 2 - extra // 2) * self.voxel_mm
        grid = Grid(density.shape, vector([self.voxel_mm * times] * 3), vector(origin_mm))
        return Medium(grid, density, density > 0)

    @cached_property
    def _laid(self) -> dict[int, np.ndarray]:
        return {}

    def planes(self, axis: int) -> np.ndarray:
        """The densities with that axis first, so that a beam along it reads memory in order."""
        if axis not in self._laid:
            self._laid[axis] = np.ascontiguousarray(np.moveaxis(self.density, axis, 0), np.float32)
        return self._laid[axis]


def water_tank(half_x_mm: float, half_z_mm: float, depth_mm: float, voxel_mm: float = VOXEL_MM) -> Medium:
    """A block of water whose surface is at y = 0, with a row of voxel centres down x = z = 0."""
    half_z, half_x = math.ceil(half_z_mm / voxel_mm), math.ceil(half_x_mm / voxel_mm)
    layers = 12 * math.ceil(depth_mm / voxel_mm / 12)  # so that coarser voxels also start at the surface
    shape = 2 * half_z + 1, layers, 2 * half_x + 1
    grid = Grid(shape, vector([voxel_mm] * 3), (-half_z * voxel_mm, voxel_mm / 2, -half_x * voxel_mm))
    return Medium(grid, np.ones(shape, np.float32), np.ones(shape, bool))
