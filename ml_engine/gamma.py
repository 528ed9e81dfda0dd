"""The gamma index (Low et al., 1998) in one, two and three dimensions.

The evaluated dose is interpolated linearly along each axis, and gamma is the true minimum over that
continuous surface. Sampling the surface at a fixed step, the usual method, steps over the match in a steep
gradient. Here grid cells are visited nearest first, and each is searched by branch and bound, so the map is
within ``ACCURACY`` of the minimum and never below it, however steep the dose.

Inside the kernels, space is in units of the distance criterion with the reference point at the origin, and
dose is the difference from that point in units of the dose criterion. Gamma is then plain distance.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from ml_engine.criteria import TG218, Criteria
from ml_engine.errors import InputError

ACCURACY = 1e-3
MAX_SEARCH_CELLS = 4_000_000  # 3 mm on a 0.1 mm grid in three dimensions takes 1.8 million

# Squared gamma that still rounds to 1 in the float32 map, so a point exactly on the criterion passes.
_PASS = (1 + 5e-8) ** 2
_FLAT = 1e-8  # a box this close to linear is not split again
_STACK = 256

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class GammaResult:
    pass_rate: float  # percent of the points with gamma at most 1
    points: int  # reference points at or above the cut-off
    map: np.ndarray  # float32 on the reference's grid; NaN under the cut-off; at most max_gamma
    criteria: Criteria


def gamma(
    reference: ArrayLike,
    evaluated: ArrayLike,
    spacing_mm: ArrayLike,
    dose_percent: float = 3.0,
    distance_mm: float = 2.0,
    cutoff_percent: float = 10.0,
    local: bool = False,
    *,
    normalisation: float | None = None,
    mask: ArrayLike | None = None,
    interpolate: bool = True,
    max_gamma: float = 2.0,
) -> GammaResult:
    """Compare two doses on one grid, with one spacing per axis or one for all.

    The dose criterion and the cut-off are percentages of ``normalisation``, by default the reference's
    maximum; a local dose criterion is a percentage of each reference point. ``mask`` narrows the reference
    points that count. ``interpolate=False`` searches grid points only, as some published figures did.
    """
    if not max_gamma > 1.001:
        raise InputError("max_gamma must be above 1, or failing points could not be told from passing ones")
    criteria = Criteria(dose_percent, distance_mm, cutoff_percent, local)
    values, rate, points = _compare(
        reference, evaluated, spacing_mm, criteria, normalisation, mask, interpolate, max_gamma
    )
    values.flags.writeable = False
    return GammaResult(rate, points, values, criteria)


def pass_rate(
    reference: ArrayLike,
    evaluated: ArrayLike,
    spacing_mm: ArrayLike,
    criteria: Criteria = TG218,
    *,
    normalisation: float | None = None,
    mask: ArrayLike | None = None,
    interpolate: bool = True,
) -> float:
    """The same percentage as ``gamma(...).pass_rate``, sooner: each search stops at its first match."""
    return _compare(reference, evaluated, spacing_mm, criteria, normalisation, mask, interpolate, None)[1]


def _compare(
    reference: ArrayLike,
    evaluated: ArrayLike,
    spacing_mm: ArrayLike,
    criteria: Criteria,
    normalisation: float | None,
    mask: ArrayLike | None,
    interpolate: bool,
    max_gamma: float | None,
) -> tuple[np.ndarray, float, int]:
    """The map, the rate and the number of points. Without ``max_gamma`` the map only tells pass from fail."""
    ref, ev = (np.require(dose, np.float64, ["C", "W"]) for dose in (reference, evaluated))
    if ref.shape != ev.shape or not 1 <= ref.ndim <= 3 or not ref.size:
        raise InputError(f"gamma needs two doses on one 1D, 2D or 3D grid, not {ref.shape} and {ev.shape}")
    if not (np.isfinite(ref).all() and np.isfinite(ev).all()):
        raise InputError("gamma needs finite doses, and these hold NaN or infinity")
    spacing = np.asarray(spacing_mm, dtype=np.float64)
    if spacing.shape not in ((), (1,), (ref.ndim,)) or not ((spacing > 0) & (spacing < np.inf)).all():
        raise InputError(f"gamma needs one spacing above zero, or one for each of the {ref.ndim} axes")
    norm = float(ref.max() if normalisation is None else normalisation)
    if not 0 < norm < math.inf:
        raise InputError("gamma needs a reference dose above zero to normalise to")

    counted = ref >= norm * criteria.cutoff_percent / 100
    if criteria.local:
        counted &= ref > 0
    if mask is not None:
        if np.shape(mask) != ref.shape:
            raise InputError(f"the mask's shape {np.shape(mask)} is not the dose's, {ref.shape}")
        counted &= np.asarray(mask, dtype=bool)
    if not (points := int(np.count_nonzero(counted))):
        raise InputError("no reference point is above the cut-off, so there is no passing rate")

    padding = 3 - ref.ndim
    shape = (1,) * padding + ref.shape
    step = (0.0,) * padding + tuple((np.broadcast_to(spacing, ref.ndim) / criteria.distance_mm).tolist())
    reach = max_gamma or 1 + ACCURACY
    offsets, distances = _neighbours(shape, step, reach, interpolate)
    values = np.full(ref.shape, np.nan, dtype=np.float32)
    passed = _search(
        ref.reshape(shape), ev.reshape(shape), counted.reshape(shape), values.reshape(shape),
        step, offsets, distances, criteria.dose_percent / 100, 0.0 if criteria.local else norm,
        float(reach) ** 2, _PASS if max_gamma is None else ACCURACY**2, bool(interpolate),
    )  # fmt: skip
    return values, 100 * passed / points, points


@lru_cache(maxsize=32)
def _neighbours(
    shape: tuple[int, ...], step: tuple[float, ...], reach: float, cells: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Index offsets to the cells (or grid points) in reach, nearest first, and their squared distances."""
    radii = [int(min(n - 1, reach / s + 1)) if n > 1 else 0 for n, s in zip(shape, step, strict=True)]
    if math.prod(2 * radius + 1 for radius in radii) > MAX_SEARCH_CELLS:
        raise InputError("the grid is too fine for this distance criterion: check the spacing's unit")
    axes = [np.arange(-radius, radius + 1, dtype=np.int32) for radius in radii]
    offsets = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    # A cell is named by its lowest corner, so one on the negative side is a step nearer than its name.
    squared = (((offsets + (cells & (offsets < 0))) * step) ** 2).sum(axis=1)
    order = np.argsort(squared, kind="stable")[: np.count_nonzero(squared < reach**2)]
    return offsets[order], squared[order]


@njit(cache=True, nogil=True, error_model="numpy")
def _search(
    ref: np.ndarray, ev: np.ndarray, counted: np.ndarray, out: np.ndarray,
    step: tuple[float, ...], offsets: np.ndarray, distances: np.ndarray, fraction: float, norm: float,
    ceiling: float, enough: float, interpolate: bool,
) -> int:  # fmt: skip
    """Fill ``out`` and count the passes. A search ends once squared gamma is down to ``enough``."""
    ni, nj, nk = ref.shape
    # An axis with one point has cells of no width, so one kernel serves every dimension.
    di, dj, dk = int(interpolate and ni > 1), int(interpolate and nj > 1), int(interpolate and nk > 1)
    half = (di * step[0] / 2, dj * step[1] / 2, dk * step[2] / 2)
    stack = np.empty((_STACK, 6))
    passed = 0
    for i in range(ni):
        for j in range(nj):
            for k in range(nk):
                if not counted[i, j, k]:
                    continue
                dose = ref[i, j, k]
                scale = 1 / (fraction * (norm if norm else dose))
                best = min(ceiling, ((ev[i, j, k] - dose) * scale) ** 2)
                for n in range(len(distances)):
                    if best <= enough or distances[n] >= best:
                        break
                    a, b, c = i + offsets[n, 0], j + offsets[n, 1], k + offsets[n, 2]
                    if a < 0 or b < 0 or c < 0 or a + di >= ni or b + dj >= nj or c + dk >= nk:
                        continue
                    corners = (
                        ev[a, b, c], ev[a, b, c + dk], ev[a, b + dj, c], ev[a, b + dj, c + dk],
                        ev[a + di, b, c], ev[a + di, b, c + dk], ev[a + di, b + dj, c],
                        ev[a + di, b + dj, c + dk],
                    )  # fmt: skip
                    gap = max(min(corners) - dose, dose - max(corners), 0.0) * scale
                    bound = distances[n] + gap * gap
                    if not interpolate:
                        best = min(best, bound)
                    elif bound < best:
                        centre = (
                            (a - i) * step[0] + half[0],
                            (b - j) * step[1] + half[1],
                            (c - k) * step[2] + half[2],
                        )
                        surface = _surface(corners, dose, scale, half)
                        best = _search_cell(surface, centre, half, best, enough, stack)
                out[i, j, k] = math.sqrt(best)
                passed += best <= _PASS
    return passed


@njit(cache=True, error_model="numpy", inline="always")
def _surface(v: tuple[float, ...], dose: float, scale: float, half: Triple) -> tuple[float, ...]:
    """The interpolant about the cell's centre, as coefficients of 1, x, y, z, xy, xz, yz and xyz."""
    x = 1 / half[0] if half[0] else 0.0
    y = 1 / half[1] if half[1] else 0.0
    z = 1 / half[2] if half[2] else 0.0
    s0, s1, s2, s3 = v[1] + v[0], v[3] + v[2], v[5] + v[4], v[7] + v[6]
    d0, d1, d2, d3 = v[1] - v[0], v[3] - v[2], v[5] - v[4], v[7] - v[6]
    w = scale / 8
    return (
        (s0 + s1 + s2 + s3 - 8 * dose) * w,
        (s2 + s3 - s0 - s1) * w * x,
        (s1 + s3 - s0 - s2) * w * y,
        (d0 + d1 + d2 + d3) * w * z,
        (s0 + s3 - s1 - s2) * w * x * y,
        (d2 + d3 - d0 - d1) * w * x * z,
        (d1 + d3 - d0 - d2) * w * y * z,
        (d0 + d3 - d1 - d2) * w * x * y * z,
    )


@njit(cache=True, error_model="numpy", inline="always")
def _tangent(s: tuple[float, ...], centre: Triple, x: float, y: float, z: float) -> tuple[float, Triple]:
    """The surface's value and gradient at a point."""
    x, y, z = x - centre[0], y - centre[1], z - centre[2]
    gx = s[1] + s[4] * y + (s[5] + s[7] * y) * z
    gy = s[2] + s[4] * x + (s[6] + s[7] * x) * z
    gz = s[3] + s[5] * x + (s[6] + s[7] * x) * y
    return s[0] + gx * x + s[2] * y + (s[3] + s[6] * y) * z, (gx, gy, gz)


@njit(cache=True, error_model="numpy", inline="always")
def _clip(value: float, middle: float, half: float) -> float:
    return min(max(value, middle - half), middle + half)


@njit(cache=True, error_model="numpy", inline="always")
def _descend(t: float, value: float, g: Triple, at: Triple, half: Triple) -> tuple[float, Triple]:
    """The box's nearest point to ``-t × gradient``, with the tangent plane's value there."""
    x = _clip(-t * g[0], at[0], half[0])
    y = _clip(-t * g[1], at[1], half[1])
    z = _clip(-t * g[2], at[2], half[2])
    return value + g[0] * (x - at[0]) + g[1] * (y - at[1]) + g[2] * (z - at[2]), (x, y, z)


@njit(cache=True, error_model="numpy")
def _nearest_on_slab(value: float, g: Triple, slack: float, at: Triple, half: Triple) -> tuple[float, Triple]:
    """Least squared gamma in a box over every dose within ``slack`` of a plane, and where it lies.

    The problem is convex. At its optimum the dose difference left over equals ``t`` in ``_descend``, and that
    equation is linear between the values of ``t`` at which a coordinate meets a wall of the box.
    """
    difference, (x, y, z) = _descend(0.0, value, g, at, half)
    if abs(difference) <= slack:
        return x * x + y * y + z * z, (x, y, z)
    if difference < 0:
        value, g = -value, (-g[0], -g[1], -g[2])
    low, above = 0.0, abs(difference) - slack
    high = above
    below = _descend(high, value, g, at, half)[0] - slack - high
    for axis in range(3):
        if g[axis]:
            for wall in (at[axis] - half[axis], at[axis] + half[axis]):
                t = -wall / g[axis]
                if low < t < high:
                    excess = _descend(t, value, g, at, half)[0] - slack - t
                    if excess > 0:
                        low, above = t, excess
                    else:
                        high, below = t, excess
    t = low + (high - low) * above / (above - below)
    x, y, z = _descend(t, value, g, at, half)[1]
    return x * x + y * y + z * z + t * t, (x, y, z)


@njit(cache=True, error_model="numpy")
def _settle(s: tuple[float, ...], centre: Triple, half: Triple, start: Triple) -> float:
    """Squared gamma of a real point near ``start``. Along each axis the surface is a line, solved exactly."""
    x, y, z = start
    value, g = _tangent(s, centre, x, y, z)
    x = _clip(g[0] * (g[0] * x - value) / (1 + g[0] * g[0]), centre[0], half[0])
    value, g = _tangent(s, centre, x, y, z)
    y = _clip(g[1] * (g[1] * y - value) / (1 + g[1] * g[1]), centre[1], half[1])
    value, g = _tangent(s, centre, x, y, z)
    z = _clip(g[2] * (g[2] * z - value) / (1 + g[2] * g[2]), centre[2], half[2])
    value = _tangent(s, centre, x, y, z)[0]
    return x * x + y * y + z * z + value * value


@njit(cache=True, error_model="numpy")
def _search_cell(
    s: tuple[float, ...], centre: Triple, half: Triple, best: float, enough: float, stack: np.ndarray
) -> float:
    """Lower ``best`` to the cell's least squared gamma, halving each box that might hold a better one."""
    at, h, waiting = centre, half, 0
    while True:
        value, g = _tangent(s, centre, at[0], at[1], at[2])
        # How far the surface can stray from its tangent plane in this box, by pair of axes.
        xy = abs(s[4] + s[7] * (at[2] - centre[2])) * h[0] * h[1]
        xz = abs(s[5] + s[7] * (at[1] - centre[1])) * h[0] * h[2]
        yz = abs(s[6] + s[7] * (at[0] - centre[0])) * h[1] * h[2]
        slack = xy + xz + yz + abs(s[7]) * h[0] * h[1] * h[2]
        bound, point = _nearest_on_slab(value, g, slack, at, h)
        if bound < best:
            best = min(best, _settle(s, centre, half, point))
            if best <= enough:
                return best
            undecided = bound <= _PASS < best  # pass or fail is settled exactly, not to ACCURACY
            improvable = enough < _PASS and math.sqrt(best) - math.sqrt(bound) > ACCURACY
            if (undecided or improvable) and slack > _FLAT and waiting < _STACK:
                # Halve the axis that bends most; among equals, the longest.
                tie = slack / (h[0] + h[1] + h[2])
                bend = (xy + xz + tie * h[0], xy + yz + tie * h[1], xz + yz + tie * h[2])
                axis = 0 if bend[0] == max(bend) else 1 if bend[1] == max(bend) else 2
                shift = math.copysign(h[axis] / 2, point[axis] - at[axis])
                move = (shift * (axis == 0), shift * (axis == 1), shift * (axis == 2))
                h = (h[0] - abs(move[0]), h[1] - abs(move[1]), h[2] - abs(move[2]))
                for n in range(3):
                    stack[waiting, n], stack[waiting, 3 + n] = at[n] - move[n], h[n]
                waiting += 1
                at = (at[0] + move[0], at[1] + move[1], at[2] + move[2])
                continue
        if not waiting:
            return best
        waiting -= 1
        at = (stack[waiting, 0], stack[waiting, 1], stack[waiting, 2])
        h = (stack[waiting, 3], stack[waiting, 4], stack[waiting, 5])
