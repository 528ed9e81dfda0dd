"""Turns a scan into the network's inputs: a smoothing spline, then a sliding window."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import solveh_banded

from ml_engine.formats.scans.model import BeamScan
from ml_engine.profiles.metrics import Curve


@dataclass(frozen=True)
class Design:
    """The shape of a three-layer network and of what it is fed."""

    inputs: int = 21
    spacing_mm: float = 1.0
    hidden: int = 12
    # Local: inputs relative to the window's centre and scaled by its maximum, shown both ways round, and the
    # output added to the reading. Otherwise the profile, normalised to its maximum, goes in and comes out.
    local: bool = True
    smoothing_mm: float = 0.6


# Schönfeld et al. (2021). Their spline parameter of 0.95 at 0.3 mm steps is this smoothing length.
PAPER = Design(inputs=9, spacing_mm=0.3, hidden=14, local=False, smoothing_mm=(0.3 * 0.05 / 0.95) ** 0.25)


@dataclass(frozen=True)
class Windows:
    """The corrected reading is ``base + scale * network(views)``."""

    views: np.ndarray  # points × views × inputs
    base: np.ndarray
    scale: np.ndarray


def smooth(scan: BeamScan, smoothing_mm: float) -> Curve:
    """Reinsch's smoothing spline, with points weighted by their spacing so that the step does not matter.

    SciPy's ``make_smoothing_spline`` gives the same curve and takes most of a correction's time.
    """
    x_mm, y = scan.position_mm, scan.signal
    h = np.diff(x_mm)
    slack = smoothing_mm**4 / np.gradient(x_mm)
    a, c = 1 / h[:-1], 1 / h[1:]
    b = -a - c
    bands = np.zeros((3, len(y) - 2))
    bands[0] = (h[:-1] + h[1:]) / 3 + a * a * slack[:-2] + b * b * slack[1:-1] + c * c * slack[2:]
    bands[1, :-1] = h[1:-1] / 6 + b[:-1] * a[1:] * slack[1:-2] + c[:-1] * b[1:] * slack[2:-1]
    bands[2, :-2] = c[:-2] * a[2:] * slack[2:-2]
    curvature = np.pad(solveh_banded(bands, np.diff(np.diff(y) / h), lower=True), 1)
    spline = CubicSpline(x_mm, y - slack * np.diff(np.pad(np.diff(curvature) / h, 1)), bc_type="natural")
    return lambda at_mm: spline(np.clip(at_mm, x_mm[0], x_mm[-1]))


def windows(smoothed: Curve, peak: float, at_mm: np.ndarray, design: Design) -> Windows:
    """Cut a window of readings around each position, scaled as the design says."""
    half = design.inputs // 2
    readings = smoothed(at_mm[:, None] + design.spacing_mm * np.arange(-half, half + 1))
    if not design.local:
        return Windows(readings[:, None] / peak, np.zeros(len(at_mm)), np.full(len(at_mm), peak))
    base, scale = readings[:, half], np.maximum(readings.max(axis=1), 0.01 * peak)
    relative = (readings - base[:, None]) / scale[:, None]
    return Windows(np.stack([relative, relative[:, ::-1]], axis=1), base, scale)
