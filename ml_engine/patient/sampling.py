"""The dose at many points inside a structure, counted into a histogram."""

import numpy as np
from numba import njit

# Steps of the R3 sequence, whose points fill a cube evenly and never line up with a dose gradient.
_STEPS = (0.8191725133961645, 0.6710436067037893, 0.5497004779019703)
_ROUNDING = 0.02  # of a voxel


@njit(cache=True, inline="always")
def _cell(index: float, size: int) -> tuple[int, int, float]:
    """The voxels on either side and the share of the second, which is NaN past the outer voxel's face."""
    if not -0.5 - _ROUNDING <= index <= size - 0.5 + _ROUNDING:
        return 0, 0, np.nan
    index = min(max(index, 0.0), size - 1.0)
    return int(index), min(int(index) + 1, size - 1), index - int(index)


@njit(cache=True, inline="always")
def _dose_at(gy: np.ndarray, z: float, y: float, x: float) -> float:
    i0, i1, a = _cell(z, gy.shape[0])
    j0, j1, b = _cell(y, gy.shape[1])
    k0, k1, c = _cell(x, gy.shape[2])
    near = (gy[i0, j0, k0] * (1 - c) + gy[i0, j0, k1] * c) * (1 - b)
    near += (gy[i0, j1, k0] * (1 - c) + gy[i0, j1, k1] * c) * b
    far = (gy[i1, j0, k0] * (1 - c) + gy[i1, j0, k1] * c) * (1 - b)
    far += (gy[i1, j1, k0] * (1 - c) + gy[i1, j1, k1] * c) * b
    return near * (1 - a) + far * a


@njit(cache=True, nogil=True)
def sample(gy: np.ndarray, boxes: np.ndarray, counts: np.ndarray, bin_gy: float, bins: int) -> np.ndarray:
    """The volume in voxels whose dose is nearest to each multiple of ``bin_gy``. Unknown dose is left out.

    ``boxes`` is (box, start or end, z y x) in the dose's indices, and each gets its count of points.
    """
    volumes = np.zeros(bins)
    u = v = w = 0.5
    for n in range(len(boxes)):
        z, y, x = boxes[n, 0]
        dz, dy, dx = boxes[n, 1, 0] - z, boxes[n, 1, 1] - y, (boxes[n, 1, 2] - x) / counts[n]
        for step in range(counts[n]):
            u, v, w = u + _STEPS[0], v + _STEPS[1], w + _STEPS[2]
            u, v, w = u - int(u), v - int(v), w - int(w)
            dose_gy = _dose_at(gy, z + u * dz, y + v * dy, x + (step + w) * dx)
            if not np.isnan(dose_gy):
                volumes[min(max(int(dose_gy / bin_gy + 0.5), 0), bins - 1)] += dz * dy * dx
    return volumes
