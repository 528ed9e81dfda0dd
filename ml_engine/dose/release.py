"""The energy that one view releases in each voxel.

The medium is crossed plane by plane along whichever of its axes is nearest the beam's. Seen from the source, each
plane is then a scaled copy of the last, so the fluence is laid on one lattice and every interpolation is along rows
and columns. A coarser lattice of rays carries the radiological depth.
"""

from dataclasses import dataclass, field

import numpy as np
from numba import njit

from ml_engine.beams.model import SOURCE_AXIS_MM
from ml_engine.delivery.maps import Fluence
from ml_engine.dose.medium import Medium
from ml_engine.dose.spectrum import DEPTH_STEP_MM, RADIUS_STEP_MM
from ml_engine.dose.views import Aim
from ml_engine.patient.grid import Box

_ORDERS = ([0, 1, 2], [1, 0, 2], [2, 0, 1])  # the axes, with each in turn moved to the front
_RAY_STEP_MM = 5.0
_STEEPEST = 6.0  # a ray's slope to the planes' normal; no ray of a 400 mm field comes near it
_NEAREST = 0.1  # of the way from the source to the isocentre; no patient lies nearer
_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@dataclass(frozen=True, eq=False)
class Released:
    """Adds up views in a box of the medium. It keeps one volume for each axis along which planes are crossed."""

    medium: Medium
    box: Box
    volumes: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, fluence: Fluence, aim: Aim, radial: np.ndarray, table: np.ndarray) -> None:
        """Add the fluence × the radial profile × the table's value at each voxel's depth × the inverse square."""
        axes, voxel_mm, grid = aim.axes, self.medium.voxel_mm, fluence.grid
        axis = int(np.abs(axes[2]).argmax())
        order = _ORDERS[axis]
        if axis not in self.volumes:
            self.volumes[axis] = np.zeros([self.box[n].stop - self.box[n].start for n in order], np.float32)
        _release(
            self.medium.planes(axis),
            self.volumes[axis],
            np.array([self.box[n].start for n in order]),
            (np.subtract(aim.isocentre_mm, self.medium.grid.origin_mm) / voxel_mm)[order],
            np.ascontiguousarray(axes[:, order]),
            float(voxel_mm),
            np.ascontiguousarray(fluence.values, np.float32),
            np.array([grid.left_mm, grid.bottom_mm, grid.pixel_mm], float),
            radial,
            table,
        )

    def upright(self) -> list[np.ndarray]:
        """The volumes, each seen as (z, y, x)."""
        return [np.moveaxis(volume, 0, axis) for axis, volume in self.volumes.items()]


@_compiled
def _release(
    density: np.ndarray,
    out: np.ndarray,
    corner: np.ndarray,
    isocentre: np.ndarray,
    axes: np.ndarray,
    voxel_mm: float,
    fluence: np.ndarray,
    placing_mm: np.ndarray,
    radial: np.ndarray,
    table: np.ndarray,
) -> None:
    """Positions are in voxels, as (plane, row, column). The lattices lie in the isocentre's plane."""
    source = isocentre - axes[2] * (SOURCE_AXIS_MM / voxel_mm)
    reach = isocentre[0] - source[0]
    low, high = _window(out.shape, corner, source, reach, axes, fluence.shape, placing_mm)
    if (high <= low).any():
        return
    step = 1.25 * placing_mm[2] / voxel_mm
    rows, columns = _lattice(low, high, isocentre, step)
    laid, lit = _lay(fluence, placing_mm, rows - source[1], columns - source[2], reach, axes)
    ray_step = min(max(_RAY_STEP_MM / voxel_mm, 1.0), 2.0)
    ray_rows, ray_columns = _lattice(low, high, isocentre, ray_step)
    strength, path, table_row = _rays(
        ray_rows - source[1], ray_columns - source[2], reach, axes, voxel_mm, radial
    )
    depth, value = np.zeros_like(path), np.zeros_like(path)

    forward = reach > 0
    for count in range(corner[0] + len(out) if forward else len(density) - corner[0]):
        plane = count if forward else len(density) - 1 - count
        scale = (plane - source[0]) / reach
        if scale < _NEAREST:
            continue
        at_rows = source[1] + (ray_rows - source[1]) * scale
        at_columns = source[2] + (ray_columns - source[2]) * scale
        _trace(density[plane], at_rows, at_columns, path, table, table_row, strength, scale, depth, value)
        if 0 <= plane - corner[0] < len(out):
            # Where the box's voxels lie on the lattices' plane.
            to_rows = source[1] + (np.arange(out.shape[1]) + corner[1] - source[1]) / scale
            to_columns = source[2] + (np.arange(out.shape[2]) + corner[2] - source[2]) / scale
            _deposit(
                out[plane - corner[0]],
                laid,
                lit,
                (to_rows - rows[0]) / step,
                (to_columns - columns[0]) / step,
                value,
                (to_rows - ray_rows[0]) / ray_step,
                (to_columns - ray_columns[0]) / ray_step,
            )


@_compiled
def _window(
    shape: tuple[int, int, int],
    corner: np.ndarray,
    source: np.ndarray,
    reach: float,
    axes: np.ndarray,
    pixels: tuple[int, int],
    placing_mm: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest (row, column) of the lattices' plane whose rays carry fluence into the box."""
    of_field, of_box = np.empty((2, 4)), np.empty((2, 4))
    for n in range(4):
        x_mm = placing_mm[0] + n % 2 * pixels[1] * placing_mm[2]
        y_mm = placing_mm[1] + n // 2 * pixels[0] * placing_mm[2]
        ray = axes[0] * x_mm + axes[1] * y_mm + axes[2] * SOURCE_AXIS_MM
        ahead = max(ray[0] * np.sign(reach), SOURCE_AXIS_MM / _STEEPEST)
        scale = max((corner[0] + n // 2 * (shape[0] - 1) - source[0]) / reach, _NEAREST)
        for k in (1, 2):
            of_field[k - 1, n] = source[k] + ray[k] / ahead * abs(reach)
            of_box[k - 1, n] = source[k] + (corner[k] - 0.5 + n % 2 * shape[k] - source[k]) / scale
    low = np.array([max(of_field[k].min(), of_box[k].min()) for k in range(2)])
    high = np.array([min(of_field[k].max(), of_box[k].max()) for k in range(2)])
    return low, high


@_compiled
def _lattice(
    low: np.ndarray, high: np.ndarray, isocentre: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns that cover the window. They pass through the isocentre, whatever the window is."""
    first, last = np.floor((low - isocentre[1:]) / step), np.ceil((high - isocentre[1:]) / step)
    rows, columns = np.arange(first[0], last[0] + 1), np.arange(first[1], last[1] + 1)
    return isocentre[1] + rows * step, isocentre[2] + columns * step


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy", inline="always")
def _in_beam(axes: np.ndarray, plane: float, row: float, column: float) -> tuple[float, float, float]:
    """For a step from the source: its x and y at the isocentre in mm, and its length along the beam's axis."""
    ahead = max(axes[2, 0] * plane + axes[2, 1] * row + axes[2, 2] * column, 1.0)
    x = axes[0, 0] * plane + axes[0, 1] * row + axes[0, 2] * column
    y = axes[1, 0] * plane + axes[1, 1] * row + axes[1, 2] * column
    to_mm = SOURCE_AXIS_MM / ahead
    return x * to_mm, y * to_mm, ahead


@_compiled
def _lay(
    fluence: np.ndarray,
    placing_mm: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    axes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The fluence on the lattice, and the first and last lit column of each row."""
    laid = np.zeros((len(rows), len(columns)), np.float32)
    lit = np.empty((len(rows), 2), np.int64)
    per_mm = 1 / placing_mm[2]
    for a in range(len(rows)):
        first, last = len(columns), -1
        for b in range(len(columns)):
            x_mm, y_mm, _ = _in_beam(axes, reach, rows[a], columns[b])
            x, y = (x_mm - placing_mm[0]) * per_mm - 0.5, (y_mm - placing_mm[1]) * per_mm - 0.5
            if 0 <= x < fluence.shape[1] - 1 and 0 <= y < fluence.shape[0] - 1:
                i, j, up, right = np.uint32(y), np.uint32(x), y - int(y), x - int(x)
                below = fluence[i, j] + (fluence[i, j + 1] - fluence[i, j]) * right
                above = fluence[i + 1, j] + (fluence[i + 1, j + 1] - fluence[i + 1, j]) * right
                if below or above:
                    laid[a, b] = below + (above - below) * up
                    first, last = min(first, b), b
        lit[a, 0], lit[a, 1] = first, last
    return laid, lit


@_compiled
def _rays(
    rows: np.ndarray, columns: np.ndarray, reach: float, axes: np.ndarray, voxel_mm: float, radial: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ray's strength at the lattice, its path from plane to plane in table steps, and its table row."""
    strength = np.zeros((len(rows), len(columns)), np.float32)
    path, table_row = np.empty_like(strength), np.zeros(strength.shape, np.uint32)
    for a in range(len(rows)):
        for b in range(len(columns)):
            x_mm, y_mm, ahead = _in_beam(axes, reach, rows[a], columns[b])
            length = np.sqrt(reach**2 + rows[a] ** 2 + columns[b] ** 2)
            path[a, b] = length / abs(reach) * voxel_mm / DEPTH_STEP_MM
            radius = np.sqrt(x_mm**2 + y_mm**2) / RADIUS_STEP_MM
            if radius < len(radial) - 1:
                n = int(radius)
                off_axis = radial[n] + (radial[n + 1] - radial[n]) * (radius - n)
                strength[a, b] = off_axis * (SOURCE_AXIS_MM / (ahead * voxel_mm)) ** 2
                table_row[a, b] = int(radius + 0.5)
    return strength, path, table_row


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy", inline="always")
def _neighbours(at: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For positions along a row of ``count`` values: the value before each, and the share of the one after."""
    before, share = np.empty(len(at), np.uint32), np.empty(len(at), np.float32)
    for n in range(len(at)):
        inside = min(max(at[n], 0.0), count - 1.0)
        before[n] = min(int(inside), count - 2)
        share[n] = inside - before[n]
    return before, share


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy", inline="always")
def _between(values: np.ndarray, row: int, share: float, first: int, last: int, out: np.ndarray) -> None:
    """Interpolate between a row and the next, from the first to the last column."""
    for n in range(np.uint64(first), np.uint64(last + 1)):
        out[n] = values[row, n] + (values[row + 1, n] - values[row, n]) * np.float32(share)


@_compiled
def _trace(
    density: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    path: np.ndarray,
    table: np.ndarray,
    table_row: np.ndarray,
    strength: np.ndarray,
    scale: float,
    depth: np.ndarray,
    value: np.ndarray,
) -> None:
    """Take every ray through one plane, and set its value at the plane's middle."""
    height, width = density.shape
    above, down = _neighbours(rows, height)
    before, right = _neighbours(columns, width)
    inside = ((columns > -0.5) & (columns < width - 0.5)).astype(np.float32)
    line = np.zeros(width, np.float32)
    half, deepest = np.float32(0.5), np.float32(table.shape[1] - 1.001)
    inverse_square = np.float32(1 / scale**2)
    for a in range(len(rows)):
        if -0.5 < rows[a] < height - 0.5:
            _between(density, above[a], down[a], before[0], before[-1] + 1, line)
        else:
            line[:] = 0
        for b in range(len(columns)):
            j = before[b]
            crossed = (line[j] + (line[j + 1] - line[j]) * right[b]) * inside[b] * path[a, b]
            middle = min(max(depth[a, b] + half * crossed, np.float32(0)), deepest)
            depth[a, b] += crossed
            i, n = table_row[a, b], np.uint32(middle)
            looked_up = table[i, n] + (table[i, n + 1] - table[i, n]) * (middle - np.float32(n))
            value[a, b] = looked_up * strength[a, b] * inverse_square


@_compiled
def _deposit(
    out: np.ndarray,
    laid: np.ndarray,
    lit: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    value: np.ndarray,
    ray_rows: np.ndarray,
    ray_columns: np.ndarray,
) -> None:
    """Add the laid fluence times the rays' values to one plane's voxels, which lie at these lattice positions."""
    above, down = _neighbours(rows, laid.shape[0])
    before, right = _neighbours(columns, laid.shape[1])
    ray_above, ray_down = _neighbours(ray_rows, value.shape[0])
    ray_before, ray_right = _neighbours(ray_columns, value.shape[1])
    line, ray_line = np.empty(laid.shape[1], np.float32), np.empty(value.shape[1], np.float32)
    per_column = 1 / (columns[1] - columns[0]) if len(columns) > 1 else 1.0
    for a in range(len(rows)):
        if not 0 <= rows[a] <= len(laid) - 1:
            continue
        i = above[a]
        low = max(min(lit[i, 0], lit[i + 1, 0]) - 1, 0)
        high = min(max(lit[i, 1], lit[i + 1, 1]) + 1, laid.shape[1] - 1)
        first = max(int(np.ceil((low - columns[0]) * per_column)), 0)
        last = min(int(np.floor((high - columns[0]) * per_column)), len(columns) - 1)
        if last < first:
            continue
        _between(laid, i, down[a], before[first], before[last] + 1, line)
        _between(value, ray_above[a], ray_down[a], ray_before[first], ray_before[last] + 1, ray_line)
        for b in range(np.uint64(first), np.uint64(last + 1)):
            j, k = before[b], ray_before[b]
            fluence = line[j] + (line[j + 1] - line[j]) * right[b]
            out[a, b] += fluence * (ray_line[k] + (ray_line[k + 1] - ray_line[k]) * ray_right[b])
