"""Leaf sequences for a simulated target, one function for each technique.

Each takes the beam's-eye view of the target, and a complexity from 0 to 1.
"""

from dataclasses import dataclass

import numpy as np

from ml_engine.simulation.targets import Target, smooth_noise

DYNAMIC_GAP_MM = 0.6  # moving leaves never touch
BIXEL_MM = 2.5
LEAF_MM_PER_DEG = 5.0  # 25 mm/s at the gantry's top speed


@dataclass(frozen=True, eq=False)
class BeamsEyeView:
    target: Target
    gantry_deg: np.ndarray  # one angle, or each of an arc's
    collimator_deg: float
    y_mm: np.ndarray  # the centres of the leaf rows

    @property
    def row_mm(self) -> float:
        return float(np.diff(self.y_mm).min())

    def outline(self, gantry_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.target.outline(gantry_deg, self.collimator_deg, self.y_mm)


@dataclass(frozen=True, eq=False)
class LeafSequence:
    weight: np.ndarray  # (points,), cumulative from 0 to 1
    left_mm: np.ndarray  # (points, rows); NaN in rows that stay shut
    right_mm: np.ndarray
    duty: float  # the share of the MU for which a typical point of the target is lit


def conformal(rng: np.random.Generator, view: BeamsEyeView, complexity: float) -> LeafSequence:
    """Leaves on the outline, at one angle or along an arc."""
    angles = np.resize(view.gantry_deg, max(2, len(view.gantry_deg)))
    left, right = view.outline(angles)
    return LeafSequence(np.linspace(0, 1, len(angles)), *_bridged(left, right), duty=1.0)


def rectangle(rng: np.random.Generator, view: BeamsEyeView, complexity: float) -> LeafSequence:
    """An unshaped field around the outline, sometimes with one edge on the axis."""
    low, high = view.outline(np.repeat(view.gantry_deg, 2))
    shift_mm = np.nanmin(low) * (rng.random() < 0.3)
    lit = np.where(np.isnan(low), np.nan, 1)
    return LeafSequence(
        np.arange(2.0), lit * np.nanmin(low) - shift_mm, lit * np.nanmax(high) - shift_mm, 1.0
    )


def sweeping_gap(rng: np.random.Generator, view: BeamsEyeView, complexity: float) -> LeafSequence:
    """A test pattern: one slit crosses a rectangle. It takes many MU, yet no leaf's side is ever exposed."""
    field = rectangle(rng, view, complexity)
    low, high = field.left_mm[0], field.right_mm[0]
    width_mm = float(np.nanmax(high - low))
    gap_mm = min(60 * 0.05**complexity, width_mm / 2)
    # The slit opens at one edge, crosses, and shuts at the other.
    travel_mm = np.array([0, gap_mm, width_mm, width_mm + gap_mm])[:, None]
    left, right = np.maximum(low + travel_mm - gap_mm, low), np.minimum(low + travel_mm, high)
    weight = travel_mm[:, 0] / (width_mm + gap_mm)
    return LeafSequence(weight, left, np.maximum(right, left + DYNAMIC_GAP_MM), gap_mm / (width_mm + gap_mm))


def sliding_window(rng: np.random.Generator, view: BeamsEyeView, complexity: float) -> LeafSequence:
    x_mm, intensity = _intensity(rng, view, complexity)
    weight = np.linspace(0, 1, int(rng.integers(64, 167)))
    left, right, duty = _sweep(x_mm, intensity, weight, travel_per_mm=rng.uniform(0.003, 0.009))
    return LeafSequence(weight, left, np.maximum(right, left + DYNAMIC_GAP_MM), duty)


def step_and_shoot(rng: np.random.Generator, view: BeamsEyeView, complexity: float) -> LeafSequence:
    count = int(3 + complexity * rng.uniform(8, 22))
    shares = rng.gamma(3.0, size=count)
    if rng.random() < 0.5:  # segments cut from an optimised fluence
        x_mm, intensity = _intensity(rng, view, complexity)
        middles = (np.cumsum(shares) - shares / 2) / shares.sum()
        left, right, duty = _sweep(x_mm, intensity, middles, travel_per_mm=1e-4)
    else:  # apertures optimised directly, the first of them conformal
        low, high = view.outline(np.repeat(view.gantry_deg, count))
        left, right = _apertures(rng, low, high, view.row_mm, complexity, memory=0.3)
        left[0], right[0] = low[0], high[0]
        shares[0] += shares.sum() * 4 * (1 - complexity) ** 4
        duty = float(np.nansum(right - left, axis=1) @ shares / shares.sum() / np.nansum(high[0] - low[0]))
    edges = np.concatenate([[0], np.cumsum(shares)])
    weight = np.repeat(edges / edges[-1], 2)[1:-1]
    return LeafSequence(weight, np.repeat(left, 2, axis=0), np.repeat(right, 2, axis=0), duty)


def vmat(rng: np.random.Generator, view: BeamsEyeView, complexity: float) -> LeafSequence:
    low, high = view.outline(view.gantry_deg)
    target_mm = np.nansum(high - low, axis=1)
    left, right = _apertures(rng, *_bridged(low, high), view.row_mm, complexity, memory=rng.uniform(3, 9))
    reach_mm = LEAF_MM_PER_DEG * abs((view.gantry_deg[1] - view.gantry_deg[0] + 180) % 360 - 180)
    for point in range(1, len(left)):
        for bank in (left, right):
            bank[point] = bank[point].clip(bank[point - 1] - reach_mm, bank[point - 1] + reach_mm)
    right = np.maximum(right, left + DYNAMIC_GAP_MM)
    rate = np.exp(rng.uniform(0.1, 0.5) * smooth_noise(rng, (len(left) - 1, 1), (5, 0))[:, 0])
    weight = np.concatenate([[0], np.cumsum(rate)])
    duty = float(np.nansum(right - left) / target_mm.sum())
    return LeafSequence(weight / weight[-1], left, right, duty)


def _bridged(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the rows that see the target from only some angles nearly shut at the others."""
    low, high, points = low.copy(), high.copy(), np.arange(len(low))
    missing = np.isnan(low)
    for row in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        gap = missing[:, row]
        low[gap, row] = np.interp(points[gap], points[~gap], (low + high)[~gap, row] / 2)
        high[gap, row] = low[gap, row] + DYNAMIC_GAP_MM
    return low, high


def _apertures(
    rng: np.random.Generator,
    low: np.ndarray,
    high: np.ndarray,
    row_mm: float,
    complexity: float,
    memory: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Openings that wander inside the outline; complexity narrows them and sets neighbours apart."""
    together = (memory, rng.uniform(0.7, 1.4) * (22 - 16 * complexity) / row_mm)
    ragged = rng.uniform(0.15, 0.75) * complexity

    def wander() -> np.ndarray:
        shared, own = smooth_noise(rng, low.shape, together), smooth_noise(rng, low.shape, (memory, 0.4))
        return np.sqrt(1 - ragged**2) * shared + ragged * own

    opening = 1 / (1 + np.exp(-(1.7 - 3.4 * complexity + 1.1 * wander())))
    place = (0.5 + 0.4 * wander()).clip(0, 1)
    left = low + (high - low) * (1 - opening) * place
    return left, left + (high - low) * opening


def _intensity(
    rng: np.random.Generator, view: BeamsEyeView, complexity: float
) -> tuple[np.ndarray, np.ndarray]:
    """A fluence like an optimiser's: sloped, dipping over organs, raised at the rim, and noisy."""
    (low,), (high,) = view.outline(view.gantry_deg)
    x_mm = np.arange(np.nanmin(low) - BIXEL_MM, np.nanmax(high) + 2 * BIXEL_MM, BIXEL_MM)
    depth_mm = np.minimum(x_mm - low[:, None], high[:, None] - x_mm)
    row_mm, shape = view.row_mm, depth_mm.shape
    relief = (0.08 + 0.3 * complexity) * smooth_noise(rng, shape, (20 / row_mm, 20 / BIXEL_MM))
    grain_mm = rng.uniform(3, 8)
    relief += 0.42 * complexity**1.5 * smooth_noise(rng, shape, (grain_mm / row_mm, grain_mm / BIXEL_MM))
    relief += rng.uniform(0, 0.5) * complexity * np.exp(-np.abs(depth_mm) / 6)
    organs = view.target.sparing(view.gantry_deg[0], view.collimator_deg, x_mm, view.y_mm)
    spared = min(0.95, 1.3 * complexity) * organs
    return x_mm, np.where(
        depth_mm > 0, np.exp(np.minimum(relief, 0.9 * np.tanh(relief / 0.9))) * (1 - spared), 0
    )


def _sweep(
    x_mm: np.ndarray, intensity: np.ndarray, weight: np.ndarray, travel_per_mm: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Leaves that sweep left to right to give the intensity, all starting and ending together."""
    lit = intensity > 0
    intensity = intensity / intensity[lit].mean()
    covered = np.cumsum(np.maximum(np.diff(intensity, axis=1, prepend=0), 0), axis=1)
    total = float((covered[:, -1] + travel_per_mm * BIXEL_MM * (lit.sum(axis=1) + 1)).max())
    left, right = np.full((2, len(weight), len(intensity)), np.nan)
    for row in np.flatnonzero(lit.any(axis=1)):
        first, last = np.flatnonzero(lit[row])[[0, -1]]
        span = slice(max(first - 1, 0), last + 2)
        x = x_mm[span]
        trailing = covered[row, span] + (total - covered[row, -1]) * (x - x[0]) / (x[-1] - x[0])
        left[:, row] = np.interp(weight * total, trailing, x)
        right[:, row] = np.interp(weight * total, trailing - intensity[row, span], x)
    return left, right, 1 / total
