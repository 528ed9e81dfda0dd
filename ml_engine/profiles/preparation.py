"""Getting scans ready for a beam model: join, shift, centre, smooth and symmetrise.

Each function returns a new scan, in IEC 61217's sense, whose ``processing`` ends with what was done.
One that cannot be done, or that would hide a fault of the beam, raises ``InputError``.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans.model import DEPTH_DOSE, WEDGE_DIRECTIONS, BeamScan
from ml_engine.profiles.metrics import NotMeasurable, curve, profile_metrics, resample

MAX_SHIFT_MM = 10.0
SMOOTHING_MM = (2.0, 30.0)
MIN_OVERLAP_MM = 3.0
MAX_JOIN_MISMATCH_PERCENT = 1.5
MAX_ASYMMETRY_PERCENT = 3.0
_STEEP_PER_MM = 0.02  # of the maximum: a penumbra, the build-up, or an electron beam's fall-off
_MAX_NEIGHBOURS = 100  # on each side of a smoothed reading


def _after(scan: BeamScan, done: str, position_mm: np.ndarray, signal: np.ndarray) -> BeamScan:
    return replace(
        scan, position_mm=position_mm.round(4) + 0.0, signal=signal, processing=(*scan.processing, done)
    )


def shift(scan: BeamScan, by_mm: float) -> BeamScan:
    """Add ``by_mm`` to every position: toward the right or the gun, or deeper for a depth dose."""
    if not abs(by_mm) <= MAX_SHIFT_MM:
        raise InputError(f"a shift may be {MAX_SHIFT_MM:g} mm at most")
    scan = scan.oriented()
    return _after(scan, f"shifted by {by_mm:+g} mm", scan.position_mm + by_mm, scan.signal)


def _centred_profile(scan: BeamScan) -> BeamScan:
    if scan.kind == DEPTH_DOSE:
        raise InputError("it is a depth dose, not a profile")
    if any(scan.field_centre_mm):
        raise InputError("its field is not centred on the beam's axis")
    return scan.oriented()


def centre(scan: BeamScan) -> BeamScan:
    """Move a profile so that the point half way between its edges is at zero."""
    scan = _centred_profile(scan)
    centre_mm = profile_metrics(scan).centre_mm
    if abs(centre_mm) > MAX_SHIFT_MM:
        raise InputError(f"its centre is {abs(centre_mm):.0f} mm off the axis, too far for a set-up error")
    done = f"centred by {round(-centre_mm, 2) + 0.0:+.2f} mm"
    return _after(scan, done, scan.position_mm - centre_mm, scan.signal)


def smooth(scan: BeamScan, width_mm: float = 10.0) -> BeamScan:
    """Replace each reading by a weighted parabola through its neighbours within a window of ``width_mm``.

    The window narrows to nothing where the curve is steep, so penumbras and the build-up keep their shape.
    """
    if not SMOOTHING_MM[0] <= width_mm <= SMOOTHING_MM[1]:
        raise InputError("the smoothing width must be {:g} to {:g} mm".format(*SMOOTHING_MM))
    scan = scan.oriented()
    x_mm, signal = scan.position_mm, scan.signal
    reach_mm = np.minimum(width_mm / 2, _distance_to_steep_mm(scan))
    within = np.searchsorted(x_mm, x_mm + width_mm / 2) - np.searchsorted(x_mm, x_mm - width_mm / 2)
    most = min(int(within.max()), _MAX_NEIGHBOURS)
    index = np.arange(len(x_mm))[:, None] + np.arange(-most, most + 1)
    exists, index = (index >= 0) & (index < len(x_mm)), index.clip(0, len(x_mm) - 1)
    offset = ((x_mm[index] - x_mm[:, None]) / np.maximum(reach_mm, 1e-6)[:, None]).clip(-1, 1)
    weight = exists * (1 - offset**4)
    fitted = (weight > 0.05).sum(axis=1) > 3  # a parabola passes through any three readings
    if not fitted.any():
        raise InputError(f"its readings are too far apart to smooth over {width_mm:g} mm")
    terms = offset[fitted, :, None] ** np.arange(3)
    weighted = (terms * weight[fitted, :, None]).transpose(0, 2, 1)
    smoothed = signal.copy()
    smoothed[fitted] = np.linalg.solve(weighted @ terms, weighted @ signal[index[fitted], None])[:, 0, 0]
    return _after(scan, f"smoothed over {width_mm:g} mm", x_mm, smoothed)


def _distance_to_steep_mm(scan: BeamScan) -> np.ndarray:
    x_mm, signal = resample(scan)
    slope = np.abs(np.interp(x_mm + 1, x_mm, signal) - np.interp(x_mm - 1, x_mm, signal)) / 2
    steep_mm = np.concatenate([[-np.inf], x_mm[slope > _STEEP_PER_MM * signal.max()], [np.inf]])
    after = np.searchsorted(steep_mm, scan.position_mm)
    return np.minimum(steep_mm[after] - scan.position_mm, scan.position_mm - steep_mm[after - 1])


def symmetrise(scan: BeamScan) -> BeamScan:
    """Average a profile with its mirror image about its own centre, or mirror half a profile about the axis."""
    scan = _centred_profile(scan)
    slopes_along = WEDGE_DIRECTIONS.get(scan.wedge_direction or "")
    if scan.wedged and (slopes_along is None or {slopes_along, scan.axis} != set(WEDGE_DIRECTIONS.values())):
        raise InputError("it may run along its wedge's slope")
    try:
        found = profile_metrics(scan)
    except NotMeasurable:
        return _mirrored(scan)
    if found.symmetry_percent is None or found.symmetry_percent > MAX_ASYMMETRY_PERCENT:
        raise InputError(
            f"its sides differ by over {MAX_ASYMMETRY_PERCENT:g}%, which points to the beam or the set-up"
        )
    from_centre_mm = scan.position_mm - found.centre_mm
    side = 1 if from_centre_mm[-1] >= -from_centre_mm[0] else -1  # the longer one
    out_mm = np.unique((side * from_centre_mm).clip(min=0).round(3))
    longer, shorter = (curve(scan)(found.centre_mm + way * out_mm) for way in (side, -side))
    both = out_mm <= (-side * from_centre_mm).max()
    return _unfolded(
        scan, "symmetrised", found.centre_mm, out_mm, np.where(both, (longer + shorter) / 2, longer)
    )


def _mirrored(scan: BeamScan) -> BeamScan:
    resample(scan)  # refuses a scan that is too short or has no signal
    x_mm = scan.position_mm
    side = 1 if x_mm[-1] >= -x_mm[0] else -1
    out_mm = np.unique((side * x_mm).clip(min=0).round(3))
    signal = curve(scan)(side * out_mm)
    if out_mm[0] > 1 or signal[0] < 0.5 * signal.max() or signal[-1] > 0.3 * signal[0]:
        raise InputError("it does not run from the beam's axis to beyond an edge")
    return _unfolded(scan, "mirrored about the axis", 0.0, out_mm, signal)


def _unfolded(scan: BeamScan, done: str, about_mm: float, out_mm: np.ndarray, signal: np.ndarray) -> BeamScan:
    twice = out_mm > 0
    position_mm = about_mm + np.concatenate([-out_mm[twice][::-1], out_mm])
    return _after(scan, done, position_mm, np.concatenate([signal[twice][::-1], signal]))


def _set_up(scan: BeamScan) -> tuple[object, ...]:
    return scan.label, scan.ssd_mm, scan.radiation, scan.wedge_direction, scan.gantry_deg


def join(parts: Sequence[BeamScan]) -> BeamScan:
    """One depth dose from overlapping parts, on the scale of the shallowest and with its set-up.

    Each deeper part is scaled to agree with the curve so far where they overlap, and takes over gradually there.
    """
    if len(parts) < 2 or any(part.kind != DEPTH_DOSE for part in parts):
        raise InputError("a join takes two or more depth doses")
    if len({_set_up(part) for part in parts}) > 1:
        raise InputError("the parts differ in their beam, field, SSD or place in the tank")
    whole, *deeper = sorted(parts, key=lambda part: part.position_mm[0])
    for part in deeper:
        whole = _extended(whole, part)
    return whole


def _extended(upper: BeamScan, lower: BeamScan) -> BeamScan:
    start_mm, end_mm = lower.position_mm[0], upper.position_mm[-1]
    if start_mm <= upper.position_mm[0] or lower.position_mm[-1] <= end_mm:
        raise InputError("one part lies within the other, so joining them adds nothing")
    if end_mm - start_mm < MIN_OVERLAP_MM:
        raise InputError(
            f"the parts must overlap by {MIN_OVERLAP_MM:g} mm, so that one can be scaled to the other"
        )
    shared_mm = np.linspace(start_mm, end_mm, 50)
    above, below = curve(upper)(shared_mm), curve(lower)(shared_mm)
    if min(above.min(), below.min()) <= 0:
        raise InputError("a part has no signal where they overlap")
    scale = above.sum() / below.sum()
    if (mismatch_percent := 100 * np.std(scale * below / above)) > MAX_JOIN_MISMATCH_PERCENT:
        raise InputError(f"the parts differ in shape by {mismatch_percent:.1f}% where they overlap")
    x_mm = np.concatenate([upper.position_mm, lower.position_mm[lower.position_mm > end_mm]])
    share = np.interp(x_mm, [start_mm, end_mm], [0, 1])
    signal = (1 - share) * curve(upper)(x_mm) + share * scale * curve(lower)(x_mm)
    own = [f"deeper part {done}" for done in lower.processing if done not in upper.processing]
    if lower.detector and lower.detector != upper.detector:
        own.append(f"deeper part from {lower.detector}")
    done = f"joined at {start_mm:g} to {end_mm:g} mm with the deeper part scaled by {scale:.4g}"
    return _after(replace(upper, processing=(*upper.processing, *own)), done, x_mm, signal)


def find_parts(scans: Sequence[BeamScan]) -> list[list[int]]:
    """The indices of each run of depth doses of one set-up that overlap, each going deeper than the last.

    Repeats of a whole curve, whose ends differ by a few millimetres, are not such a run.
    """
    by_set_up: dict[tuple[object, ...], list[int]] = {}
    for index, scan in enumerate(scans):
        if scan.kind == DEPTH_DOSE:
            by_set_up.setdefault(_set_up(scan), []).append(index)
    runs: list[list[int]] = []
    for indices in by_set_up.values():
        begun: list[list[int]] = []
        for index in sorted(indices, key=lambda one: tuple(scans[one].position_mm[[0, -1]])):
            if run := next((run for run in begun if _continues(scans[run[-1]], scans[index])), None):
                run.append(index)
            else:
                begun.append([index])
        runs += [run for run in begun if len(run) > 1]
    return runs


def _continues(upper: BeamScan, lower: BeamScan) -> bool:
    further_mm = lower.position_mm[[0, -1]] - upper.position_mm[[0, -1]]
    return bool(further_mm.min() >= 10 and lower.position_mm[0] <= upper.position_mm[-1] + 10)


def with_parts_joined(scans: Sequence[BeamScan]) -> list[BeamScan]:
    """The scans in their order, with each run of ``find_parts`` as one curve in the place of its first part."""
    result: dict[int, BeamScan] = dict(enumerate(scans))
    for run in find_parts(scans):
        result[run[0]] = join([scans[index] for index in run])
        for index in run[1:]:
            del result[index]
    return list(result.values())
