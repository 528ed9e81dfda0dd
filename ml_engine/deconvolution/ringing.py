"""Finding the ripples that a correction adds beside an edge when it removes more blur than there was."""

import numpy as np
from scipy.optimize import isotonic_regression

from ml_engine.formats.scans.model import BeamScan
from ml_engine.profiles.metrics import curve

MAX_OVERSHOOT_PERCENT = 2.0  # MPPG 5.b's tolerance in the high-dose region
_STEP_MM = 0.25


def ringing(
    measured: BeamScan, corrected: BeamScan, left_mm: float, right_mm: float, sigma_mm: float
) -> str | None:
    """What is wrong with a correction that overshoots; None if it does not."""
    percent = overshoot_percent(measured, corrected, left_mm, right_mm, sigma_mm)
    if percent <= MAX_OVERSHOOT_PERCENT:
        return None
    return (
        f"the result overshoots by {percent:.1f}% beside an edge (limit {MAX_OVERSHOOT_PERCENT:g}%), "
        "so the scan is noisy or has less blur than this chamber causes"
    )


def overshoot_percent(
    measured: BeamScan, corrected: BeamScan, left_mm: float, right_mm: float, sigma_mm: float
) -> float:
    """The deepest ripple that the correction added, in percent of the dose at that shoulder.

    Away from an edge, a real shoulder or toe only ever flattens out, whatever a wedge or an FFF beam adds to its
    slope. A ripple is where it steepens again.
    """
    before, after = curve(measured), curve(corrected)
    ripples = [0.0]
    for edge_mm, outward in ((left_mm, -1), (right_mm, 1)):
        shoulder_reach_mm = min(5 * sigma_mm, (right_mm - left_mm) / 2)
        for away, reach_mm, rising in ((-outward, shoulder_reach_mm, 1), (outward, 5 * sigma_mm, -1)):
            at_mm = edge_mm + away * np.arange(sigma_mm / 2, reach_mm, _STEP_MM)
            if len(at_mm) > 2:
                added = _deepest_dip(rising * after(at_mm)) - _deepest_dip(rising * before(at_mm))
                ripples.append(100 * added / (2 * float(before(edge_mm))))
    return max(ripples)


def _deepest_dip(values: np.ndarray) -> float:
    """How far evenly spaced values fall below a string stretched over them."""
    slopes = np.diff(values)
    return float(np.cumsum(isotonic_regression(slopes, increasing=False).x - slopes).max())
