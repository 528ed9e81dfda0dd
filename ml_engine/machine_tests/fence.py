"""A picket fence's result, with the doubts that keep it from passing."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from ml_engine.delivery.faults import leaf_numbers
from ml_engine.delivery.mlc import mlc_key
from ml_engine.delivery.model import PlanBeam
from ml_engine.machine_tests.fence_readings import Readings, Setting, read_by_best_leaves, set_up
from ml_engine.machine_tests.frame import Frame
from ml_engine.machine_tests.leaves import MLCI, Leaves
from ml_engine.machine_tests.results import ImageHeader, LeafPair, PicketFence

_LEAST_PAIRS = 8
_UNEVEN_MM = 3.0  # a picket further than this from an even place was probably planned there
_SCALE_ERROR = 0.015
_BEYOND_GAP_MM = (-0.5, 4.0)  # what blur and rounded leaf ends can add to a picket's width
_PANEL_SAG_MM = 2.0


def measure_fence(
    frame: Frame, header: ImageHeader, mlc: str, beam: PlanBeam | None
) -> tuple[PicketFence, Frame, Leaves]:
    """The result, with the upright image and the leaves that it was measured by."""
    setting = set_up(frame, header, beam)
    given = Leaves.of_model(mlc_key(mlc)) if mlc else None
    layers_mm = [layer.boundaries_mm for layer in beam.delivery.layers] if beam else []
    stated = Leaves.of_plan(layers_mm) if layers_mm else given
    readings = read_by_best_leaves(setting, stated)
    leaves = readings.leaves
    errors_mm, doubts = _picket_errors_mm(readings.pickets_mm, setting)
    doubts += _doubts(setting, readings)
    notes = list(_notes(setting, readings, stated))
    # Elekta's older head is not among the models, so a clinic can only have named its nearest.
    for other in filter(None, (stated, given)):
        if other.label != leaves.label and not (leaves is MLCI and other.key in ("agility", "millennium80")):
            doubts.append(
                f"The {other.label} is named as its MLC, but the image or plan shows the {leaves.label}."
            )
    pairs = tuple(_pairs(readings))
    result = PicketFence(
        mlc=leaves.key,
        pairs=leaves.pairs,
        angles=header.angles,
        leaves=pairs,
        is_numbering_known=setting.is_turn_known and len(leaves.layers_mm) == 1,
        pickets_mm=_rounded(readings.pickets_mm),
        picket_errors_mm=_rounded(errors_mm),
        picket_width_mm=round(readings.width_mm, 3),
        max_offset_mm=max(abs(one.offset_mm) for one in pairs),
        max_gap_mm=max(abs(one.gap_mm) for one in pairs),
        lost_pairs=tuple(np.unique(readings.lost).tolist()),
        picket_gaps_mm=_rounded(readings.widths_mm - readings.width_mm),
        doubts=tuple(dict.fromkeys(doubts)),
        notes=tuple(notes),
    )
    return result, setting.upright.moved(-1j * setting.lines.shift_mm), leaves


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple((np.round(values, 3) + 0.0).tolist())


def _pairs(readings: Readings) -> Iterator[LeafPair]:
    numbers = leaf_numbers(readings.leaves.pairs)
    for pair in np.unique(readings.pairs).tolist():
        tables = readings.offsets_mm[readings.pairs == pair], readings.gaps_mm[readings.pairs == pair]
        offset_mm, gap_mm = (float(max(table.mean(axis=1), key=abs)) for table in tables)
        worst_offset_mm, worst_gap_mm = (float(max(table.flat, key=abs)) for table in tables)
        yield LeafPair(
            pair=pair,
            number=numbers[pair],
            offset_mm=round(offset_mm, 3),
            gap_mm=round(gap_mm, 3),
            x1_mm=round(gap_mm / 2 - offset_mm, 3),
            x2_mm=round(gap_mm / 2 + offset_mm, 3),
            worst_offset_mm=round(worst_offset_mm, 3),
            worst_gap_mm=round(worst_gap_mm, 3),
        )


def _picket_errors_mm(found_mm: np.ndarray, setting: Setting) -> tuple[np.ndarray, list[str]]:
    """Each whole picket against the plan or an even spacing, apart from the image's own shift and scale."""
    doubts = []
    if setting.planned:
        ways = [setting.planned.pickets_mm] + [-setting.planned.pickets_mm[::-1]] * (
            not setting.is_turn_known
        )
        planned_mm = min(ways, key=lambda way: np.abs(found_mm[:, None] - way).min(axis=1).sum())
        nearest = np.abs(found_mm[:, None] - planned_mm).argmin(axis=1)
        room_mm, x_mm = 2 * setting.pickets.width_mm, setting.upright.x_mm
        due = np.flatnonzero((planned_mm > x_mm[0] + room_mm) & (planned_mm < x_mm[-1] - room_mm))
        if len(set(nearest)) < len(nearest) or not set(due) <= set(nearest):
            return np.array([]), [f"It shows {len(found_mm)} pickets, which are not its plan's {len(due)}."]
        places = planned_mm[nearest]
    else:
        steps = np.diff(found_mm) / np.percentile(np.diff(found_mm), 50, method="lower")
        places = np.r_[0, np.cumsum(np.rint(steps).clip(1))]
        if places[-1] >= len(places):
            doubts.append("A picket seems to be missing. If the fence is meant to be uneven, send its plan.")
        if _stops_short(found_mm, setting.upright):
            doubts.append(
                "Its pickets lie to one side, as when the beam stopped. If they are meant to, send its plan."
            )
    line = stats.siegelslopes(found_mm, places)
    errors_mm = found_mm - line.intercept - line.slope * places
    if not setting.planned and np.abs(errors_mm).max() > _UNEVEN_MM:
        return np.array([]), ["Its pickets are unevenly spaced. If they are meant to be, send its plan."]
    if setting.planned and abs(line.slope - 1) > _SCALE_ERROR:
        doubts.append(f"Its pickets' spacing is {line.slope - 1:+.1%} off the plan's.")
    shift_mm = abs(np.median(found_mm - places))
    if setting.planned and setting.header.states_position and shift_mm > _PANEL_SAG_MM:
        doubts.append(f"The whole fence is {shift_mm:.1f} mm from its planned place.")
    return errors_mm, doubts


def _stops_short(found_mm: np.ndarray, upright: Frame) -> bool:
    """Whether three more pickets would fit on the panel at one side, to mirror those at the other."""
    reach_mm = np.abs(found_mm).max()
    due_mm = np.clip([-reach_mm, reach_mm], upright.x_mm[0], upright.x_mm[-1])
    return bool(np.abs(due_mm - found_mm[[0, -1]]).max() > 2.5 * np.median(np.diff(found_mm)))


def _doubts(setting: Setting, readings: Readings) -> Iterator[str]:
    if (count := len(set(readings.pairs))) < _LEAST_PAIRS:
        yield f"It shows only {count} pairs."
    if setting.planned:
        width_mm, gap_mm = readings.width_mm, setting.planned.gap_mm
        if not _BEYOND_GAP_MM[0] < width_mm - gap_mm < _BEYOND_GAP_MM[1]:
            yield f"Its pickets are {width_mm:.1f} mm wide, and the plan's gap is {gap_mm:.1f} mm."
        if setting.is_turn_known:
            return
    # Without a plan, a closed pair at the end of the fence shows only as a fence that is shorter at that end.
    ends_mm = np.array(setting.pickets.ends_mm) - setting.lines.shift_mm
    limits_mm = setting.upright.y_mm[[-1, 0]] - setting.lines.shift_mm
    if setting.header.y_jaws_mm and setting.is_turn_known:
        limits_mm = np.clip(limits_mm, *setting.header.y_jaws_mm)
    due_mm = np.clip(np.abs(ends_mm).max() * np.array([-1, 1]), *limits_mm)
    is_placed = setting.header.states_position or setting.lines.at_mm or not setting.lines.shift_mm
    if (short_mm := np.abs(due_mm - ends_mm).max()) > (3.8 if is_placed else 6):
        yield (
            f"The fence is {short_mm:.0f} mm shorter at one end than at the other: pairs may be closed there, "
            "or the panel was off centre. If it is meant to be so, send its plan."
        )


def _notes(setting: Setting, readings: Readings, stated: Leaves | None) -> Iterator[str]:
    leaves = readings.leaves
    numbers = np.array(leaf_numbers(leaves.pairs))[readings.pairs]
    yield f"It shows pairs {numbers.min()} to {numbers.max()} of the {leaves.label}."
    if not stated or stated.label != leaves.label:
        yield f"That MLC was {'told from the leakage between the leaves' if setting.lines.at_mm else 'assumed'}."
    if len(leaves.layers_mm) > 1:
        yield "The image does not tell the two layers apart, so each error is given under the first layer's pair."
    if not setting.is_turn_known:
        yield "The collimator's angle is not known, so the pairs may be numbered from the other end."
