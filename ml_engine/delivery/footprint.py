"""Finds the few beams that an unnamed field could be, without weighing the others.

A beam's footprint is the set of cells, on a coarse grid of ``matching``'s measures, that lie near its path. A field
that fits or nearly fits the beam has all its points but one in those cells. A database can index that test.
"""

import math
from itertools import product

import numpy as np

from ml_engine.delivery.matching import (
    NEAR_MM,
    OTHER_MU_MM,
    BeamSignature,
    FieldSignature,
    mu_slack,
    unpack,
)

_APERTURE = [*range(8), 10, 11]  # of the measures; the X jaws are left out, since an Agility has none
_WITH_COLLIMATOR = [*_APERTURE, 13, 15]
_GANTRY = [12, 14]
_CELL_MM, _CELLS = 6.0, 32  # along each measure; the outermost cells go on for ever
_SECTOR_MM, _SECTORS = 30.0, 5  # along the gantry's sine and cosine
_ANY_SECTOR = _SECTORS**2
_ROUNDING = 0.01


def footprint(beam: BeamSignature) -> list[int]:
    """Its cells. They are stored, so a change to the grid needs a migration that deletes the stored ones."""
    path = unpack(beam.path)
    ahead = np.vstack([path[1:], path[-1:]])
    low, high = np.minimum(path, ahead), np.maximum(path, ahead)  # of each step along the path
    # A measure that the plan does not state fits any value.
    is_unknown = np.isnan(path).any(axis=0)
    low[:, is_unknown], high[:, is_unknown] = -np.inf, np.inf

    cells = _cells_between(_ANY_SECTOR, _APERTURE, low - NEAR_MM, high + NEAR_MM)
    low, high = low - OTHER_MU_MM, high + OTHER_MU_MM
    first, last = (
        _step(ends[:, _GANTRY], _SECTOR_MM, _SECTORS) for ends in (low - _ROUNDING, high + _ROUNDING)
    )
    for sine, cosine in product(range(_SECTORS), repeat=2):
        if (inside := ((first <= (sine, cosine)) & ((sine, cosine) <= last)).all(axis=1)).any():
            cells += _cells_between(sine * _SECTORS + cosine, _WITH_COLLIMATOR, low[inside], high[inside])
    for mu in (beam.mu, *beam.other_mu):
        slack = mu_slack(mu) + _ROUNDING
        cells += range(_mu_cell(mu + slack), _mu_cell(max(mu - slack, 0)) + 1)
    return sorted(set(cells))


def probes(field: FieldSignature) -> list[list[int]]:
    """Sets of cells. ``match`` offers a field that names nobody only beams whose footprint holds one of them."""
    points = unpack(field.path)
    is_known, found = ~np.isnan(points).any(axis=0), []
    # One stray point is let off, so at least one half of the points has none.
    for half in (points[::2], points[1::2])[: len(points)]:
        sine, cosine = _step(half[:, _GANTRY], _SECTOR_MM, _SECTORS).T
        found.append(
            _cells_at(sine * _SECTORS + cosine, [one for one in _WITH_COLLIMATOR if is_known[one]], half)
        )
        if field.mu:  # with the same MU, a beam may lie further off, or at other angles
            anywhere = np.full(len(half), _ANY_SECTOR)
            found.append(
                [_mu_cell(field.mu), *_cells_at(anywhere, [one for one in _APERTURE if is_known[one]], half)]
            )
    return found


def _step(values_mm: np.ndarray, width_mm: float, count: int) -> np.ndarray:
    return np.floor(values_mm / width_mm + count / 2).clip(0, count - 1).astype(int)


def _cell(sector: int | np.ndarray, measure: int | np.ndarray, step: np.ndarray) -> np.ndarray:
    return (sector * 16 + measure) * _CELLS + step


def _mu_cell(mu: float) -> int:
    return -1 - math.floor(mu)


def _cells_at(sectors: np.ndarray, measures: list[int], points: np.ndarray) -> list[int]:
    steps = _step(points[:, measures], _CELL_MM, _CELLS)
    return np.unique(_cell(sectors[:, None], np.array(measures, int), steps)).tolist()


def _cells_between(sector: int, measures: list[int], low: np.ndarray, high: np.ndarray) -> list[int]:
    first = _step(low.min(axis=0) - _ROUNDING, _CELL_MM, _CELLS)
    last = _step(high.max(axis=0) + _ROUNDING, _CELL_MM, _CELLS)
    return [
        cell for one in measures for cell in _cell(sector, one, np.arange(first[one], last[one] + 1)).tolist()
    ]
