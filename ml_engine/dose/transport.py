"""The step that carries energy through one voxel, which electrons and scattered photons share.

Along a direction the flux φ follows dφ/ds = rate × density × (source − φ). Source and flux are both in units of
dose, so a voxel's dose is the sum over directions of its mean flux, and no energy is lost on the way.
"""

import numpy as np
from numba import njit

_LEVELS_PER_DENSITY, _DENSEST = 200, 20
EDGE = _LEVELS_PER_DENSITY * _DENSEST + 1  # the level of a border that absorbs everything


def levels(density: np.ndarray, border: int) -> np.ndarray:
    """Densities as rows of ``passing``, with each plane flattened after border columns were added to its rows.

    A step to a neighbour is then one offset for the whole plane, and cannot wrap from one side to the other.
    """
    planes, rows, columns = density.shape
    result = np.full((planes, rows, columns + border), EDGE, np.uint16)
    result[..., :columns] = (density * _LEVELS_PER_DENSITY + 0.5).clip(0, EDGE - 1)
    return result.reshape(planes, -1)


def passing(paths_mm: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """(level, path × rate, 2): the share of entering flux that leaves a voxel, and its mean inside the voxel."""
    density = np.arange(EDGE + 1) / _LEVELS_PER_DENSITY
    thickness = np.maximum(density[:, None] * np.outer(paths_mm, rates).ravel(), 1e-12)
    table = np.stack([np.exp(-thickness), -np.expm1(-thickness) / thickness], axis=-1)
    table[EDGE] = 0
    return table.astype(np.float32)


@njit(cache=True, nogil=True)
def look_up(table: np.ndarray, level: np.ndarray, leaving: np.ndarray, mean: np.ndarray) -> None:
    for start in range(
        0, len(level), 256
    ):  # in blocks, so that all of the rows being filled stay in the cache
        block = level[start : start + 256]
        for n in range(table.shape[1]):
            to_leaving, to_mean = leaving[n, start : start + 256], mean[n, start : start + 256]
            for i in range(len(block)):
                to_leaving[i], to_mean[i] = table[block[i], n, 0], table[block[i], n, 1]


@njit(cache=True, nogil=True, fastmath=True)
def mix(shares: np.ndarray, volumes: np.ndarray, start: int, source: np.ndarray) -> None:
    """One direction's source: the sum of the volumes' rows, from ``start`` on, each by its share."""
    count, stop = len(shares), start + len(source)
    source[:] = 0
    for k in range(0, count - 3, 4):  # four at a time spares most of the stores
        a, b = volumes[k, start:stop], volumes[k + 1, start:stop]
        c, d = volumes[k + 2, start:stop], volumes[k + 3, start:stop]
        sa, sb, sc, sd = shares[k], shares[k + 1], shares[k + 2], shares[k + 3]
        for i in range(len(source)):
            source[i] += sa * a[i] + sb * b[i] + sc * c[i] + sd * d[i]
    for k in range(count - count % 4, count):
        a, sa = volumes[k, start:stop], shares[k]
        for i in range(len(source)):
            source[i] += sa * a[i]


@njit(cache=True, nogil=True, fastmath=True)
def step(
    entering: np.ndarray,
    source: np.ndarray,
    leaving: np.ndarray,
    mean: np.ndarray,
    flux: np.ndarray,
    dose: np.ndarray,
) -> None:
    for i in range(len(source)):
        excess = entering[i] - source[i]
        flux[i] = source[i] + excess * leaving[i]
        dose[i] += source[i] + excess * mean[i]
