"""Dose at points from beamlet weights, and its transpose, without ever building the influence matrix.

A point's dose from a beam is the primary profile of the 4 × 4 beamlets around its ray, plus scatter, which
is spread on the beamlet lattice and interpolated. Each beam is worked on by one thread, so the result does
not depend on how many threads there are.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numba import njit, prange

from ml_engine.patient.grid import Grid
from ml_engine.voltron.beam_model import BEAMLET_MM, COMPONENTS, REACH, BeamModel
from ml_engine.voltron.geometry import SOURCE_DISTANCE_MM

PAD = REACH + 3  # empty cells around the beamlets: the scatter's reach, and room for the 4 × 4 stencil
PHASES = 256  # positions between two beamlets at which the primary profile is tabulated
DEPTH_STEP_MM = 0.25
MAX_DEPTH_MM = 1000.0
RAY_STEP_MM = 2.5
HALF_FIELD_MM = 300.0  # past any target that the model covers, with its margin and divergence
f32 = np.float32
u32 = np.uint32  # unsigned indices spare Numba its check for negative ones


@dataclass(frozen=True)
class Influence:
    """A linear map from the weights of the open beamlets to the dose at a list of points."""

    lattice: tuple[int, int, int]  # beams, rows, columns
    beamlets: np.ndarray  # flat indices of the open beamlets in the lattice
    cells: np.ndarray  # (beam, point): the lattice cell that the point's ray crosses; 0 when out of reach
    terms: np.ndarray  # (beam, point, 6): position in the cell, then primary and three scatter factors
    profile: np.ndarray  # (phase, 4)
    scatter: np.ndarray  # (row, column × component)

    def at(self, points: np.ndarray) -> "Influence":
        """The same map for only these points."""
        return replace(self, cells=self.cells.take(points, 1), terms=self.terms.take(points, 1))

    def beam_doses(self, weights: np.ndarray) -> np.ndarray:
        """The dose that these beamlet weights give, as (beam, point)."""
        fluence = np.zeros((self.lattice[0], self.lattice[1] * self.lattice[2]), f32)
        fluence.ravel()[self.beamlets] = weights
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
    model: BeamModel,
    gantry_deg: tuple[float, ...],
    density: np.ndarray,
    grid: Grid,
    points_mm: np.ndarray,
    aims_mm: np.ndarray,
    fill_gaps: bool = False,
) -> Influence:
    """Open the beamlets that cross ``aims_mm``. The grid and all positions are relative to the isocentre."""
    angles = np.radians(gantry_deg)
    half_size = round(HALF_FIELD_MM / BEAMLET_MM)
    opened = np.zeros((len(angles), 2 * half_size + 1, 2 * half_size + 1), bool)
    _open_beamlets(angles, aims_mm, opened)
    if fill_gaps:
        opened[:, 1:-1] |= opened[:, :-2] & opened[:, 2:]
        opened[:, :, 1:-1] |= opened[:, :, :-2] & opened[:, :, 2:]
    rows, columns = (np.flatnonzero(opened.any(axis=(0, other))) for other in (2, 1))
    opened = np.pad(
        opened[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], [(0, 0), *[(PAD, PAD)] * 2]
    )
    corner_mm = BEAMLET_MM * (np.array([rows[0], columns[0]]) - half_size - PAD) + model.offset_mm[::-1]

    curves = model.depth_curves(np.arange(0, MAX_DEPTH_MM, DEPTH_STEP_MM))
    factors = np.column_stack([curves @ np.array(model.weights)[:, 0], curves]).astype(f32)
    cells = np.zeros((len(angles), len(points_mm)), u32)
    terms = np.zeros((*cells.shape, 3 + COMPONENTS), f32)
    place = (np.array(grid.origin_mm), np.array(grid.spacing_mm))
    _trace(angles, np.pad(density, 1), *place, points_mm, corner_mm, *opened.shape[1:], factors, cells, terms)
    phases = (np.arange(PHASES + 1) + 0.5) / PHASES
    profile = model.profile(BEAMLET_MM * (phases[:, None] - np.arange(-1, 3))).astype(f32)
    scatter = model.scatter_table().reshape(2 * REACH + 1, -1)
    return Influence(opened.shape, np.flatnonzero(opened), cells, terms, profile, scatter)


@njit(cache=True, error_model="numpy", inline="always")
def _seen_from_source(point: np.ndarray, sin: float, cos: float) -> tuple[float, float, float]:
    """Where the point's ray crosses the isocentre plane (along z, across), and its distance down the axis."""
    along = SOURCE_DISTANCE_MM + point[1] * cos - point[2] * sin
    scale = SOURCE_DISTANCE_MM / along
    return point[0] * scale, (point[2] * cos + point[1] * sin) * scale, along


@njit(cache=True, error_model="numpy")
def _open_beamlets(angles: np.ndarray, aims_mm: np.ndarray, opened: np.ndarray) -> None:
    half_size = opened.shape[1] // 2
    for beam in range(len(angles)):
        sin, cos = math.sin(angles[beam]), math.cos(angles[beam])
        for aim in range(len(aims_mm)):
            v, u, _ = _seen_from_source(aims_mm[aim], sin, cos)
            row, column = int(np.rint(v / BEAMLET_MM)), int(np.rint(u / BEAMLET_MM))
            if abs(row) <= half_size and abs(column) <= half_size:
                opened[beam, row + half_size, column + half_size] = True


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
    angle: float,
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
    sin, cos = math.sin(angle), math.cos(angle)
    first, last = np.inf, -np.inf
    for point in range(len(points_mm)):
        along = _seen_from_source(points_mm[point], sin, cos)[2]
        first, last = min(first, along), max(last, along)
    for j in range(density.shape[1]):
        for k in range(density.shape[2]):
            y, x = origin_mm[1] + (j - 1) * spacing_mm[1], origin_mm[2] + (k - 1) * spacing_mm[2]
            along = SOURCE_DISTANCE_MM + y * cos - x * sin
            if along < first and density[:, j, k].any():
                first = along
    first -= 2 * spacing_mm.max()  # the rays start in the air before the nearest tissue

    # Radiological depth along a fan of rays, two to a beamlet each way.
    pitch = BEAMLET_MM / 2
    depths = np.zeros((2 * rows, 2 * columns, int((last - first) / RAY_STEP_MM) + 3), f32)
    for row in range(2 * rows):
        for column in range(2 * columns):
            v = (corner_mm[0] + row * pitch) / SOURCE_DISTANCE_MM
            u = (corner_mm[1] + column * pitch) / SOURCE_DISTANCE_MM
            length, depth = RAY_STEP_MM * math.sqrt(1 + u * u + v * v), 0.0
            for step in range(1, depths.shape[2]):
                along = first + (step - 0.5) * RAY_STEP_MM
                ahead = along - SOURCE_DISTANCE_MM
                z = (v * along - origin_mm[0]) / spacing_mm[0] + 1
                y = (ahead * cos + u * along * sin - origin_mm[1]) / spacing_mm[1] + 1
                x = (u * along * cos - ahead * sin - origin_mm[2]) / spacing_mm[2] + 1
                depth += length * _trilinear(density, z, y, x)
                depths[row, column, step] = depth

    for point in range(len(points_mm)):
        v, u, along = _seen_from_source(points_mm[point], sin, cos)
        down, across = (v - corner_mm[0]) / BEAMLET_MM, (u - corner_mm[1]) / BEAMLET_MM
        if 1 <= down < rows - 2 and 1 <= across < columns - 2:
            cells[point] = int(down) * columns + int(across)
            terms[point, 0], terms[point, 1] = down - int(down), across - int(across)
            depth = _trilinear(depths, 2 * down, 2 * across, (along - first) / RAY_STEP_MM)
            entry = min(int(depth / DEPTH_STEP_MM + 0.5), len(factors) - 1)
            inverse_square = (SOURCE_DISTANCE_MM / along) ** 2 / (1 + (u * u + v * v) / SOURCE_DISTANCE_MM**2)
            for term in range(1 + COMPONENTS):
                terms[point, 2 + term] = factors[entry, term] * inverse_square


@njit(cache=True, parallel=True)
def _trace(
    angles: np.ndarray,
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
    for b in prange(len(angles)):
        _trace_beam(
            angles[b], density, origin_mm, spacing_mm, points_mm, corner_mm,
            rows, columns, factors, cells[b], terms[b],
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
    for beam in prange(len(fluences)):
        fluence = fluences[beam]
        spread = np.empty(len(fluence) * COMPONENTS, f32)
        for at in range(len(spread)):
            spread[at] = 0
        for beamlet in range(len(fluence)):
            weight = fluence[beamlet]
            if weight != 0:
                for row in range(len(scatter)):
                    start = (beamlet + (row - REACH) * columns - REACH) * COMPONENTS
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
                    start = (beamlet + (row - REACH) * columns - REACH) * COMPONENTS
                    for at in range(scatter.shape[1]):
                        total += gathered[np.uint64(start + at)] * scatter[row, at]
                result[beamlet] += total
