"""Picket fences. pylinac finds each pair's two edges at each picket."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pylinac.core.image import ArrayImage
from pylinac.picketfence import MLCArrangement
from pylinac.picketfence import PicketFence as PylinacFence
from scipy import ndimage, optimize, special, stats

from ml_engine.delivery.faults import leaf_numbers
from ml_engine.delivery.mlc import mlc_key
from ml_engine.delivery.model import PlanBeam
from ml_engine.errors import InputError
from ml_engine.machine_tests import patterns
from ml_engine.machine_tests.frame import MM_PER_INCH, Frame
from ml_engine.machine_tests.leaves import MLCI, Leaves, Lines, find_lines, usual_leaves
from ml_engine.machine_tests.planned import PlannedFence, planned_fence
from ml_engine.machine_tests.results import ImageHeader, LeafPair, PicketFence
from ml_engine.machine_tests.sorting import look_at

# A narrow picket answers a wider gap with more height and hardly any more width. With this many mm for each
# doubling of the height, the two add up to the change in the gap, for gaps from 1.5 mm up.
GAP_PER_HEIGHT_MM = 1.7
_BLUR_MM = 0.75  # the standard deviation of a source and panel together, taken as the same for all
_STEP_MM = 0.125
_ACROSS_LEAF = np.linspace(0.15, -0.15, 5)  # only a leaf's middle is free of its neighbours
_SOUND_HEIGHT = (0.4, 2.5)  # against the neighbours. Outside it a picket is missing, or a leaf left open.
_JAW_PENUMBRA_MM, _JAW_LOSS = 4.0, 0.25
_LEAST_PAIRS = 8
_UNEVEN_MM = 3.0  # a picket further than this from an even place was probably planned there
_SCALE_ERROR = 0.015
_BEYOND_GAP_MM = (-0.5, 4.0)  # what blur and rounded leaf ends can add to a picket's width
_PANEL_SAG_MM = 2.0
_HIDDEN_MM = (0.15, 0.25)  # narrower leaves are taken if they show this much more error in position or gap


@dataclass(frozen=True, eq=False)
class Setting:
    """A fence in the collimator's frame."""

    panel: Frame
    turn_deg: float
    is_turn_known: bool
    upright: Frame
    pickets: patterns.Pickets
    lines: Lines
    header: ImageHeader
    planned: PlannedFence | None


@dataclass(frozen=True, eq=False)
class Readings:
    """Tables have a row for each strip that was measured, and a column for each picket."""

    leaves: Leaves
    pairs: np.ndarray
    offsets_mm: np.ndarray
    gaps_mm: np.ndarray
    pickets_mm: np.ndarray
    widths_mm: np.ndarray  # of the pickets
    lost: np.ndarray  # pairs

    @property
    def width_mm(self) -> float:
        return float(np.median(self.widths_mm))

    @property
    def largest_mm(self) -> np.ndarray:
        """In position and in gap."""
        return np.abs(np.mean([self.offsets_mm, self.gaps_mm], axis=2)).max(axis=1)


def measure_fence(
    frame: Frame, header: ImageHeader, mlc: str, beam: PlanBeam | None
) -> tuple[PicketFence, Frame, Leaves]:
    """The result, with the upright image and the leaves that it was measured by."""
    setting = _set_up(frame, header, beam)
    given = Leaves.of_model(mlc_key(mlc)) if mlc else None
    layers_mm = [layer.boundaries_mm for layer in beam.delivery.layers] if beam else []
    stated = Leaves.of_plan(layers_mm) if layers_mm else given
    readings = _read_by_best_leaves(setting, stated)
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


def _set_up(frame: Frame, header: ImageHeader, beam: PlanBeam | None) -> Setting:
    sight, collimator_deg = look_at(frame), header.angles.collimator_deg
    # The image gives the direction of travel, and only the collimator's angle tells the banks apart.
    half_turns = round(((collimator_deg or 0) - sight.turn_deg) / 180)
    is_turn_known = collimator_deg is not None and abs(collimator_deg - sight.turn_deg - 180 * half_turns) < 5
    turn_deg = sight.turn_deg + 180 * half_turns * is_turn_known
    upright = frame.turned(turn_deg, order=1)
    pickets = patterns.find_pickets(upright)
    if sight.content not in ("picket_fence", "unclear") or not pickets or not pickets.is_fence:
        raise InputError(f"it is no picket fence of {patterns.LEAST_PICKETS} pickets or more. {sight.reason}")
    lines = find_lines(upright, pickets, header.states_position)
    return Setting(frame, turn_deg, is_turn_known, upright, pickets, lines, header, planned_fence(beam))


def _read_by_best_leaves(setting: Setting, stated: Leaves | None) -> Readings:
    """By the stated leaves, unless the image rules them out. Leaves too wide would average an error away."""
    reach_mm = np.abs(np.array(setting.pickets.ends_mm) - setting.lines.shift_mm).max()
    usual = usual_leaves(setting.header.manufacturer)
    possible = [
        one
        for one in filter(None, (stated, *usual))
        if setting.lines.allow(one) and reach_mm < np.abs(one.layers_mm[0]).max() + 8
    ]
    likeliest, *others = possible or [stated or usual[0]]
    readings = _read(setting, likeliest)
    narrowest = min(others, key=lambda one: np.diff(one.strips_mm).min(), default=likeliest)
    if np.diff(narrowest.strips_mm).min() < np.diff(likeliest.strips_mm).min():
        finer = _read(setting, narrowest)
        if (finer.largest_mm > readings.largest_mm + _HIDDEN_MM).any():
            return finer
    return readings


def _read(setting: Setting, leaves: Leaves) -> Readings:
    centres_mm, strips_mm = setting.pickets.centres_mm, leaves.strips_mm
    middles_mm, widths_mm = (strips_mm[1:] + strips_mm[:-1]) / 2, np.diff(strips_mm)
    pairs = np.searchsorted(leaves.layers_mm[0], middles_mm) - 1
    due = np.flatnonzero(_is_due(setting, middles_mm, widths_mm, pairs))
    if len(due) < 3:
        raise InputError(f"fewer than 3 pairs of the {leaves.label} lie in the fence")
    middles_mm, widths_mm, pairs = middles_mm[due], widths_mm[due], pairs[due]

    # pylinac is given the middle of each pair as a band of rows, which spares it sag, rotation and coarse pixels.
    reach = int(np.diff(centres_mm).min() / 2 / _STEP_MM)
    x_mm = np.arange(
        centres_mm[0] - (reach + 4) * _STEP_MM, centres_mm[-1] + (reach + 4) * _STEP_MM, _STEP_MM
    )
    y_mm = setting.lines.shift_mm + middles_mm[:, None] + widths_mm[:, None] * _ACROSS_LEAF
    bands = setting.panel.sampled((x_mm + 1j * y_mm[..., None]) * np.exp(1j * np.radians(setting.turn_deg)))
    bands = ndimage.uniform_filter1d(bands, 3, axis=2)
    heights = _heights(np.median(bands, axis=1), np.searchsorted(x_mm, centres_mm), reach)
    neighbours = ndimage.median_filter(heights, (9, 1), mode="mirror")
    shares = heights / np.maximum(neighbours, 0.3 * np.percentile(heights, 75, axis=0))
    is_whole = ((shares > _SOUND_HEIGHT[0]) & (shares < _SOUND_HEIGHT[1])).all(axis=1)
    if is_whole.sum() < 3:
        raise InputError("fewer than 3 pairs show every picket")
    edges_mm = x_mm[0] + _edges_mm(bands[is_whole], centres_mm, reach)

    middles_mm, widths_mm = middles_mm[is_whole], widths_mm[is_whole]
    positions_mm, openings_mm = edges_mm.mean(axis=2), np.diff(edges_mm, axis=2)[..., 0]
    # pylinac's own line is fitted by least squares, so one pair far out would put its sound neighbours at fault.
    slope = stats.siegelslopes(positions_mm.mean(axis=1), middles_mm).slope
    positions_mm = positions_mm - slope * middles_mm[:, None]
    pickets_mm = np.median(positions_mm, axis=0)
    excess = _excess_heights(heights[is_whole], middles_mm, widths_mm)
    to_end_mm = np.abs(middles_mm[:, None] + setting.lines.shift_mm - setting.pickets.ends_mm).min(axis=1)
    at_jaw = (to_end_mm < _JAW_PENUMBRA_MM)[:, None]
    excess -= np.where(at_jaw, np.clip(excess, -_JAW_LOSS, 0), 0)
    picket_widths_mm = np.median(openings_mm, axis=0)
    gaps_mm = openings_mm - picket_widths_mm + GAP_PER_HEIGHT_MM * excess
    offsets_mm, gaps_mm = (
        _unblurred(one, middles_mm, widths_mm) for one in (positions_mm - pickets_mm, gaps_mm)
    )
    return Readings(
        leaves, pairs[is_whole], offsets_mm, gaps_mm, pickets_mm, picket_widths_mm, pairs[~is_whole]
    )


def _is_due(setting: Setting, middles_mm: np.ndarray, widths_mm: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The strips that must show the pickets: on the panel, between the jaws, and in the plan or the lit span."""
    upright, shift_mm = setting.upright, setting.lines.shift_mm
    room_mm = 0.15 * widths_mm + 1
    low_mm, high_mm = middles_mm - room_mm, middles_mm + room_mm
    is_seen = np.ones(len(upright.y_mm), bool)
    if upright.is_seen is not None:
        is_seen &= upright.is_seen[:, np.searchsorted(upright.x_mm, setting.pickets.centres_mm)].all(axis=1)
    seen_mm = upright.y_mm[is_seen] - shift_mm
    is_due = (low_mm > seen_mm.min(initial=np.inf)) & (high_mm < seen_mm.max(initial=-np.inf))
    bottom_mm, top_mm = np.array(setting.pickets.ends_mm) - shift_mm
    if setting.planned and setting.is_turn_known:
        is_due &= np.isin(pairs, list(setting.planned.pairs))
        bottom_mm, top_mm = setting.planned.y_jaws_mm
    return is_due & (low_mm > bottom_mm) & (high_mm < top_mm)


def _heights(profiles: np.ndarray, columns: np.ndarray, reach: int) -> np.ndarray:
    """Of each picket over the ground at its two sides."""
    windows = profiles[:, columns[:, None] + np.arange(-reach, reach + 1)]
    side = max(1, reach // 4)
    ground = (windows[..., :side].mean(axis=2) + windows[..., -side:].mean(axis=2)) / 2
    peaks = windows[..., 2 * side : -2 * side].max(axis=2)
    stands_out = peaks > np.maximum(windows[..., 0], windows[..., -1])
    return np.where(stands_out, peaks - ground, 0)


def _edges_mm(bands: np.ndarray, centres_mm: np.ndarray, reach: int) -> np.ndarray:
    """By pylinac, as (strips, pickets, 2) from the bands' first column."""
    count, rows, columns = bands.shape
    fence = PylinacFence(None, mlc=MLCArrangement([(count, rows * _STEP_MM)], offset=_STEP_MM / 4))
    fence.image = ArrayImage(
        patterns.untied(bands.reshape(-1, columns) / bands.max()), dpi=MM_PER_INCH / _STEP_MM
    )
    try:
        fence.analyze(
            orientation="Up-Down",
            num_pickets=len(centres_mm),
            picket_spacing=2 * reach,
            separate_leaves=True,
            peak_sort="prominences",
            # Its defaults drop faint or uneven pairs without a word, and those are the ones that are wrong.
            height_threshold=0.02,
            edge_threshold=np.inf,
            required_prominence=0.02,
        )
        edges_mm = np.reshape([one.position_mm for one in fence.mlc_meas], (count, len(centres_mm), 2))
    except (ValueError, IndexError, TypeError) as error:
        raise InputError("pylinac could not find every picket of every pair") from error
    if np.ptp(np.median(edges_mm, axis=(0, 2)) - centres_mm) > 2:
        raise InputError("pylinac found other pickets than the image seems to show")
    return edges_mm


def _excess_heights(heights: np.ndarray, middles_mm: np.ndarray, widths_mm: np.ndarray) -> np.ndarray:
    """As shares of what the beam's profile and the leaf's width lead one to expect."""
    y = middles_mm / 100
    terms = [np.ones_like(y), y, y**2, np.hypot(y, 0.3), widths_mm / 5 - np.median(widths_mm) / 5]
    basis = np.stack(terms[: 1 if len(y) < 12 else 3 if np.ptp(y) < 1.2 else None], axis=1)

    def excess(logs: np.ndarray) -> np.ndarray:
        start = np.linalg.lstsq(basis, ndimage.median_filter(logs, 5, mode="mirror"))[0]
        fit = optimize.least_squares(
            lambda weights: basis @ weights - logs, start, lambda _: basis, loss="cauchy", f_scale=0.06
        )
        return np.expm1(-fit.fun)

    return np.apply_along_axis(excess, 0, np.log(heights))


def _unblurred(errors_mm: np.ndarray, middles_mm: np.ndarray, widths_mm: np.ndarray) -> np.ndarray:
    """Take back what neighbours add to each other's readings: a tenth for leaves of 2.5 mm, and nothing for 5 mm."""
    apart_mm = np.abs(middles_mm[:, None] - middles_mm)
    shares = special.ndtr((widths_mm / 2 - apart_mm) / _BLUR_MM) - special.ndtr(
        (-widths_mm / 2 - apart_mm) / _BLUR_MM
    )
    return np.linalg.solve(shares / shares.sum(axis=1, keepdims=True), errors_mm)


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
