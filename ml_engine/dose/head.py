"""The fluence that leaves the linac's head, in MU on the isocentre plane. The radial profile comes later."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numba import njit
from scipy.special import erf, ive

from ml_engine.beams.model import Head
from ml_engine.delivery.maps import Fluence, FluenceGrid, fluence
from ml_engine.delivery.model import Delivery
from ml_engine.dose.views import Part, Sector

WIDE_SIGMA_MM = 75.0
_SMOOTH = FluenceGrid.centred(600.0, 5.0)
_NEGLIGIBLE = 1e-6  # of the MU in a view: what rounding leaves where two fluences cancel


@dataclass(frozen=True, eq=False)
class SmoothFluence:
    """A sector's fluence in coarse pixels."""

    indirect: Fluence  # through the leaves, and scattered in the head
    total: Fluence
    electrons: Fluence  # to which the contaminant electrons are proportional


def direct(sector: Sector, parts: list[Part], pixel_mm: float) -> Fluence | None:
    """What passes through the opening in one view, blurred by the focal spot. None if nothing does."""
    jaws = [_jaws_for(each) if isinstance(each, Fluence) else each for _, each in parts]
    grid = FluenceGrid.around(*jaws, pixel_mm=pixel_mm, margin_mm=0)
    values = _through_opening(sector, parts, grid)
    total_mu = sum(abs(part.weight) * each.total_mu for part, each in zip(parts, jaws, strict=True))
    lit = np.abs(values) > _NEGLIGIBLE * total_mu
    rows, columns = np.flatnonzero(lit.any(axis=1)), np.flatnonzero(lit.any(axis=0))
    if not len(rows):
        return None
    across, along = (_gaussian(sigma_mm / pixel_mm) for sigma_mm in sector.beam.head.source_sigma_mm)
    values = _spread(values[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], along, across)
    left_mm = grid.left_mm + (columns[0] - len(across) // 2) * pixel_mm
    bottom_mm = grid.bottom_mm + (rows[0] - len(along) // 2) * pixel_mm
    grid = FluenceGrid(left_mm, bottom_mm, pixel_mm, *values.shape)
    return Fluence(values * _wedge(sector, grid) if sector.wedge else values, grid)


def smooth(sector: Sector) -> SmoothFluence:
    beam = sector.beam
    opening = _through_opening(sector, sector.parts, _SMOOTH)
    leaked = np.zeros_like(opening)
    passed = beam.leaves.transmission
    for weight, delivery in sector.parts:
        if isinstance(delivery, Fluence):
            leaked += weight * passed * fluence(_jaws_for(delivery), grid=_SMOOTH).values
            continue
        # A point behind n layers gets passed ** n. Multiplied out, that is a sum over the layers left open.
        if count := len(delivery.layers):
            leaked += weight * passed**count * fluence(replace(delivery, layers=()), grid=_SMOOTH).values
        for layer in delivery.layers * (count > 1):
            one_layer = fluence(replace(delivery, layers=(layer,)), grid=_SMOOTH).values
            leaked += weight * passed * (1 - passed) * one_layer
    wide_share = beam.head.wide_share
    if sector.wedge:
        thinned = _wedge(sector, _SMOOTH)
        opening, leaked = opening * thinned, leaked * thinned
        wide_share += sector.wedge.model.scatter_share
    sigmas_mm = beam.head.narrow_sigma_mm, WIDE_SIGMA_MM, beam.head.contamination_sigma_mm
    narrow, wide, electrons = (_blurred(opening + leaked, sigma_mm) for sigma_mm in sigmas_mm)
    indirect = leaked + beam.head.narrow_share * narrow + wide_share * wide
    return SmoothFluence(*(Fluence(values, _SMOOTH) for values in (indirect, opening + indirect, electrons)))


def output_in_air(head: Head, sides_mm: np.ndarray) -> np.ndarray:
    """The fluence for each MU on the axis of square fields."""
    narrow, wide = (erf(sides_mm / sigma / 8**0.5) ** 2 for sigma in (head.narrow_sigma_mm, WIDE_SIGMA_MM))
    return (1 + head.narrow_share * narrow + head.wide_share * wide) * head.monitor_factor(sides_mm)


def _through_opening(sector: Sector, parts: list[Part], grid: FluenceGrid) -> np.ndarray:
    """The fluence of the opening, less what would pass there if the leaves were shut."""
    values = np.zeros((grid.rows, grid.columns))
    for weight, delivery in parts:
        if isinstance(delivery, Fluence):
            values += weight * delivery.on(grid)
        else:
            share = (1 - sector.beam.leaves.transmission) ** len(delivery.layers)
            values += weight * share * fluence(delivery, grid=grid).values
    return values.astype(np.float32)


def _jaws_for(wanted: Fluence) -> Delivery:
    """Jaws around a map, for as many MU as leaves would need to sweep across it."""
    grid = wanted.grid
    mu = np.diff(wanted.values, axis=1, prepend=0).clip(0).sum(axis=1).max()
    right_mm, top_mm = grid.left_mm + grid.columns * grid.pixel_mm, grid.bottom_mm + grid.rows * grid.pixel_mm
    jaws_mm = np.tile([grid.left_mm, right_mm, grid.bottom_mm, top_mm], (2, 1))
    return Delivery(np.array([0.0, mu]), (), jaws_mm, np.zeros(2), np.zeros(2))


def _wedge(sector: Sector, grid: FluenceGrid) -> np.ndarray:
    assert sector.wedge
    model, angle = sector.wedge.model, np.radians(sector.wedge.orientation_deg)
    toward_thin_edge_mm = grid.y_mm[:, None] * np.cos(angle) - grid.x_mm * np.sin(angle)
    return np.exp(np.interp(toward_thin_edge_mm, model.positions_mm, np.log(model.transmission))).astype(
        np.float32
    )


def _blurred(values: np.ndarray, sigma_mm: float) -> np.ndarray:
    taps = _gaussian(sigma_mm / _SMOOTH.pixel_mm)
    half = len(taps) // 2
    return _spread(values, taps, taps)[half:-half, half:-half]


@lru_cache(maxsize=64)
def _gaussian(sigma: float) -> np.ndarray:
    """The discrete Gaussian, whose width is right even when it is under a pixel."""
    half = int(3.5 * sigma) + 2
    taps = ive(np.arange(-half, half + 1), sigma**2)
    return (taps / taps.sum()).astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _spread(values: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Convolve along both axes. The result grows to hold all that is spread."""
    rows, columns = values.shape
    width = columns + len(across) - 1
    out = np.zeros((rows + len(down) - 1, width), np.float32)
    row, spread = np.empty(columns, np.float32), np.empty(width, np.float32)
    for i in range(rows):
        row[:] = values[i]
        if not row.any():
            continue
        spread[:] = 0
        for k in range(len(across)):
            target = spread[k : k + columns]
            for j in range(columns):
                target[j] += across[k] * row[j]
        for k in range(len(down)):
            target = out[i + k]
            for j in range(width):
                target[j] += down[k] * spread[j]
    return out
