"""The transport of scattered photons on coarse voxels, along 216 directions: 36 toward each face of a cube.

Photons travel so far that the 26 directions which serve for electrons would show as streaks. No direction runs
along an axis, because its flux would never spread, and a small field along that axis would get too much at depth.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
from numba import njit

from ml_engine.beams.model import SOURCE_AXIS_MM
from ml_engine.dose.medium import Medium
from ml_engine.dose.spectrum import SCATTER_RATES, shares
from ml_engine.dose.transport import levels, look_up, mix, passing, step
from ml_engine.dose.views import Aim

_LEAN = 0.1  # radians, typical of a ray in a wide field
_EDGES = np.tan(np.radians(np.linspace(-45, 45, 7)))
_MIDDLES = np.tan(np.radians(np.linspace(-37.5, 37.5, 6)))
_SLOPES = np.array(
    [(row, column) for row in _MIDDLES for column in _MIDDLES]
)  # voxels sideways for each plane
_PATHS, _KINDS = np.unique(np.sqrt(1 + (_SLOPES**2).sum(axis=1)).round(9), return_inverse=True)
_CORNERS = np.arctan(np.outer(_EDGES, _EDGES) / np.sqrt(1 + np.add.outer(_EDGES**2, _EDGES**2)))
_WEIGHTS = np.tile(np.diff(np.diff(_CORNERS), axis=0).ravel() / (4 * np.pi), 6)  # each one's solid angle
_FACES = [(axis, sign) for axis in range(3) for sign in (1, -1)]
_DIRECTIONS = np.concatenate([np.insert(_SLOPES, axis, sign, axis=1) for axis, sign in _FACES])
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)


def scatter_dose(
    medium: Medium, sectors: Sequence[tuple[np.ndarray, Aim, np.ndarray]], pool: Executor
) -> np.ndarray:
    """Each sector is given as its kernel's moments, its aim and the energy that it scatters in each voxel."""
    sources = [source for sector in sectors for source in _diverging(medium, *sector)]
    mixes = np.stack([share for share, _ in sources], axis=-1)
    mixes = mixes.astype(np.float32).reshape(3, 2, len(_SLOPES), len(SCATTER_RATES), len(sources))
    table = passing(medium.voxel_mm * _PATHS, SCATTER_RATES)

    def face(n: int) -> np.ndarray:
        axis, sign = _FACES[n]
        density = medium.planes(axis)
        planes, rows, columns = density.shape
        volumes = np.zeros((planes, len(sources), rows, columns + 1), np.float32)
        for k, (_, released) in enumerate(sources):
            volumes[:, k, :, :-1] = np.moveaxis(released, axis, 0)
        volumes = volumes.reshape(planes, len(sources), -1)
        dose = _sweep(
            volumes, levels(density, 1), columns + 1, table, mixes[axis, n % 2], _SLOPES, _KINDS, sign
        )
        return np.moveaxis(dose.reshape(planes, rows, -1)[..., :-1], 0, axis)

    return np.sum(list(pool.map(face, range(len(_FACES)))), axis=0)


def _diverging(
    medium: Medium, moments: np.ndarray, aim: Aim, released: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A sector as three pairs of shares and energy: along its axis, and the change as its rays lean each way."""
    axes = aim.axes
    source_mm = aim.isocentre_mm - axes[2] * SOURCE_AXIS_MM
    z, y, x = np.ix_(*((medium.grid.axis_mm(n) - source_mm[n]).astype(np.float32) for n in range(3)))
    *sideways_mm, ahead_mm = (z * way[0] + y * way[1] + x * way[2] for way in axes.astype(np.float32))
    yield shares(moments, axes[2], _DIRECTIONS, _WEIGHTS), released
    for way, aside_mm in zip(axes[:2], sideways_mm, strict=True):
        leaning = (axes[2] * np.cos(_LEAN) + sign * way * np.sin(_LEAN) for sign in (1, -1))
        change = np.subtract(*(shares(moments, each, _DIRECTIONS, _WEIGHTS) for each in leaning))
        yield change / (2 * np.tan(_LEAN)), released * aside_mm / ahead_mm.clip(1)


@njit(cache=True, nogil=True, fastmath=True)
def _sweep(
    volumes: np.ndarray,
    level: np.ndarray,
    width: int,
    table: np.ndarray,
    share: np.ndarray,
    slopes: np.ndarray,
    kinds: np.ndarray,
    sign: int,
) -> np.ndarray:
    planes, size = level.shape
    rates, pad = share.shape[1], width + 1
    dose = np.zeros(level.shape, np.float32)
    leaving, mean = np.empty((table.shape[1], size), np.float32), np.empty((table.shape[1], size), np.float32)
    source, entering = np.empty(size, np.float32), np.empty(size, np.float32)
    fluxes = np.zeros((len(slopes), rates, size + 2 * pad), np.float32)
    for count in range(planes):
        z = count if sign > 0 else planes - 1 - count
        look_up(table, level[z], leaving, mean)
        for d in range(len(slopes)):
            # The flux comes from between four voxels of the last plane.
            up, left = np.float32(abs(slopes[d, 0])), np.float32(abs(slopes[d, 1]))
            row, column = int(np.sign(slopes[d, 0])) * width, int(np.sign(slopes[d, 1]))
            for rate in range(rates):
                flux = fluxes[d, rate]
                a, b, c, e = flux[pad:], flux[pad - column :], flux[pad - row :], flux[pad - row - column :]
                for i in range(size):
                    near, far = a[i] + (b[i] - a[i]) * left, c[i] + (e[i] - c[i]) * left
                    entering[i] = near + (far - near) * up
                mix(share[d, rate], volumes[z], 0, source)
                n = kinds[d] * rates + rate
                step(entering, source, leaving[n], mean[n], a, dose[z])
    return dose
