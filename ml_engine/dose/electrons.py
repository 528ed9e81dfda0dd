"""Electron transport from voxel to voxel, along the 26 directions that join neighbours."""

import threading
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np
from numba import njit

from ml_engine.dose.lattice import DIRECTIONS, HALF, RATES, WEIGHTS
from ml_engine.dose.spectrum import shares
from ml_engine.dose.transport import levels, look_up, mix, passing, step

_NEGLIGIBLE = 1e-3  # of the largest singular value
_TINY = np.float32(1e-30)


class Electrons:
    """The electrons that a plan's sectors set moving.

    Each sector sends its energy in its own mix of directions. All mixes are sums of a few, so only that many volumes
    are kept, however many sectors there are.
    """

    def __init__(self, shape: Sequence[int], sectors: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Each sector is given as its kernel's moments and its direction of travel."""
        mixes = np.array([shares(*sector, DIRECTIONS, WEIGHTS).ravel() for sector in sectors])
        of_sector, size, of_volume = np.linalg.svd(mixes, full_matrices=False)
        count = int((size > _NEGLIGIBLE * size[0]).sum())
        self._of_sector = np.ascontiguousarray((of_sector * size)[:, :count], np.float32)
        self._shares = np.ascontiguousarray(of_volume[:count].T, np.float32).reshape(2, len(HALF), -1, count)
        self._volumes = np.zeros((shape[0], count, shape[1], shape[2] + 1), np.float32)
        self._lit = np.zeros(shape[:2], bool)
        self._lock = threading.Lock()

    def add(self, sector: int, kerma: np.ndarray) -> None:
        """Take a sector's kerma, and leave that array empty for the next."""
        with self._lock:
            _take(kerma, self._of_sector[sector], self._volumes, self._lit)

    def add_dose(
        self, density: np.ndarray, voxel_mm: float, dose: np.ndarray, pool: Executor, beside: int
    ) -> None:
        """Transport them, as far as so many voxels beside the beams."""
        if not self._lit.any():
            return
        planes, rows = (
            slice(max(used[0] - beside, 0), min(used[-1] + beside + 1, size))
            for size, used in zip(
                density.shape, (np.flatnonzero(self._lit.any(axis=n)) for n in (1, 0)), strict=False
            )
        )
        width = self._volumes.shape[-1]
        level = levels(density[planes, rows], border=1)
        volumes = self._volumes[planes].reshape(len(level), self._volumes.shape[1], -1)
        table = passing(voxel_mm * np.sqrt([1, 2, 3]), RATES)

        def half(n: int) -> np.ndarray:
            return _sweep(volumes, rows.start * width, level, width, table, self._shares[n], HALF, 1 - 2 * n)

        for each in pool.map(half, range(2)):
            dose[planes, rows] += each.reshape(len(level), -1, width)[..., :-1]


@njit(cache=True, nogil=True, fastmath=True)
def _take(kerma: np.ndarray, weights: np.ndarray, volumes: np.ndarray, lit: np.ndarray) -> None:
    row = np.empty(kerma.shape[2], np.float32)
    for z in range(kerma.shape[0]):
        for y in range(kerma.shape[1]):
            size = np.float32(0)
            for x in range(len(row)):
                row[x] = kerma[z, y, x]
                size += abs(row[x])
            if not size:
                continue
            lit[z, y] = True
            kerma[z, y] = 0
            for k in range(len(weights)):
                target, weight = volumes[z, k, y], weights[k]
                for x in range(len(row)):
                    target[x] += weight * row[x]


@njit(cache=True, nogil=True, fastmath=True)
def _sweep(
    volumes: np.ndarray,
    start: int,
    level: np.ndarray,
    width: int,
    table: np.ndarray,
    share: np.ndarray,
    steps: np.ndarray,
    sign: int,
) -> np.ndarray:
    """The dose of the steps times ``sign``, which all lead to the same or the next plane."""
    planes, size = level.shape
    rates, pad = share.shape[1], width + 1
    dose = np.zeros(level.shape, np.float32)
    leaving, mean = np.empty((table.shape[1], size), np.float32), np.empty((table.shape[1], size), np.float32)
    source = np.empty(size, np.float32)
    fluxes = np.zeros((2, len(steps), rates, size + 2 * pad), np.float32)  # this plane's and the last one's
    for count in range(planes):
        z = count if sign > 0 else planes - 1 - count
        look_up(table, level[z], leaving, mean)
        here = dose[z]
        for d in range(len(steps)):
            dz, dy, dx = steps[d, 0], steps[d, 1] * sign, steps[d, 2] * sign
            back = pad - dy * width - dx
            for rate in range(rates):
                n = (dz + abs(dy) + abs(dx) - 1) * rates + rate
                mix(share[d, rate], volumes[z], start, source)
                # A flux that fades for ever would reach numbers so small that arithmetic on them is slow.
                source += _TINY
                flux = fluxes[count % 2 * dz, d, rate]
                if dz:
                    last = fluxes[1 - count % 2, d, rate]
                    step(last[back : back + size], source, leaving[n], mean[n], flux[pad:], here)
                elif dy:
                    for row in range(size // width):
                        i = row * width if dy > 0 else size - (row + 1) * width
                        j = i + width
                        step(
                            flux[back + i :],
                            source[i:j],
                            leaving[n, i:j],
                            mean[n, i:j],
                            flux[pad + i :],
                            here[i:j],
                        )
                else:
                    _along_rows(source, leaving[n], mean[n], here, dx)
    return dose


@njit(cache=True, nogil=True, fastmath=True)
def _along_rows(
    source: np.ndarray, leaving: np.ndarray, mean: np.ndarray, dose: np.ndarray, sign: int
) -> None:
    flux = np.float32(0)
    for count in range(len(source)):
        i = np.uint64(count if sign > 0 else len(source) - 1 - count)
        dose[i] += source[i] + (flux - source[i]) * mean[i]
        flux = flux * leaving[i] + source[i] * (np.float32(1) - leaving[i])
