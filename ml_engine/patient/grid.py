"""Regular voxel grids, and moving volumes between them. Everything is ordered (z, y, x)."""

import math
from dataclasses import dataclass

import numpy as np

Vector = tuple[float, float, float]
Box = tuple[slice, ...]
SAME_MM = 0.06  # positions are often written to a tenth of a millimetre


def vector(values: "np.typing.ArrayLike") -> Vector:
    z, y, x = (float(value) for value in np.ravel(values))
    return z, y, x


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    spacing_mm: Vector
    origin_mm: Vector  # the centre of the first voxel

    def axis_mm(self, axis: int) -> np.ndarray:
        return self.origin_mm[axis] + self.spacing_mm[axis] * np.arange(self.shape[axis])

    def points_mm(self, mask: np.ndarray) -> np.ndarray:
        """The centres of a mask's voxels, one row each."""
        return np.argwhere(mask) * self.spacing_mm + self.origin_mm

    def index_of(self, other: "Grid", axis: int) -> np.ndarray:
        """Where the other grid's voxel centres lie along one axis, as fractional indices of this one."""
        return np.round((other.axis_mm(axis) - self.origin_mm[axis]) / self.spacing_mm[axis], 6)

    def covering(self, other: "Grid") -> Box:
        """The box of this grid's voxels that reaches past the other grid's on every side, where it can."""
        indices = [self.index_of(other, axis) for axis in range(3)]
        return tuple(
            slice(max(math.floor(index[0]), 0), min(math.ceil(index[-1]) + 1, size))
            for index, size in zip(indices, self.shape, strict=True)
        )

    def crop(self, box: Box) -> "Grid":
        starts = np.array([part.start for part in box])
        shape = tuple(part.stop - part.start for part in box)
        return Grid(shape, self.spacing_mm, vector(self.origin_mm + starts * self.spacing_mm))


def bounding_box(mask: np.ndarray, margin: "np.typing.ArrayLike" = 0) -> Box:
    """The smallest box around a mask that is not empty, grown by a margin in voxels."""
    plane = np.asarray(mask.any(axis=0))
    used = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
    return tuple(
        slice(max(int(at[0] - extra), 0), min(int(at[-1] + extra) + 1, size))
        for at, extra, size in zip(used, np.broadcast_to(margin, 3), mask.shape, strict=True)
    )


def nearest(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Resample a volume, giving each target voxel the nearest source voxel's value."""
    for axis in range(3):
        index = np.floor(source.index_of(target, axis) + 0.5).astype(int)
        values = values.take(index, axis, mode="clip")
    return values


def linear(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Trilinear interpolation over the last three axes. Past the source's edge, the edge's value holds."""
    values = values.astype(np.float32, copy=False)
    for axis in range(3):
        index = source.index_of(target, axis).clip(0, source.shape[axis] - 1)
        below = index.astype(int)
        share = (index - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result = values.take(below, axis - 3)
        if share.any():
            result += (values.take(below + 1, axis - 3, mode="clip") - result) * share
        values = result
    return values


def cubic(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Catmull-Rom interpolation, which keeps an edge that straight lines would blur. The edge's value holds."""
    values = values.astype(np.float32, copy=False)
    for axis in range(3):
        size = source.shape[axis]
        apart = abs(source.index_of(target, axis).clip(0, size - 1) - np.arange(-1, size + 1)[:, None])
        near, far = (1.5 * apart - 2.5) * apart**2 + 1, -0.5 * (apart - 1) * (apart - 2) ** 2
        shares = np.select([apart < 1, apart < 2], [near, far])
        shares[1] += shares[0]
        shares[-2] += shares[-1]
        values = np.tensordot(values, shares[1:-1].astype(np.float32), (0, 0))  # puts that axis last
    return values


def overlaps(ends_mm: np.ndarray, grid: Grid, axis: int) -> np.ndarray:
    """(voxels, stretches): the share of each voxel's length along an axis that each (start, end) covers."""
    centres_mm, step_mm = grid.axis_mm(axis)[:, None], grid.spacing_mm[axis]
    starts_mm = np.maximum(centres_mm - step_mm / 2, ends_mm[:, 0])
    shares = (np.minimum(centres_mm + step_mm / 2, ends_mm[:, 1]) - starts_mm) / step_mm
    return np.where(shares > 1e-4, shares, 0).astype(np.float32)


def averaged(values: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Resample a volume so that its integral is kept. Past the source's edge there is nothing."""
    values = values.astype(np.float32, copy=False)
    for axis in range(3):
        ends_mm = source.axis_mm(axis)[:, None] + np.array([-0.5, 0.5]) * source.spacing_mm[axis]
        values = np.tensordot(values, overlaps(ends_mm, target, axis), (0, 1))  # puts that axis last
    return values
