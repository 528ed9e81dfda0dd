"""Scans, as they come from the tank, turned into the curves that a beam is fitted to and checked against."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ml_engine.beams.model import SOURCE_AXIS_MM
from ml_engine.commissioning.inputs import FitInputs
from ml_engine.commissioning.results import FieldSize, LeftOut
from ml_engine.commissioning.selection import FiledScan, Files, detector_blurs_mm, scans_of_beam
from ml_engine.dose.fitting import MeasuredCurve
from ml_engine.dose.water import WaterCurve
from ml_engine.errors import InputError
from ml_engine.formats.scans import model as tank
from ml_engine.formats.scans.model import BeamScan
from ml_engine.profiles import preparation
from ml_engine.profiles.detectors import CATALOGUE, DetectorSpec
from ml_engine.profiles.metrics import (
    NotMeasurable,
    curve,
    depth_dose_metrics,
    profile_metrics,
    without_strays,
)

MAX_CURVES = 1000
FIELD_RANGE_MM = (20.0, 400.0)  # a smaller field is only a few voxels wide
SSD_RANGE_MM = (700.0, 1200.0)
DEPTH_RANGE_MM = (5.0, 400.0)  # of a profile; a depth dose is cut off at the deeper end
_PRIMARY_RADIUS_MM = 235.0
_WRONG_WIDTH = "check its SSD, depth and field size"
_NO_SSD = "its SSD is not stated"


@dataclass(frozen=True)
class TankCurve:
    """A scan as it is used, and the same points as the engine takes them."""

    scan: BeamScan
    measured: MeasuredCurve

    @property
    def field_mm(self) -> FieldSize:
        return self.measured.curve.field_mm

    @property
    def wedge(self) -> str:
        return self.measured.curve.wedge


@dataclass(frozen=True)
class Curves:
    used: list[TankCurve]
    left_out: list[LeftOut]
    notes: list[str]  # what had to be assumed

    @property
    def of_wrong_width(self) -> list[LeftOut]:
        """These may be described wrongly, or may show a fault of the linac."""
        return _of_wrong_width(self.left_out)


def _of_wrong_width(left_out: list[LeftOut]) -> list[LeftOut]:
    return [one for one in left_out if one.reason.endswith(_WRONG_WIDTH)]


class NeedsSsd(InputError):
    """None of the beam's scans states its SSD."""


def curves_of(
    files: Files,
    energy: str,
    mlc: str,
    *,
    ssd_mm: float | None = None,
    wedges: Mapping[float, str] | None = None,
    by_leaves: bool = False,
    only_stated: bool = False,
    catalogue: Sequence[DetectorSpec] = CATALOGUE,
) -> Curves:
    """One beam's usable scans, with depth doses joined and profiles centred. There may be none.

    ``ssd_mm`` is for scans that state none. ``wedges`` names, by its angle, each wedge whose scans are wanted.
    """
    chosen = scans_of_beam(files, energy, only_stated=only_stated)
    if len(chosen.scans) > MAX_CURVES:
        raise InputError(
            f"there are {len(chosen.scans):,} scans of {energy}; at most {MAX_CURVES:,} are taken"
        )
    left_out = [LeftOut(one.file, one.scan.label, reason) for one, reason in chosen.doubtful]
    scans = [one._replace(scan=replace(one.scan, ssd_mm=one.scan.ssd_mm or ssd_mm)) for one in chosen.scans]
    ready = []
    for file, scan in _joined(scans):
        try:
            _check_set_up(scan, wedges or {})
            ready.append(
                FiledScan(file, _depth_dose(scan) if scan.kind == tank.DEPTH_DOSE else _profile(scan))
            )
        except InputError as error:
            left_out.append(LeftOut(file, scan.label, str(error)))
    _refuse_a_wrong_ssd(ready, left_out, energy)
    blurs_mm, notes = detector_blurs_mm(ready, mlc, catalogue)
    used = []
    for (_, scan), blur_mm in zip(ready, blurs_mm, strict=True):
        wedge = (wedges or {})[scan.wedge_deg] if scan.wedged else ""
        laid = _thin_edge_to_gun(scan) if wedge else scan
        assert laid.field_mm and scan.ssd_mm
        water = WaterCurve(laid.field_mm, scan.ssd_mm, _points_mm(laid), wedge, by_leaves, blur_mm)
        used.append(
            TankCurve(
                scan,
                MeasuredCurve(water, "profile" if scan.kind == tank.PROFILE else "depth_dose", scan.signal),
            )
        )
    return Curves(used, left_out, [*chosen.notes, *notes])


def curves_to_fit(files: Files, inputs: FitInputs, catalogue: Sequence[DetectorSpec] = CATALOGUE) -> Curves:
    """The curves for a fit. Raises InputError, saying what is there instead, if they are too few for one."""
    wedges = {wedge.angle_deg: wedge.name for wedge in inputs.wedges}
    if min(len(wedges), len({name.casefold() for name in wedges.values()})) < len(inputs.wedges):
        raise InputError("two wedges have the same angle or the same ID, so their scans cannot be told apart")
    curves = curves_of(
        files,
        inputs.energy,
        inputs.mlc,
        ssd_mm=inputs.ssd_mm,
        wedges=wedges,
        by_leaves=inputs.by_leaves,
        catalogue=catalogue,
    )
    if all(one.wedge for one in curves.used):
        if curves.left_out:
            reason, _ = Counter(one.reason for one in curves.left_out).most_common(1)[0]
            raise InputError(f"no open field's scan of {inputs.energy} can be used, most often as {reason}")
        beams = sorted({scan.beam for scans in files.values() for scan in scans} - {""})
        found = f"; their files say {', '.join(beams)}" if beams else ""
        raise InputError(f"none of the scans is of an open field of {inputs.energy}{found}")
    for wedge in inputs.wedges:
        # Along its slope, a profile's points differ in their inline position.
        if not any(
            one.measured.curve.points_mm[:, 1].any() for one in curves.used if one.wedge == wedge.name
        ):
            raise InputError(f"no usable profile runs along the slope of the {wedge.angle_deg:g}° wedge")
    return curves


def _joined(scans: list[FiledScan]) -> list[FiledScan]:
    """Parts that do not fit together stay as they are, to be judged each by itself."""
    result = dict(enumerate(scans))
    for first, *others in preparation.find_parts([one.scan for one in scans]):
        with suppress(InputError):
            whole = preparation.join([scans[index].scan for index in (first, *others)])
            result[first] = FiledScan(scans[first].file, whole)
            for index in others:
                del result[index]
    return list(result.values())


def _check_set_up(scan: BeamScan, wedges: Mapping[float, str]) -> None:
    low_mm, high_mm = FIELD_RANGE_MM
    is_profile, off_axis_mm = scan.kind == tank.PROFILE, max(abs(scan.offset_mm), abs(scan.offset_inline_mm))
    faults = {
        "it was not measured in water": scan.medium != tank.WATER or scan.detector_class == tank.ARRAY,
        "a block or another accessory was in the beam": bool(scan.accessories),
        "it is of a kind that only a planning system takes": scan.w2cad_type
        not in (None, *tank.PLAIN_W2CAD_TYPES),
        "its field size is not stated": not scan.field_mm,
        "its field is not a rectangle about the axis, square to the tank": scan.field_shape
        != tank.RECTANGULAR
        or any(scan.field_centre_mm)
        or scan.turned,
        f"fields under {low_mm:g} mm or over {high_mm:g} mm are not modelled": not all(
            low_mm <= side_mm <= high_mm for side_mm in scan.field_mm or ()
        ),
        "it runs along an edge of the field, or outside it": off_axis_mm > 0.4 * min(scan.field_mm or (0,)),
        "it follows a fan line": scan.fan_line,
        "its direction or its depth is not stated": is_profile and None in (scan.axis, scan.depth_mm),
        "profiles are taken from {:g} to {:g} mm deep".format(*DEPTH_RANGE_MM): is_profile
        and not DEPTH_RANGE_MM[0] <= (scan.depth_mm or 0) <= DEPTH_RANGE_MM[1],
        "its wedge's angle is not stated": scan.wedged and not scan.wedge_deg,
        "no factor is given for its wedge": scan.wedged and scan.wedge_deg not in wedges,
        "it runs diagonally or off the axis under a wedge": scan.wedged
        and (scan.axis == tank.DIAGONAL or off_axis_mm > 1),
        "its isocentre is not 1000 mm from the source": abs(
            (scan.isocentre_mm or SOURCE_AXIS_MM) - SOURCE_AXIS_MM
        )
        > 5,
        _NO_SSD: not scan.ssd_mm,
        "its SSD is not between {:g} and {:g} mm".format(*SSD_RANGE_MM): not SSD_RANGE_MM[0]
        <= (scan.ssd_mm or 0)
        <= SSD_RANGE_MM[1],
    }
    if fault := next((words for words, applies in faults.items() if applies), None):
        raise InputError(fault)


def _depth_dose(scan: BeamScan) -> BeamScan:
    scan = without_strays(scan)
    in_water = (scan.position_mm >= 0) & (scan.position_mm <= DEPTH_RANGE_MM[1])
    scan = replace(scan, position_mm=scan.position_mm[in_water], signal=scan.signal[in_water])
    if depth_dose_metrics(scan).pdd_100_percent is None:
        raise InputError("it stops short of 100 mm, and no deeper part fits on to it")
    return scan


def _half_width_mm(scan: BeamScan) -> float:
    """How far along a profile its field's nominal edge lies from the axis."""
    assert scan.field_mm and scan.ssd_mm and scan.depth_mm is not None
    halves_mm = np.array(scan.field_mm) / 2 * (scan.ssd_mm + scan.depth_mm) / SOURCE_AXIS_MM
    return float(min(halves_mm / np.maximum(np.abs(_direction(scan)), 1e-9)))


def open_reach_mm(scan: BeamScan) -> float:
    """The same, unless the primary collimator ends the beam sooner, as it does in a large field's corners."""
    assert scan.ssd_mm and scan.depth_mm is not None
    return min(_half_width_mm(scan), _PRIMARY_RADIUS_MM * (scan.ssd_mm + scan.depth_mm) / SOURCE_AXIS_MM)


def _direction(scan: BeamScan) -> np.ndarray:
    """A profile's unit vector: crossline, inline."""
    angle = np.radians({tank.CROSSLINE: 0, tank.INLINE: 90}.get(scan.axis or "", scan.angle_deg))
    return np.array([np.cos(angle), np.sin(angle)]).round(12)


def _profile(scan: BeamScan) -> BeamScan:
    """A whole profile is centred. Half of one, or one that ends inside the field, is taken where it lies."""
    scan = without_strays(scan.oriented())
    reach_mm = _half_width_mm(scan)
    try:
        width_mm = profile_metrics(scan).width_mm
    except NotMeasurable:
        x_mm = scan.position_mm
        if x_mm[0] > 0 or x_mm[-1] < 0 or np.abs(x_mm).max() < reach_mm / 2 or len(x_mm) < 7:
            raise InputError("it does not run from the beam's axis to half way to an edge") from None
        if curve(scan)(0.0) < 0.3 * scan.signal.max() or scan.signal.max() <= 0:
            raise InputError("it has no signal on the beam's axis") from None
        return scan
    if open_reach_mm(scan) == reach_mm and abs(width_mm - 2 * reach_mm) > 3 + 0.04 * reach_mm:
        raise InputError(
            f"it is {width_mm:.0f} mm wide where {2 * reach_mm:.0f} mm is expected: {_WRONG_WIDTH}"
        )
    return preparation.centre(scan)


def _refuse_a_wrong_ssd(ready: list[FiledScan], left_out: list[LeftOut], energy: str) -> None:
    """Depth doses do not show a wrong SSD, so they cannot be trusted when most profiles do."""
    if not ready and any(one.reason == _NO_SSD for one in left_out):
        raise NeedsSsd(f"the scans of {energy} do not state their SSD")
    wrong = _of_wrong_width(left_out)
    if len(wrong) > Counter(one.scan.kind for one in ready)[tank.PROFILE]:
        raise InputError(
            f"most profiles have the wrong width for their set-up. In {wrong[-1].file}, of “{wrong[-1].scan}”, "
            f"{wrong[-1].reason}"
        )


def _thin_edge_to_gun(scan: BeamScan) -> BeamScan:
    """A wedged scan as if the collimator had been turned to point the thin edge to the gun, as the engine has it.

    A profile's own slope says where that edge was, since files often do not.
    """
    assert scan.field_mm
    slope_axis, sign = tank.WEDGE_DIRECTIONS.get(scan.wedge_direction or "", tank.INLINE), 1
    if scan.kind == tank.PROFILE:
        out_mm = min(0.6 * _half_width_mm(scan), np.abs(scan.position_mm).max())
        before, middle, after = curve(scan)(np.array([-out_mm, 0, out_mm]))
        # A wedge tilts the dose by about the depth dose's 0.4% a millimetre, times the tangent of its angle.
        is_along = abs(after - before) / middle > 0.002 * out_mm * np.tan(np.radians(scan.wedge_deg))
        across = tank.INLINE if scan.axis == tank.CROSSLINE else tank.CROSSLINE
        slope_axis = (scan.axis or "") if is_along else across
        sign = -1 if is_along and after < before else 1
        scan = replace(scan, axis=tank.INLINE if is_along else tank.CROSSLINE)
    assert scan.field_mm
    field_mm = scan.field_mm if slope_axis == tank.INLINE else (scan.field_mm[1], scan.field_mm[0])
    return replace(scan, field_mm=field_mm, position_mm=sign * scan.position_mm)


def _points_mm(scan: BeamScan) -> np.ndarray:
    """Each reading's depth, inline and crossline position."""
    if scan.kind == tank.DEPTH_DOSE:
        return np.stack(np.broadcast_arrays(scan.position_mm, scan.offset_inline_mm, scan.offset_mm), axis=1)
    along = _direction(scan)
    crossline_mm, inline_mm = along[:, None] * scan.position_mm + np.abs(along[::-1, None]) * scan.offset_mm
    return np.stack(np.broadcast_arrays(scan.depth_mm or 0.0, inline_mm, crossline_mm), axis=1)
