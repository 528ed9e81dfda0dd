"""The shapes by which tests are recognised: pickets, segments, a plain rectangle and a ball in a field.

They say what an image is and where pylinac is to look. No result is measured here.
"""

import warnings
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import ndimage, signal

from ml_engine.machine_tests.frame import Frame

Box = tuple[float, float, float, float]  # left, right, bottom and top, in mm

LEAST_PICKETS = 3
_LEAST_LENGTH_MM = 30.0
_LEAST_SPACING_MM = 4.0
_WIDEST_PICKET = 0.55  # of the spacing. Wider strips are a VMAT test's segments.
_LEAST_CONTRAST = 0.2
_JOINT_MM = 3.5  # how far a joint between segments may reach from its even place
_LEAST_JOINT = 0.012  # of the field's height
_LARGEST_BALL_MM = 14.0
_BALL_REACH_MM = 20.0  # from the field's centre


@dataclass(frozen=True)
class Pickets:
    centres_mm: np.ndarray
    width_mm: float
    ends_mm: tuple[float, float]  # bottom and top
    straightness: float  # the share of rows that show the same pickets
    are_alike: bool  # in width and height, and in how they vary along their length
    height: float  # over the ground between them, as a share of the brightest
    runs_off: bool  # whether an end is the image's own

    @property
    def is_fence(self) -> bool:
        return len(self.centres_mm) >= LEAST_PICKETS


@dataclass(frozen=True)
class Ball:
    centre_mm: complex
    diameter_mm: float
    level: float  # of the field around it
    depth: float  # of its shadow


def slant_deg(frame: Frame) -> float:
    """How far the image's straight edges are turned from its rows and columns, from −45° to 45°."""
    smooth = ndimage.gaussian_filter(frame.coarse.values, 1.5)
    slopes = (ndimage.sobel(smooth, 1, mode="nearest") - 1j * ndimage.sobel(smooth, 0))[6:-6, 6:-6]
    slopes = slopes[np.abs(slopes) > 0.2 * np.abs(slopes).max()]
    # Edges at right angles agree once their directions are taken four times.
    return float(np.angle((slopes**4 / np.abs(slopes) ** 2).sum(), deg=True)) / 4


def _ends_mm(profile: np.ndarray, at_mm: np.ndarray, level: float) -> tuple[float, float]:
    """The outermost crossings of a level, or the profile's own ends."""
    first, last = np.flatnonzero(profile >= level)[[0, -1]]
    ends = (
        np.interp(level, profile[[outside, inside]], at_mm[[outside, inside]])
        for inside, outside in ((first, max(first - 1, 0)), (last, min(last + 1, len(profile) - 1)))
    )
    low_mm, high_mm = sorted(map(float, ends))
    return low_mm, high_mm


def lit_box(frame: Frame, level: float = 0.35) -> Box:
    """Around all that is lit. The level is under a half, for the sloping top of an unflattened beam."""
    values = ndimage.uniform_filter(frame.values, 3)
    level *= values.max()
    return *_ends_mm(values.max(axis=0), frame.x_mm, level), *_ends_mm(values.max(axis=1), frame.y_mm, level)


def _middle_rows(frame: Frame, box: Box) -> np.ndarray:
    margin_mm = 0.05 * (box[3] - box[2])
    return frame.values[(frame.y_mm >= box[2] + margin_mm) & (frame.y_mm <= box[3] - margin_mm)]


def untied(values: np.ndarray) -> np.ndarray:
    """With a slope too slight to matter. Two equal points on a flat top would each count as a whole peak."""
    return values + 1e-10 * np.arange(values.shape[-1])


def find_pickets(frame: Frame) -> Pickets | None:
    """Narrow bright lines along y, however few."""
    # A leaf left open is many times brighter than a picket, so the level is one that many rows reach.
    tops = np.sort(frame.values.max(axis=1))
    level = tops[-min(len(tops), round(_LEAST_LENGTH_MM / frame.pixel_mm))]
    if level < 0.03:
        return None
    frame = replace(frame, values=np.minimum(frame.values / level, 1.5))
    box = lit_box(frame, 0.2)
    if box[3] - box[2] < _LEAST_LENGTH_MM:
        return None
    rows = _middle_rows(frame, box)
    profile = untied(np.median(rows, axis=0))
    with warnings.catch_warnings(action="ignore"):  # of flat tops wider than the window, which are no pickets
        peaks, found = signal.find_peaks(
            profile, prominence=0.15 * np.ptp(profile), width=0, wlen=80 / frame.pixel_mm
        )
    if not len(peaks) or np.ptp(profile) < 0.1:
        return None
    centres_mm = frame.x_mm[0] + (found["left_ips"] + found["right_ips"]) / 2 * frame.pixel_mm
    width_mm = float(np.median(found["widths"])) * frame.pixel_mm
    spacing_mm = np.median(np.diff(centres_mm)) if len(peaks) > 1 else 30.0
    is_crowded = np.diff(centres_mm).min(initial=np.inf) < _LEAST_SPACING_MM
    if is_crowded or not 0.8 < width_mm < min(_WIDEST_PICKET * spacing_mm, 25):
        return None
    # Whole pickets only: one that the panel's edge cuts has no centre. A broad peak is a step in the background.
    room_mm = np.minimum(centres_mm - frame.x_mm[0], frame.x_mm[-1] - centres_mm)
    is_whole = (room_mm > width_mm) & (found["prominences"] > 0.25 * np.median(found["prominences"]))
    is_whole &= found["prominences"] > _LEAST_CONTRAST * profile[peaks]
    if not is_whole.any():
        return None
    aside = max(2, round(min(spacing_mm / 2, 2 * width_mm) / frame.pixel_mm))
    ridges = frame.values - ndimage.grey_opening(frame.values, (1, 2 * aside + 1))
    heights = ndimage.maximum_filter1d(ridges, 3, axis=1)[:, peaks[is_whole]]
    along = np.median(ndimage.maximum_filter1d(ridges, 2 * aside + 1, axis=1)[:, peaks[is_whole]], axis=1)
    ends_mm = _ends_mm(along, frame.y_mm, 0.4 * np.median(along[along > 0.15 * along.max()]))
    inside = heights[(frame.y_mm >= ends_mm[0]) & (frame.y_mm <= ends_mm[1])]
    straightness = float((inside > 0.3 * np.median(inside, axis=0)).all(axis=1).mean())
    if ends_mm[1] - ends_mm[0] < max(_LEAST_LENGTH_MM, 5 * width_mm):
        return None
    are_alike = _are_alike(found["widths"][is_whole], inside)
    height = float(np.median(found["prominences"]))
    runs_off = ends_mm[0] < frame.y_mm[-1] + 1 or ends_mm[1] > frame.y_mm[0] - 1
    return Pickets(centres_mm[is_whole], width_mm, ends_mm, straightness, are_alike, height, bool(runs_off))


def _are_alike(widths: np.ndarray, heights: np.ndarray) -> bool:
    """``heights`` has a column for each picket. A beam's profile changes them only gradually."""
    usual = np.median(heights, axis=0)
    if (
        usual.min() <= 0
        or widths.max() > 1.6 * widths.min()
        or np.abs(np.diff(np.log(usual))).max(initial=0) > 0.6
    ):
        return False
    shares = heights / usual
    return bool(np.median(np.abs(shares - np.median(shares, axis=1, keepdims=True)).mean(axis=1)) < 0.08)


def has_even_lines(frame: Frame) -> bool:
    """Whether many rows, each taken alone, cross lines at one even spacing. So do a fence's, however faulty."""
    step = max(1, round(2 / frame.pixel_mm))
    rows = untied(frame.values[::step])
    rise = 0.25 * np.ptp(np.percentile(rows, [3, 97]))
    spacings_mm = []
    for row in rows:
        steps_mm = np.diff(signal.find_peaks(row, prominence=rise)[0]) * frame.pixel_mm
        if len(steps_mm) >= 4 and (usual_mm := np.median(steps_mm)) > 2 * _LEAST_SPACING_MM:
            spacings_mm += [usual_mm] * bool(np.mean(np.abs(steps_mm / usual_mm - 1) < 0.1) >= 0.75)
    alike = np.abs(np.divide.outer(spacings_mm, spacings_mm) - 1) < 0.05
    return bool(alike.sum(axis=0).max(initial=0) * step * frame.pixel_mm >= 2 * _LEAST_LENGTH_MM)


def is_large(box: Box) -> bool:
    return min(box[1] - box[0], box[3] - box[2]) >= _LEAST_LENGTH_MM


def is_centred(box: Box) -> bool:
    """Along x, and roughly."""
    return abs(box[0] + box[1]) < 0.5 * (box[1] - box[0])


def is_rectangle(frame: Frame, box: Box, percent: float = 99) -> bool:
    """Whether the box is lit from edge to edge, with so much of it shaped like the other rows."""
    if not is_large(box):
        return False
    inside = ndimage.uniform_filter(frame.within(box[0] + 4, box[1] - 4, box[2] + 4, box[3] - 4).values, 3)
    expected = np.outer(inside.mean(axis=1), inside.mean(axis=0)) / inside.mean()
    return bool(np.percentile(np.abs(inside - expected), percent) < 0.08 * inside.max())


def _profile(frame: Frame, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Across the field, within its penumbras."""
    inside = frame.within(box[0] + 6, box[1] - 6, box[2], box[3])
    profile = _middle_rows(inside, box).mean(axis=0)
    return inside.x_mm, profile / max(float(np.median(profile)), 1e-6)


def is_plain(frame: Frame, box: Box) -> bool:
    """Whether a rectangle is smooth and symmetric along x, as an open field is."""
    x_mm, profile = _profile(frame, box)
    smooth = np.polynomial.Polynomial.fit(x_mm, profile, 6)(x_mm)
    slope = abs(profile[0] - profile[-1])
    return bool(np.abs(profile - smooth).max() < 0.03 and slope < 0.15 and is_centred(box))


def even_segments_mm(box: Box, count: int) -> np.ndarray:
    return box[0] + (np.arange(count) + 0.5) * (box[1] - box[0]) / count


def find_segments_mm(frame: Frame, box: Box) -> np.ndarray:
    """The centres of the equal strips along y that a rectangle was given in, if any show."""
    whole = _middle_rows(frame, box).mean(axis=0)
    is_lit = np.r_[False, whole > 0.5 * np.percentile(whole[whole > 0.35 * whole.max()], 75), False]
    starts, ends = np.flatnonzero(np.diff(is_lit)).reshape(-1, 2).T
    widths = ends - starts
    if len(widths) > 2 and np.ptp(widths) < 0.3 * widths.mean():  # with dark gaps between them
        is_wide = widths.mean() > max(_WIDEST_PICKET * np.diff(starts).mean(), 10 / frame.pixel_mm)
        return (frame.x_mm[starts] + frame.x_mm[ends - 1]) / 2 if is_wide else np.array([])

    x_mm, profile = _profile(frame, box)
    clearness = {0: 1.0}
    for count in range(3, min(12, int((box[1] - box[0]) / 14)) + 1) if profile.max() < 2 else ():
        centres_mm = even_segments_mm(box, count)
        joint = min(_bump(x_mm, profile, (a + b) / 2) for a, b in pairwise(centres_mm))
        ripple = float(np.median([_bump(x_mm, profile, at_mm, 1) for at_mm in centres_mm]))
        clearness[count] = joint / max(_LEAST_JOINT, 2.5 * ripple)
    return even_segments_mm(box, max(clearness, key=clearness.__getitem__))


def _bump(x_mm: np.ndarray, profile: np.ndarray, at_mm: float, reach_mm: float = _JOINT_MM) -> float:
    """How far the profile near a place strays from the line between its two sides."""
    sides_mm = at_mm + np.array([-1, 1]) * (reach_mm + 3)
    sides = np.interp(sides_mm[:, None] + [-1, 0, 1], x_mm, profile).mean(axis=1)
    near_mm = at_mm + np.linspace(-reach_mm, reach_mm, 15)
    return float(np.abs(np.interp(near_mm, x_mm, profile) - np.interp(near_mm, sides_mm, sides)).max())


def find_ball(frame: Frame, box: Box) -> Ball | None:
    """One round shadow inside the field, near its middle."""
    reach_mm = _BALL_REACH_MM + _LARGEST_BALL_MM
    x_mm, y_mm = (box[0] + box[1]) / 2, (box[2] + box[3]) / 2
    patch = frame.within(x_mm - reach_mm, x_mm + reach_mm, y_mm - reach_mm, y_mm + reach_mm)
    smooth = ndimage.gaussian_filter(patch.values, 0.4 / patch.pixel_mm)
    # What a row's or a column's profile dips by. The lesser of the two leaves out rods and lines.
    size = round(1.3 * _LARGEST_BALL_MM / patch.pixel_mm) | 1
    depth = np.minimum(*(ndimage.grey_closing(smooth, shape) for shape in ((1, size), (size, 1)))) - smooth
    deepest = depth.max()
    level = float(smooth.flat[depth.argmax()] + deepest)
    if deepest < 0.04 * smooth.max() or level < 0.6 * smooth.max():
        return None
    labels, _ = ndimage.label(depth > deepest / 2)
    rows, columns = np.nonzero(labels == labels.flat[depth.argmax()])
    points_mm = patch.x_mm[columns] + 1j * patch.y_mm[rows]
    centre_mm, diameter_mm = points_mm.mean(), 2 * patch.pixel_mm * np.sqrt(len(rows) / np.pi)
    is_round = np.abs(points_mm - centre_mm).max() < 0.75 * diameter_mm
    is_alone = len(rows) > 0.8 * np.count_nonzero(labels)
    if not (is_round and is_alone and 1.2 < diameter_mm < _LARGEST_BALL_MM):
        return None
    return Ball(complex(centre_mm), float(diameter_mm), level, float(deepest))


def _about_its_middle(frame: Frame, box: Box) -> np.ndarray:
    centre_mm, size_mm = (
        complex(box[0] + box[1], box[2] + box[3]) / 2,
        complex(box[1] - box[0], box[3] - box[2]),
    )
    return (
        frame.around(centre_mm, size_mm + (2 + 2j) * frame.pixel_mm, frame.pixel_mm).values
        / frame.values.max()
    )


def is_compact(frame: Frame, box: Box) -> bool:
    """Whether the lit area is one patch that is its own mirror image, as a square or a circle is."""
    lit = ndimage.binary_fill_holes(_about_its_middle(frame, box) > 0.35)
    unmatched = ndimage.binary_erosion(lit) & ~(lit[::-1] & lit[:, ::-1])
    return bool(lit.mean() > 0.4 and unmatched.sum() < 0.015 * lit.sum())


def unevenness(frame: Frame, box: Box) -> float:
    """How much a compact field differs from itself upside down. A ball and its rod cover too little to count."""
    values = _about_its_middle(frame, box)
    return float(np.median(np.abs(values - values[::-1, ::-1])[values > 0.6]))
