"""Dose at points from beamlet weights, and its transpose, without ever building the influence matrix.

A point's dose from a beam is the primary profile of the 4 × 4 beamlets around its ray, plus scatter, which
is spread on the beamlet lattice and interpolated. Each beam is worked on by one thread, so the result does
not depend on how many threads there are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numba import njit, prange

from ml_engine.beams.model import SOURCE_AXIS_MM
from ml_engine.delivery.maps import Fluence, FluenceGrid
from ml_engine.dose.views import Aim
from ml_engine.patient.grid import Grid
from ml_engine.voltron.beamlets import BEAMLET_MM, COMPONENTS, DEPTH_STEP_MM, Lateral

PHASES = 256  # positions between two beamlets at which the primary profile is tabulated
RAY_STEP_MM = 2.5
HALF_FIELD = 40  # beamlets from the axis to the edge of a linac's largest field
f32 = np.float32
u32 = np.uint32  # unsigned indices spare Numba its check for negative ones


@dataclass(frozen=True)
class Influence:
    """A linear map from the weights of the open beamlets to the dose at a list of points."""

    lattice: tuple[int, int, int]  # beams, rows, columns
    corners_mm: np.ndarray  # (beam, y x): the centre of each beam's first cell
    beamlets: np.ndarray  # flat indices of the open beamlets in the lattice
    cells: np.ndarray  # (beam, point): the lattice cell that the point's ray crosses; 0 when out of reach
    terms: np.ndarray  # (beam, point, 6): position in the cell, then primary and three scatter factors
    profile: np.ndarray  # (phase, 4)
    scatter: np.ndarray  # (row, column × component)

    def at(self, points: np.ndarray) -> "Influence":
        """The same map for only these points."""
        return replace(self, cells=self.cells.take(points, 1), terms=self.terms.take(points, 1))

    def of(self, beams: Sequence[int]) -> "Influence":
        """The same map for only these beams."""
        chosen = list(beams)
        is_open = self.laid(np.ones(len(self.beamlets)))[chosen]
        arrays = {name: getattr(self, name)[chosen] for name in ("corners_mm", "cells", "terms")}
        return replace(self, lattice=is_open.shape, beamlets=np.flatnonzero(is_open), **arrays)

    def laid(self, weights: np.ndarray) -> np.ndarray:
        """The weights on the lattice."""
        lattice = np.zeros(self.lattice, f32)
        lattice.ravel()[self.beamlets] = weights
        return lattice

    def maps(self, weights: np.ndarray) -> list[Fluence | None]:
        """Each beam's fluence, cut to its lit beamlets. A beam with none has no map."""
        found: list[Fluence | None] = []
        for values, corner_mm in zip(self.laid(weights), self.corners_mm, strict=True):
            if not values.any():
                found.append(None)
                continue
            rows, columns = (np.flatnonzero(values.any(axis=other)) for other in (1, 0))
            bottom_mm, left_mm = corner_mm + BEAMLET_MM * (np.array([rows[0], columns[0]]) - 0.5)
            lit = values[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            found.append(Fluence(lit, FluenceGrid(left_mm, bottom_mm, BEAMLET_MM, *lit.shape)))
        return found

    def neighbours(self) -> np.ndarray:
        """(2, pair): the numbers of open beamlets that lie side by side."""
        number = self.laid(np.arange(1, len(self.beamlets) + 1)).ravel().astype(int) - 1
        beside = np.concatenate([number[self.beamlets + step] for step in (1, self.lattice[2])])
        return np.array([np.tile(np.arange(len(self.beamlets)), 2), beside])[:, beside >= 0]

    def beam_doses(self, weights: np.ndarray) -> np.ndarray:
        """The dose that these beamlet weights give, as (beam, point)."""
        fluence = self.laid(weights).reshape(self.lattice[0], -1)
        doses = np.zeros(self.cells.shape, f32)
        _forward(fluence, self.lattice[2], self.cells, self.terms, self.profile, self.scatter, doses)
        return doses

    def transpose(self, per_point: np.ndarray) -> np.ndarray:
        """Carry a value at each point back to the beamlets, as a gradient needs."""
        result = np.zeros((self.lattice[0], self.lattice[1] * self.lattice[2]), f32)
        is_open = np.zeros(result.shape, bool)
        is_open.ravel()[self.beamlets] = True
        points = np.flatnonzero(per_point != 0)
        arrays = (self.cells, self.terms, self.profile, self.scatter)
        _backward(points, per_point[points].astype(f32), is_open, self.lattice[2], *arrays, result)
        return result.ravel()[self.beamlets]


def build_influence(
    lateral: Lateral,
    beams: Sequence[tuple[Aim, np.ndarray]],
    density: np.ndarray,
    grid: Grid,
    points_mm: np.ndarray,
    aims_mm: np.ndarray,
) -> Influence:
    """Open the beamlets that cross ``aims_mm``. Each beam is given as its aim and its depth factors."""
    axes = np.array([aim.axes for aim, _ in beams])
    sources_mm = np.array([aim.isocentre_mm for aim, _ in beams]) - SOURCE_AXIS_MM * axes[:, 2]
    whole = np.zeros((len(beams), 2 * HALF_FIELD + 1, 2 * HALF_FIELD + 1), bool)
    _open_beamlets(axes, sources_mm, aims_mm, np.array(lateral.offset_mm), whole)
    # Aims that lie further apart than the beamlets would leave closed strips between them.
    whole[:, 1:-1] |= whole[:, :-2] & whole[:, 2:]
    whole[:, :, 1:-1] |= whole[:, :, :-2] & whole[:, :, 2:]
    beam, *cell = np.nonzero(whole)
    pad = len(lateral.scatter) // 2 + 3  # empty cells: the scatter's reach, and room for the 4 × 4 stencil
    firsts = np.column_stack([whole.any(axis=other).argmax(axis=1) for other in (2, 1)]) - pad
    placed = np.array(cell) - firsts[beam].T
    rows, columns = (placed.max(axis=1, initial=pad) + pad + 1).tolist()
    beamlets = np.ravel_multi_index((beam, *placed), (len(beams), rows, columns))
    corners_mm = BEAMLET_MM * (firsts - HALF_FIELD) + lateral.offset_mm

    cells = np.zeros((len(beams), len(points_mm)), u32)
    terms = np.zeros((*cells.shape, 3 + COMPONENTS), f32)
    spacing_mm = np.array(grid.spacing_mm)
    matter = np.pad(density, 1), grid.origin_mm - spacing_mm, spacing_mm
    factors = np.array([each for _, each in beams], f32)
    _trace(axes, sources_mm, *matter, points_mm, corners_mm, rows, columns, factors, cells, terms)
    phases = (np.arange(PHASES + 1) + 0.5) / PHASES
    profile = lateral.profile(BEAMLET_MM * (phases[:, None] - np.arange(-1, 3))).astype(f32)
    scatter = lateral.scatter.reshape(len(lateral.scatter), -1).astype(f32)
    return Influence((len(beams), rows, columns), corners_mm, beamlets, cells, terms, profile, scatter)


@njit(cache=True, error_model="numpy", fastmath=True, inline="always")
def _seen_from_source(point: np.ndarray, axes: np.ndarray, source: np.ndarray) -> tuple[float, float, float]:
    """The y and x at which the point's ray crosses the isocentre plane, and its distance down the axis."""
    a, b, c = point[0] - source[0], point[1] - source[1], point[2] - source[2]
    along = max(axes[2, 0] * a + axes[2, 1] * b + axes[2, 2] * c, 1.0)
    scale = SOURCE_AXIS_MM / along
    y = axes[1, 0] * a + axes[1, 1] * b + axes[1, 2] * c
    x = axes[0, 0] * a + axes[0, 1] * b + axes[0, 2] * c
    return y * scale, x * scale, along


@njit(cache=True, error_model="numpy")
def _open_beamlets(
    axes: np.ndarray, sources_mm: np.ndarray, aims_mm: np.ndarray, offset_mm: np.ndarray, opened: np.ndarray
) -> None:
    for beam in range(len(axes)):
        for aim in range(len(aims_mm)):
            v, u, _ = _seen_from_source(aims_mm[aim], axes[beam], sources_mm[beam])
            row, column = np.rint((v - offset_mm[0]) / BEAMLET_MM), np.rint((u - offset_mm[1]) / BEAMLET_MM)
            if min(row, column) >= -HALF_FIELD and max(row, column) < HALF_FIELD:
                opened[beam, int(row) + HALF_FIELD, int(column) + HALF_FIELD] = True


@njit(cache=True, error_model="numpy", fastmath=True, inline="always")
def _trilinear(volume: np.ndarray, a: float, b: float, c: float) -> float:
    """Interpolate a volume, giving zero outside it."""
    if not (0 <= a < volume.shape[0] - 1 and 0 <= b < volume.shape[1] - 1 and 0 <= c < volume.shape[2] - 1):
        return 0.0
    i, j, k = u32(a), u32(b), u32(c)
    a, b, c = a - i, b - j, c - k
    near = (volume[i, j, k] * (1 - c) + volume[i, j, k + 1] * c) * (1 - b)
    near += (volume[i, j + 1, k] * (1 - c) + volume[i, j + 1, k + 1] * c) * b
    far = (volume[i + 1, j, k] * (1 - c) + volume[i + 1, j, k + 1] * c) * (1 - b)
    far += (volume[i + 1, j + 1, k] * (1 - c) + volume[i + 1, j + 1, k + 1] * c) * b
    return near * (1 - a) + far * a


@njit(cache=True, error_model="numpy", fastmath=True)
def _trace_beam(
    axes: np.ndarray,
    source_mm: np.ndarray,
    density: np.ndarray,
    origin_mm: np.ndarray,
    spacing_mm: np.ndarray,
    points_mm: np.ndarray,
    corner_mm: np.ndarray,
    rows: int,
    columns: int,
    factors: np.ndarray,
    cells: np.ndarray,
    terms: np.ndarray,
) -> None:
    start = (source_mm - origin_mm) / spacing_mm
    first = last = 0.0  # how far down the axis the density's box starts and ends
    for k in range(3):
        near, far = -start[k] * spacing_mm[k] * axes[2, k], density.shape[k] * spacing_mm[k] * axes[2, k]
        first, last = first + near + min(far, 0.0), last + near + max(far, 0.0)

    # Radiological depth along a fan of rays, one through each beamlet.
    depths = np.zeros((rows, columns, int((last - first) / RAY_STEP_MM) + 3), f32)
    for row in range(rows):
        for column in range(columns):
            v = (corner_mm[0] + row * BEAMLET_MM) / SOURCE_AXIS_MM
            u = (corner_mm[1] + column * BEAMLET_MM) / SOURCE_AXIS_MM
            z = (axes[2, 0] + v * axes[1, 0] + u * axes[0, 0]) / spacing_mm[0]
            y = (axes[2, 1] + v * axes[1, 1] + u * axes[0, 1]) / spacing_mm[1]
            x = (axes[2, 2] + v * axes[1, 2] + u * axes[0, 2]) / spacing_mm[2]
            length, depth = RAY_STEP_MM * math.sqrt(1 + u * u + v * v), 0.0
            for step in range(1, depths.shape[2]):
                along = first + (step - 0.5) * RAY_STEP_MM
                here = _trilinear(density, start[0] + z * along, start[1] + y * along, start[2] + x * along)
                depth += length * here
                depths[row, column, step] = depth

    for point in range(len(points_mm)):
        v, u, along = _seen_from_source(points_mm[point], axes, source_mm)
        down, across = (v - corner_mm[0]) / BEAMLET_MM, (u - corner_mm[1]) / BEAMLET_MM
        if 1 <= down < rows - 2 and 1 <= across < columns - 2:
            cells[point] = int(down) * columns + int(across)
            terms[point, 0], terms[point, 1] = down - int(down), across - int(across)
            depth = _trilinear(depths, down, across, (along - first) / RAY_STEP_MM)
            entry = min(int(depth / DEPTH_STEP_MM + 0.5), len(factors) - 1)
            inverse_square = (SOURCE_AXIS_MM / along) ** 2 / (1 + (u * u + v * v) / SOURCE_AXIS_MM**2)
            for term in range(1 + COMPONENTS):
                terms[point, 2 + term] = factors[entry, term] * inverse_square


@njit(cache=True, parallel=True)
def _trace(
    axes: np.ndarray,
    sources_mm: np.ndarray,
    density: np.ndarray,
    origin_mm: np.ndarray,
    spacing_mm: np.ndarray,
    points_mm: np.ndarray,
    corners_mm: np.ndarray,
    rows: int,
    columns: int,
    factors: np.ndarray,
    cells: np.ndarray,
    terms: np.ndarray,
) -> None:
    for b in prange(len(axes)):
        _trace_beam(
            axes[b], sources_mm[b], density, origin_mm, spacing_mm, points_mm, corners_mm[b],
            rows, columns, factors[b], cells[b], terms[b],
        )  # fmt: skip


@njit(cache=True, error_model="numpy", fastmath=True, parallel=True)
def _forward(
    fluences: np.ndarray,
    columns: int,
    cells: np.ndarray,
    terms: np.ndarray,
    profile: np.ndarray,
    scatter: np.ndarray,
    doses: np.ndarray,
) -> None:
    reach = len(scatter) // 2
    for beam in prange(len(fluences)):
        fluence = fluences[beam]
        spread = np.empty(len(fluence) * COMPONENTS, f32)
        for at in range(len(spread)):
            spread[at] = 0
        for beamlet in range(len(fluence)):
            weight = fluence[beamlet]
            if weight != 0:
                for row in range(len(scatter)):
                    start = (beamlet + (row - reach) * columns - reach) * COMPONENTS
                    for at in range(scatter.shape[1]):
                        spread[np.uint64(start + at)] += weight * scatter[row, at]
        for point in range(cells.shape[1]):
            cell = np.int64(cells[beam, point])
            if cell == 0:
                continue
            down, across = terms[beam, point, 0], terms[beam, point, 1]
            row_phase, column_phase = u32(down * f32(PHASES)), u32(across * f32(PHASES))
            dose = f32(0)
            for j in range(4):
                line = f32(0)
                for i in range(4):
                    line += profile[column_phase, i] * fluence[np.uint64(cell + (j - 1) * columns + i - 1)]
                dose += profile[row_phase, j] * line
            dose *= terms[beam, point, 2]
            for c in range(COMPONENTS):
                up, low = cell * COMPONENTS + c, (cell + columns) * COMPONENTS + c
                a, b = spread[np.uint64(up)], spread[np.uint64(low)]
                a += (spread[np.uint64(up + COMPONENTS)] - a) * across
                b += (spread[np.uint64(low + COMPONENTS)] - b) * across
                dose += (a + (b - a) * down) * terms[beam, point, 3 + c]
            doses[beam, point] = dose


@njit(cache=True, error_model="numpy", fastmath=True, parallel=True)
def _backward(
    points: np.ndarray,
    values: np.ndarray,
    is_open: np.ndarray,
    columns: int,
    cells: np.ndarray,
    terms: np.ndarray,
    profile: np.ndarray,
    scatter: np.ndarray,
    results: np.ndarray,
) -> None:
    reach = len(scatter) // 2
    for beam in prange(len(results)):
        result = results[beam]
        gathered = np.empty(len(result) * COMPONENTS, f32)
        for at in range(len(gathered)):
            gathered[at] = 0
        for number in range(len(points)):
            point, value = np.uint64(points[number]), values[number]
            cell = np.int64(cells[beam, point])
            if cell == 0:
                continue
            down, across = terms[beam, point, 0], terms[beam, point, 1]
            row_phase, column_phase = u32(down * f32(PHASES)), u32(across * f32(PHASES))
            for j in range(4):
                line = value * terms[beam, point, 2] * profile[row_phase, j]
                for i in range(4):
                    result[np.uint64(cell + (j - 1) * columns + i - 1)] += line * profile[column_phase, i]
            for c in range(COMPONENTS):
                up, low = cell * COMPONENTS + c, (cell + columns) * COMPONENTS + c
                whole = value * terms[beam, point, 3 + c]
                a, b = whole - whole * down, whole * down
                gathered[np.uint64(up)] += a - a * across
                gathered[np.uint64(up + COMPONENTS)] += a * across
                gathered[np.uint64(low)] += b - b * across
                gathered[np.uint64(low + COMPONENTS)] += b * across
        for beamlet in range(len(result)):
            if is_open[beam, beamlet]:
                total = f32(0)
                for row in range(len(scatter)):
                    start = (beamlet + (row - reach) * columns - reach) * COMPONENTS
                    for at in range(scatter.shape[1]):
                        total += gathered[np.uint64(start + at)] * scatter[row, at]
                result[beamlet] += total
