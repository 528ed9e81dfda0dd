"""Converts between a scan and its points in the tank: crossline, inline and depth, in IEC 61217's sense."""

from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model
from ml_engine.formats.scans.model import BeamScan


def to_scan(xyz_mm: np.ndarray, signal: np.ndarray, **facts: Any) -> BeamScan:
    """A scan from (crossline, inline, depth) points; its axis is the direction in which they move."""
    line, position_mm = line_through(xyz_mm)
    return BeamScan.from_points(position_mm=position_mm, signal=signal, **line, **facts)


def line_through(xyz_mm: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The facts that place a scan in the tank, and each point's position along it."""
    if not (np.abs(xyz_mm) <= model.TANK_REACH_MM).all():
        raise InputError(f"a scan has a position beyond {model.TANK_REACH_MM:.0f} mm")
    x_mm, y_mm, z_mm = xyz_mm.T
    across, along, down = np.ptp(xyz_mm, axis=0)
    sideways = max(across, along)
    if down > sideways:
        place = {"offset_mm": _middle(x_mm), "offset_inline_mm": _middle(y_mm)}
        return {"kind": model.DEPTH_DOSE, "fan_line": bool(sideways > 2), **place}, z_mm
    if down > max(2, 0.1 * sideways):
        raise InputError(f"a profile's depth changes by {down:.0f} mm along it")
    line = {"kind": model.PROFILE, "depth_mm": _middle(z_mm)}
    if min(across, along) > max(1, 0.02 * sideways):
        falling = bool((x_mm - x_mm.mean()) @ (y_mm - y_mm.mean()) < 0)
        cosine, sine = np.array([across, -along if falling else along]) / np.hypot(across, along)
        return line | {
            "axis": model.DIAGONAL,
            "falling": falling,
            "diagonal_deg": round(float(np.degrees(np.arctan2(along, across))), 1),
            "offset_mm": _middle(y_mm * cosine - x_mm * sine),
        }, x_mm * cosine + y_mm * sine
    if across >= along:
        return line | {"axis": model.CROSSLINE, "offset_mm": _middle(y_mm)}, x_mm
    return line | {"axis": model.INLINE, "offset_mm": _middle(x_mm)}, y_mm


def _middle(values_mm: np.ndarray) -> float:
    return float(np.median(values_mm).round(1)) + 0.0


def points(scan: BeamScan) -> np.ndarray:
    """Rows of (crossline, inline, depth, percent), for formats that hold relative dose."""
    scan = scan.oriented()
    at_mm, one = scan.position_mm, np.ones_like(scan.position_mm)
    depth_mm, offset_mm = one * (scan.depth_mm or 0.0), one * scan.offset_mm
    cosine, sine = np.cos(np.radians(scan.angle_deg)), np.sin(np.radians(scan.angle_deg))
    columns = {
        model.DEPTH: (offset_mm, one * scan.offset_inline_mm, at_mm),
        model.CROSSLINE: (at_mm, offset_mm, depth_mm),
        model.INLINE: (offset_mm, at_mm, depth_mm),
        model.DIAGONAL: (at_mm * cosine - offset_mm * sine, at_mm * sine + offset_mm * cosine, depth_mm),
    }[scan.axis or ""]
    peak = scan.signal.max()
    on_axis = np.interp(0.0, at_mm, scan.signal) if scan.kind == model.PROFILE else peak
    # A field that misses the axis has only scatter there.
    return np.column_stack([*columns, 100 * scan.signal / (on_axis if on_axis > 0.25 * peak else peak)])
