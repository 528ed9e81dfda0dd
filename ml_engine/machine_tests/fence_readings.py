"""Each pair's position and gap at each picket of a fence. pylinac finds the edges."""

from dataclasses import dataclass

import numpy as np
from pylinac.core.image import ArrayImage
from pylinac.picketfence import MLCArrangement
from pylinac.picketfence import PicketFence as PylinacFence
from scipy import ndimage, optimize, special, stats

from ml_engine.delivery.model import PlanBeam
from ml_engine.errors import InputError
from ml_engine.machine_tests import patterns
from ml_engine.machine_tests.frame import MM_PER_INCH, Frame
from ml_engine.machine_tests.leaves import Leaves, Lines, find_lines, usual_leaves
from ml_engine.machine_tests.planned import PlannedFence, planned_fence
from ml_engine.machine_tests.results import ImageHeader
from ml_engine.machine_tests.sorting import look_at

# A narrow picket answers a wider gap with more height and hardly any more width. With this many mm for each
# doubling of the height, the two add up to the change in the gap, for gaps from 1.5 mm up.
GAP_PER_HEIGHT_MM = 1.7
_BLUR_MM = 0.75  # the standard deviation of a source and panel together, taken as the same for all
_STEP_MM = 0.125
_ACROSS_LEAF = np.linspace(0.15, -0.15, 5)  # only a leaf's middle is free of its neighbours
_SOUND_HEIGHT = (0.4, 2.5)  # against the neighbours. Outside it a picket is missing, or a leaf left open.
_JAW_PENUMBRA_MM, _JAW_LOSS = 4.0, 0.25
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


def set_up(frame: Frame, header: ImageHeader, beam: PlanBeam | None) -> Setting:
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


def read_by_best_leaves(setting: Setting, stated: Leaves | None) -> Readings:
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
