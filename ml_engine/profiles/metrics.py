"""Width, penumbra, centre, flatness and symmetry of a profile; the landmarks of a depth dose."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import PchipInterpolator

from ml_engine.errors import InputError
from ml_engine.formats.scans.model import DEPTH_DOSE, DIAGONAL, ELECTRONS, BeamScan
from ml_engine.profiles.results import DepthDoseMetrics, Metrics, ProfileMetrics

FLATTENED, FFF, WEDGED = "flattened", "FFF", "wedged"
STEP_MM = 0.1
MIN_POINTS = 7
Curve = Callable[[Any], np.ndarray]


class NotMeasurable(InputError):
    """A scan that has no metrics, such as half a profile."""


def curve(scan: BeamScan) -> Curve:
    """The scan between its points. Unlike straight lines, this does not widen a coarsely sampled edge."""
    spline = PchipInterpolator(scan.position_mm, scan.signal)
    return lambda at_mm: spline(np.clip(at_mm, scan.position_mm[0], scan.position_mm[-1]))


def resample(scan: BeamScan) -> tuple[np.ndarray, np.ndarray]:
    """The scan's positions and signal at even steps of ``STEP_MM``."""
    if len(scan.signal) < MIN_POINTS or np.ptp(scan.position_mm) < 1:
        raise NotMeasurable(f"too short to measure: {len(scan.signal)} point(s)")
    if scan.signal.max() <= 0:
        raise NotMeasurable("it has no signal")
    x_mm = np.arange(scan.position_mm[0], scan.position_mm[-1] + STEP_MM / 2, STEP_MM)
    return x_mm, curve(scan)(x_mm)


def without_strays(scan: BeamScan) -> BeamScan:
    """Leave out readings that stand far from their neighbours, alone or in twos, as no beam's do."""
    if len(scan.signal) < MIN_POINTS:
        return scan
    typical = np.median(sliding_window_view(np.pad(scan.signal, 2, mode="reflect"), 5), axis=1)
    level, excess = typical.max(), scan.signal - typical
    inside = typical > level / 2
    if inside.sum() >= 9:
        # Between coarse steps, the top of a wedge or of a depth dose is a real peak.
        limit = level * (0.05 + 0.03 * inside * np.gradient(scan.position_mm))
    else:  # so is the whole of a field that is only a few points wide
        limit = np.where(inside, np.inf, 0.05 * scan.signal.max())
    excess[[0, -1]] = excess[[0, -1]].clip(min=0)  # a scan may end on a slope
    kept = np.abs(excess) <= limit
    # With more than a few, it is the curve that is rough.
    if kept.all() or level <= 0 or kept.mean() < 0.9:
        return scan
    return replace(scan, position_mm=scan.position_mm[kept], signal=scan.signal[kept])


def outer_crossing(x_mm: np.ndarray, y: np.ndarray, level: float) -> float | None:
    """Where ``y`` first reaches ``level``, coming from its start."""
    index = int(np.argmax(y >= level))
    if index == 0:
        return None
    return float(np.interp(level, y[index - 1 : index + 1], x_mm[index - 1 : index + 1]))


def _edges(x_mm: np.ndarray, y: np.ndarray, level: float) -> tuple[float, float]:
    left_mm, right_mm = outer_crossing(x_mm, y, level), outer_crossing(x_mm[::-1], y[::-1], level)
    if left_mm is None or right_mm is None or right_mm - left_mm < 5 * STEP_MM:
        raise NotMeasurable("partial profile: it does not cross both edges of the field")
    return left_mm, right_mm


def profile_metrics(scan: BeamScan, shape: str | None = None) -> ProfileMetrics:
    """Measure a profile. Give ``shape`` to measure it by the same definitions as another."""
    steady = without_strays(scan)
    x_mm, y = resample(steady)
    # Start low: an FFF shoulder or a wedge's heel can be under half the maximum.
    lowest = min(max(0.3, 1.2 * max(y[0], y[-1]) / y.max()), 0.5)
    left_mm, right_mm = _edges(x_mm, y, lowest * y.max())
    central = _central_value(x_mm, y, left_mm, right_mm)
    shape = shape or _shape(scan, x_mm, y / central, left_mm, right_mm)
    if shape == FLATTENED:
        for _ in range(2):
            halves = (central / 2, central / 2)
            left_mm, right_mm = _edges(x_mm, y, central / 2)
            central = _central_value(x_mm, y, left_mm, right_mm)
    else:
        left_mm, right_mm = _inflections(x_mm, y)
        halves = (float(np.interp(left_mm, x_mm, y)), float(np.interp(right_mm, x_mm, y)))
        central = _central_value(x_mm, y, left_mm, right_mm)
    centre_mm, width_mm = (left_mm + right_mm) / 2, right_mm - left_mm
    readings = y if steady is scan else curve(scan)(x_mm)
    reach_mm = width_mm * (0.3 if scan.axis == DIAGONAL else 0.4)
    return ProfileMetrics(
        shape,
        central,
        left_mm,
        right_mm,
        width_mm,
        centre_mm,
        _penumbra(x_mm, y, halves[0]),
        _penumbra(x_mm[::-1], y[::-1], halves[1]),
        **_top(x_mm, readings / central, centre_mm, reach_mm, shape),
        stray_readings=len(scan.signal) - len(steady.signal),
    )


def _central_value(x_mm: np.ndarray, y: np.ndarray, left_mm: float, right_mm: float) -> float:
    centre_mm, width_mm = (left_mm + right_mm) / 2, right_mm - left_mm
    central = np.interp(centre_mm + np.linspace(-1, 1, 21) * min(0.03 * width_mm, 5), x_mm, y).mean()
    typical = np.median(np.interp(centre_mm + np.linspace(-0.4, 0.4, 81) * width_mm, x_mm, y))
    if max(central, typical) <= 0:
        raise NotMeasurable("it has no signal in the middle of the field")
    return float(
        central if central > 0.9 * typical else typical
    )  # a block on the axis is not the beam's level


def _shape(scan: BeamScan, x_mm: np.ndarray, y: np.ndarray, left_mm: float, right_mm: float) -> str:
    """Tell flattened, FFF and wedged profiles apart by the curve, since files often misstate the filter."""
    width_mm = right_mm - left_mm
    if width_mm < 45 or scan.radiation == ELECTRONS:
        return FLATTENED
    left, right = np.interp([left_mm + 0.2 * width_mm, right_mm - 0.2 * width_mm], x_mm, y)
    if abs(left - right) > (0.04 if scan.wedged else 0.2):
        return WEDGED
    return FFF if (left + right) / 2 < (0.985 if scan.fff else 0.93) else FLATTENED


def _inflections(x_mm: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    from pylinac.core.profile import InflectionDerivativeProfilePhysical  # a second to import

    smoothing = 1.5 / STEP_MM / len(y)  # 1.5 mm, whatever the scan's length
    profile = InflectionDerivativeProfilePhysical(
        y / y.max() * 1e4, dpmm=1 / STEP_MM, edge_smoothing_ratio=smoothing
    )
    try:
        left_mm, right_mm = (
            x_mm[0] + STEP_MM * float(profile.field_edge_idx(side)) for side in ("left", "right")
        )
    except ValueError:  # its search ran off the end of the scan
        left_mm = right_mm = 0.0
    # pylinac finds a steepest point on any curve, also on one that stops inside the field.
    edge, beyond = (np.interp([left_mm - out_mm, right_mm + out_mm], x_mm, y) for out_mm in (0, 20))
    if left_mm >= right_mm or (beyond > 0.75 * edge).any():
        raise NotMeasurable("partial profile: it does not cross both edges of the field")
    return float(left_mm), float(right_mm)


def _penumbra(x_mm: np.ndarray, y: np.ndarray, half: float) -> float | None:
    low_mm, high_mm = outer_crossing(x_mm, y, 0.4 * half), outer_crossing(x_mm, y, 1.6 * half)
    return None if low_mm is None or high_mm is None else abs(high_mm - low_mm)


def _top(x_mm: np.ndarray, y: np.ndarray, centre_mm: float, reach_mm: float, shape: str) -> dict[str, float]:
    if shape == WEDGED:
        return {}
    offsets_mm = np.linspace(0, reach_mm, int(reach_mm / STEP_MM) + 12)
    left, right = (np.interp(centre_mm + side * offsets_mm, x_mm, y) for side in (-1, 1))
    top = {"symmetry_percent": 100 * np.abs(left - right).max()}
    if shape == FLATTENED:
        high, low = max(left.max(), right.max()), max(min(left.min(), right.min()), 0)
        top["flatness_percent"] = 100 * (high - low) / (high + low)
    else:
        middle = np.abs(offsets_mm / reach_mm * 0.8 - 0.5) <= 1 / 6
        rising = np.polyfit(-offsets_mm[middle], left[middle], 1)
        falling = np.polyfit(offsets_mm[middle], right[middle], 1)
        top |= {"slope_left_percent_per_mm": 100 * rising[0], "slope_right_percent_per_mm": 100 * falling[0]}
        if rising[0] > falling[0] and left[-1] + right[-1] > 0:
            top["unflatness"] = 2 / (left[-1] + right[-1])
            top["peak_mm"] = centre_mm + (falling[1] - rising[1]) / (rising[0] - falling[0])
    return {name: float(value) for name, value in top.items()}


def depth_dose_metrics(scan: BeamScan) -> DepthDoseMetrics:
    steady = without_strays(scan)
    x_mm, y = resample(steady)
    peak = int(np.argmax(y))
    if not steady.passes_maximum:
        raise NotMeasurable("partial depth dose: it does not pass through its maximum")
    # The top is flat and noisy: a cubic through it places the maximum better than the highest reading.
    top = y > 0.98 * y[peak]
    if top.sum() > 10:
        y_top = np.polynomial.Polynomial.fit(x_mm[top], y[top], 3)(x_mm[top])
        peak, maximum = np.flatnonzero(top)[np.argmax(y_top)], y_top.max()
    else:
        maximum = y[peak]
    at_100, at_200 = (
        float(100 * np.interp(depth_mm, x_mm, y) / maximum) if x_mm[-1] >= depth_mm - STEP_MM else None
        for depth_mm in (100, 200)
    )
    r50_mm = outer_crossing(x_mm[::-1], y[::-1], maximum / 2) if scan.radiation == ELECTRONS else None
    return DepthDoseMetrics(float(x_mm[peak]), at_100, at_200, r50_mm, len(scan.signal) - len(steady.signal))


def measure(scan: BeamScan, shape: str | None = None) -> tuple[Metrics | None, str | None]:
    """A scan's metrics to six figures, or the reason that it has none."""
    try:
        found = depth_dose_metrics(scan) if scan.kind == DEPTH_DOSE else profile_metrics(scan, shape)
    except NotMeasurable as reason:
        return None, str(reason)
    rounded: dict[str, Any] = {
        name: float(f"{v:.6g}") for name, v in vars(found).items() if isinstance(v, float)
    }
    return replace(found, **rounded), None
