"""Correcting a scan: whether to, doing it, and checking the result."""

from dataclasses import dataclass, replace

import numpy as np

from ml_engine.deconvolution.inputs import smooth
from ml_engine.deconvolution.model import Model
from ml_engine.deconvolution.ringing import ringing
from ml_engine.formats.scans.model import CHAMBER, DEPTH_DOSE, DIAGONAL, ELECTRONS, WATER, BeamScan
from ml_engine.profiles.detectors import DetectorSpec, names_a_model
from ml_engine.profiles.metrics import Curve, NotMeasurable, curve, profile_metrics, resample
from ml_engine.profiles.results import ProfileMetrics

MAX_REBLUR_PERCENT = 2.0
# Measured by benchmarks.deconvolution_accuracy: beyond this the error grows quickly.
MAX_STEP_IN_SIGMAS = 1.6
_CHECK_STEP_MM = 0.25
_NARROWEST_UNSTATED_MM = 6.0  # a 3 mm field, which is outside every model's range, can come out this wide


@dataclass(frozen=True)
class Deconvolved:
    """A scan after deconvolution, or as it was with the reason that it was skipped."""

    scan: BeamScan  # corrected, or as it was
    skipped: str | None = None
    reblur_percent: float | None = None  # largest gap between the result, blurred again, and the measurement
    shape: str | None = None  # measure the result by the same definitions as the measurement
    model: Model | None = None


def reason_to_skip(scan: BeamScan, detector: DetectorSpec | None) -> str | None:
    """Why no model at all may correct this scan, or None if one might."""
    kind = (
        scan.detector_class if scan.detector_class not in (None, CHAMBER) or not detector else detector.kind
    )
    if scan.kind == DEPTH_DOSE:
        return "a depth dose, not a profile"
    if scan.corrected:
        return "already corrected"
    if kind not in (None, CHAMBER):
        return f"not from an ion chamber ({kind})"
    if scan.radiation == ELECTRONS:
        return "outside the model's range: an electron beam"
    if scan.processing:
        return f"already corrected in the scanning software ({', '.join(scan.processing)}): use the raw scan"
    if scan.medium != WATER:
        return f"outside the model's range: scanned in {scan.medium}, not in water"
    if scan.accessories:
        return f"outside the model's range: scanned with {' and '.join(scan.accessories)}"
    if scan.turned:
        return (
            f"outside the model's range: with the collimator at {scan.collimator_deg:g}°, edges are oblique"
        )
    if scan.axis == DIAGONAL:
        return "outside the model's range: a diagonal, which crosses the field's corners"
    if detector is None and names_a_model(scan.detector):
        return f"the detector is not known: {scan.detector!r} is not a model in the catalogue"
    return None if detector else "the detector is not known: the file does not name it"


def max_step_mm(model: Model, width_mm: float) -> float:
    """The longest step in a penumbra. Steps longer than training's need a field of six steps or more."""
    return max(model.ranges.max_step_mm, min(MAX_STEP_IN_SIGMAS * model.response.sigma_mm, width_mm / 6))


def out_of_range(scan: BeamScan, found: ProfileMetrics, model: Model) -> str | None:
    """Why this model may not correct this profile, or None if it may."""
    ranges = model.ranges
    if found.penumbra_left_mm is None or found.penumbra_right_mm is None:
        return "partial profile: it stops inside a penumbra"
    if (
        min(found.left_mm - scan.position_mm[0], scan.position_mm[-1] - found.right_mm)
        < 3 * model.response.sigma_mm
    ):
        return "partial profile: it stops too close to the field's edge"
    limit_mm = max_step_mm(model, found.width_mm)
    for edge_mm in (found.left_mm, found.right_mm):
        reach_mm = 1.5 * model.response.sigma_mm
        near = (scan.position_mm[1:] > edge_mm - reach_mm) & (scan.position_mm[:-1] < edge_mm + reach_mm)
        if (step_mm := np.diff(scan.position_mm)[near].max()) > limit_mm + 0.05:
            return f"too coarsely sampled: {step_mm:.1f} mm steps in the penumbra, over {limit_mm:.1f} mm"
    for name, value, (low, high), unit in (
        ("field size", scan.field_mm and min(scan.field_mm), ranges.field_mm, "mm"),
        ("measured width", found.width_mm, ranges.width_mm, "mm"),
        ("depth", scan.depth_mm, ranges.depth_mm, "mm"),
        ("energy", scan.energy, ranges.energy, "MV"),
    ):
        if isinstance(value, int | float) and not 0.99 * low <= value <= 1.01 * high:
            return f"outside the model's range: {name} {value:.4g} {unit}, not {low:g} to {high:g} {unit}"
    if (penumbra_mm := min(found.penumbra_left_mm, found.penumbra_right_mm)) < ranges.min_penumbra_mm:
        return f"a {penumbra_mm:.1f} mm penumbra is sharper than this chamber can measure: check the detector"
    return None


def output_positions(scan: BeamScan) -> np.ndarray:
    """The scan's own positions, with more where a step on an edge is too long to hold the sharper curve."""
    steps_mm = np.diff(scan.position_mm)
    steep = np.abs(np.diff(scan.signal)) / steps_mm > 0.01 * scan.signal.max()
    long = np.flatnonzero(steep & (steps_mm > 1.25))
    added = [
        (scan.position_mm[i] + np.linspace(0, steps_mm[i], int(steps_mm[i] + 1.75))[1:-1]).round(2)
        for i in long
    ]
    return np.unique(np.concatenate([scan.position_mm, *added]))


def sharpen(scan: BeamScan, model: Model, smoothed: Curve | None = None) -> BeamScan:
    """Apply the network, with no checks."""
    at_mm = output_positions(scan)
    signal = model.apply(smoothed or smooth(scan, model.design.smoothing_mm), scan.signal.max(), at_mm)
    return replace(scan, position_mm=at_mm, signal=np.maximum(signal, 0), corrected=model.label)


def deconvolve(scan: BeamScan, detector: DetectorSpec | None, *models: Model) -> Deconvolved:
    """Correct a scan with the first of the detector's models that covers it, or say why not."""
    if reason := reason_to_skip(scan, detector):
        return Deconvolved(scan, reason)
    try:
        found = profile_metrics(scan)
    except NotMeasurable as error:
        return Deconvolved(scan, str(error))
    reason = "there is no model for this chamber"
    for model in models:
        if (reason := out_of_range(scan, found, model)) is None:
            return replace(_checked(scan, found, model), shape=found.shape, model=model)
    return Deconvolved(scan, reason)


def _half_maximum_width_mm(scan: BeamScan) -> float:
    x_mm, signal = resample(scan)
    return float(np.ptp(x_mm[signal >= signal.max() / 2]))


def _checked(scan: BeamScan, found: ProfileMetrics, model: Model) -> Deconvolved:
    smoothed = smooth(scan, model.design.smoothing_mm)
    result = sharpen(scan, model, smoothed)
    # Every field much narrower than the chamber measures the same width, so only the result shows one.
    narrowest_mm = max(0.9 * model.ranges.field_mm[0], _NARROWEST_UNSTATED_MM)
    if not scan.field_mm and (width_mm := _half_maximum_width_mm(result)) < narrowest_mm:
        return Deconvolved(scan, f"outside the model's range: the field is only about {width_mm:.0f} mm wide")
    x_mm = np.arange(scan.position_mm[0], scan.position_mm[-1], _CHECK_STEP_MM)
    again = model.response.blur(curve(result)(x_mm), _CHECK_STEP_MM)
    # Against the readings themselves, so that a spike which the spline hid is seen too.
    gap = np.interp(scan.position_mm, x_mm, again) - (scan.signal + smoothed(scan.position_mm)) / 2
    percent = float(100 * np.abs(gap).max() / scan.signal.max())
    if percent > MAX_REBLUR_PERCENT:
        reason = f"failed its check: blurred again, the result is {percent:.1f}% from the measurement"
        return Deconvolved(scan, f"{reason} (limit {MAX_REBLUR_PERCENT:g}%)", percent)
    if overshoot := ringing(scan, result, found.left_mm, found.right_mm, model.response.sigma_mm):
        return Deconvolved(scan, f"failed its check: {overshoot}", percent)
    return Deconvolved(result, None, percent)
