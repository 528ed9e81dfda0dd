"""Three classical deconvolutions with a Gaussian response, as comparisons for the network.

Their settings gave the smallest penumbra error on simulated CC13 scans.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage, optimize, special

from ml_engine.deconvolution.inputs import Design, smooth
from ml_engine.formats.scans.model import BeamScan
from ml_engine.profiles.metrics import profile_metrics

GRID_STEP_MM = 0.25


def _even(scan: BeamScan) -> tuple[np.ndarray, np.ndarray]:
    x_mm = np.arange(scan.position_mm[0], scan.position_mm[-1], GRID_STEP_MM)
    return x_mm, smooth(scan, Design().smoothing_mm)(x_mm)


def fourier(scan: BeamScan, sigma_mm: float, cutoff: float = 2.6) -> BeamScan:
    """Divide by the response's spectrum, rolling off at ``cutoff / sigma_mm`` radians a millimetre."""
    x_mm, y = _even(scan)
    phase = np.minimum(np.pi * np.arange(len(y)) / (len(y) * GRID_STEP_MM) * sigma_mm, 2 * cutoff)
    gain = np.exp(phase**2 / 2) * np.exp(-((phase / cutoff) ** 8))
    return replace(scan, position_mm=x_mm, signal=fft.idct(fft.dct(y) * gain), corrected="Fourier")


def van_cittert(scan: BeamScan, sigma_mm: float, iterations: int = 10) -> BeamScan:
    """Add back, again and again, what blurring the estimate fails to explain."""
    x_mm, y = _even(scan)
    estimate = y.copy()
    for _ in range(iterations):
        estimate += y - ndimage.gaussian_filter1d(estimate, sigma_mm / GRID_STEP_MM, mode="nearest")
    return replace(scan, position_mm=x_mm, signal=estimate, corrected="van Cittert")


def analytical(scan: BeamScan, sigma_mm: float, narrowest_mm: float = 0.8) -> BeamScan:
    """Fit three pairs of error-function edges, whose widths the response adds to in quadrature.

    What the fit does not explain, such as horns, is carried over unchanged.
    """
    x_mm, y = _even(scan)
    found = profile_metrics(scan)
    near = np.minimum(np.abs(x_mm - found.left_mm), np.abs(x_mm - found.right_mm)) < 20

    def terms(at_mm: np.ndarray, shape: np.ndarray, blur_mm: float) -> np.ndarray:
        widths_mm = np.hypot(shape[2:], blur_mm)
        left, right = (special.ndtr((at_mm[:, None] - edge_mm) / widths_mm) for edge_mm in shape[:2])
        return np.column_stack([left - right, np.ones(len(at_mm))])

    def solve(shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        basis = terms(x_mm[near], shape, sigma_mm)
        amounts = optimize.nnls(basis, y[near])[0]
        return amounts, basis @ amounts - y[near]

    start = np.array([found.left_mm, found.right_mm, narrowest_mm + 0.7, 5, 20])
    bounds = [*(start[:2] - 3), *[narrowest_mm] * 3], [*(start[:2] + 3), 100, 100, 100]
    shape = optimize.least_squares(
        lambda trial: solve(trial)[1], start, bounds=bounds, xtol=1e-5, ftol=1e-5
    ).x
    change = (terms(x_mm, shape, 0) - terms(x_mm, shape, sigma_mm)) @ solve(shape)[0]
    return replace(scan, position_mm=x_mm, signal=y + change, corrected="analytical fit")


METHODS: dict[str, Callable[[BeamScan, float], BeamScan]] = {
    "Fourier": fourier,
    "van Cittert": van_cittert,
    "analytical fit": analytical,
}
