"""A beam's calculated curves and output factors against measured ones, by MPPG 5.b."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ml_engine.beams.model import BeamModel
from ml_engine.commissioning.curves import TankCurve, open_reach_mm
from ml_engine.commissioning.results import CurveAgreement, FieldSize, Figure, Overlay
from ml_engine.dose.water import water_doses
from ml_engine.formats.scans.model import DEPTH_DOSE, DIAGONAL, BeamScan
from ml_engine.profiles.compare import deviations
from ml_engine.profiles.metrics import NotMeasurable, curve, profile_metrics

_CGY_PER_100_MU = 1e4  # in a gray per MU
# In a wider penumbra, 20% lies on the flat tail, where 1% of dose moves it by millimetres. The tail is judged by dose.
_STEEP_WIDTH_MM = 12.0
_SHOULDER_MM = 10.0  # inside a field's edge


def compare_curves(
    beam: BeamModel, curves: Sequence[TankCurve], held_out: Collection[FieldSize] = ()
) -> list[tuple[CurveAgreement, Overlay]]:
    """Calculate each curve as its detector would have seen it, and say how far that is from the measurement."""
    compared = []
    for one, dose in zip(curves, water_doses(beam, [one.measured.curve for one in curves]), strict=True):
        measured, calculated = one.scan, replace(one.scan, signal=_CGY_PER_100_MU * dose)
        is_held_out = one.field_mm in held_out and not one.wedge
        agreement = CurveAgreement(
            measured.label,
            measured.axis or "",
            measured.depth_mm,
            one.field_mm,
            one.wedge,
            is_held_out,
            curve_errors(measured, calculated),
        )
        compared.append((agreement, _overlay(measured, calculated)))
    return compared


def curve_errors(measured: BeamScan, calculated: BeamScan) -> dict[Figure, float]:
    """The worst difference in each region of a curve. Each of the two may be on its own scale."""
    if measured.kind == DEPTH_DOSE:
        return {"depth_dose_percent": deviations(measured, calculated).high_dose_percent}
    in_field: dict[Figure, float] = {"in_field_percent": _in_field_percent(measured, calculated)}
    if measured.axis == DIAGONAL:
        return in_field
    try:
        wanted, found = profile_metrics(measured), deviations(measured, calculated)
        got = profile_metrics(calculated, wanted.shape)
    except NotMeasurable:
        return in_field
    widths_mm = (
        (wanted.penumbra_left_mm, got.penumbra_left_mm),
        (wanted.penumbra_right_mm, got.penumbra_right_mm),
    )
    errors: dict[Figure, float | None] = {
        "shoulder_percent": found.high_dose_percent,
        "penumbra_position_mm": found.penumbra_mm,
        "penumbra_width_mm": max(
            (abs(a - b) for a, b in widths_mm if a and b and a <= _STEEP_WIDTH_MM), default=None
        ),
        "tail_percent": found.tail_percent,
    }
    return in_field | {figure: error for figure, error in errors.items() if error is not None}


def _in_field_percent(measured: BeamScan, calculated: BeamScan) -> float:
    """The worst local difference inside the shoulders; in a narrow field, in its middle half."""
    overlay, reach_mm = _overlay(measured, calculated), open_reach_mm(measured)
    inside = np.abs(overlay.position_mm) <= max(reach_mm - _SHOULDER_MM, reach_mm / 2)
    ratios = overlay.calculated[inside] / np.maximum(overlay.measured[inside], 0.01 * overlay.measured.max())
    return float(100 * np.abs(ratios - 1).max(initial=0))


def _overlay(measured: BeamScan, calculated: BeamScan) -> Overlay:
    """Profiles meet on the axis, and depth doses at 100 mm."""
    about_mm = np.linspace(-1, 1, 5) + (100 if measured.kind == DEPTH_DOSE else 0)
    reading, dose = (curve(scan)(about_mm).mean() for scan in (measured, calculated))
    return Overlay(measured.position_mm, measured.signal * dose / reading, calculated.signal)
