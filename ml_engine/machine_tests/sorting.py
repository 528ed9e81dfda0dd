"""Tells what an RT Image shows, from its pixels and its plan. File names play no part."""

from dataclasses import dataclass, replace

import imagecodecs
import numpy as np
from scipy import ndimage

from ml_engine.delivery.model import PlanBeam, RTPlan
from ml_engine.machine_tests import patterns
from ml_engine.machine_tests.frame import Frame, UnfitImage, read_frame
from ml_engine.machine_tests.header import read_header
from ml_engine.machine_tests.planned import beam_of, is_modulated, planned_fence, with_planned_angles
from ml_engine.machine_tests.results import SEGMENTS, Content, SortedImage

_LEAST_STRAIGHTNESS = 0.6
_PREVIEW_PIXELS = 640
_UNEVEN_FIELD = 0.06
_WHOLE_PERCENT = 80  # of a VMAT test in which a few leaves went astray
_TINY_FIELD_MM, _SMALL_FIELD_MM = 23.0, 50.0
_LARGEST_BALL_FIELD_MM = 160.0


@dataclass(frozen=True)
class Sight:
    content: Content
    reason: str
    turn_deg: float = 0.0  # by which a fence's or a VMAT test's leaves come to travel along x
    may_be_faulty: bool = False


_OTHER = Sight("other", "It shows none of the machine tests, and may be a patient's image.")


def _maybe_faulty(reason: str, turn_deg: float = 0.0) -> Sight:
    return Sight("unclear", reason, turn_deg, may_be_faulty=True)


def sort_image(data: bytes, plan: RTPlan | None = None) -> SortedImage:
    """InputError if the image is blank or damaged."""
    header = read_header(data)
    if header.ruled_out:
        return SortedImage(content="other", reason=header.ruled_out, header=header)
    try:
        frame, fingerprint = read_frame(data)
    except UnfitImage as error:
        return SortedImage(content="other", reason=f"It is no machine test: {error}.", header=header)
    beam = beam_of(header, plan)
    sight = _with_plan(look_at(frame), beam)
    left, right, bottom, top = (round(edge_mm, 1) for edge_mm in patterns.lit_box(frame.coarse))
    return SortedImage(
        content=sight.content,
        reason=sight.reason,
        may_be_faulty=sight.may_be_faulty,
        header=replace(header, angles=with_planned_angles(header.angles, beam)),
        fingerprint=fingerprint,
        field_mm=(left, right, bottom, top),
    )


def preview(data: bytes) -> bytes:
    """The whole image as a small WebP, for a person who is to name it."""
    values = read_frame(data)[0].values
    shrunk = ndimage.zoom(values, _PREVIEW_PIXELS / max(values.shape), order=1)
    grey = (255 * shrunk.clip(0, 1)).astype(np.uint8)
    return bytes(imagecodecs.webp_encode(np.dstack([grey] * 3), level=80, lossless=False))


def _with_plan(sight: Sight, beam: PlanBeam | None) -> Sight:
    if beam and is_modulated(beam):
        if sight.content in ("other", "unclear", "open_field"):
            return Sight("other", "Its plan moves the leaves as for a patient.")
        reason = f"{sight.reason} But its plan moves the leaves as for a patient."
        return Sight("unclear", reason, may_be_faulty=sight.content != "winston_lutz")
    if sight.content not in ("picket_fence", *SEGMENTS) and planned_fence(beam):
        return _maybe_faulty("Its plan is a picket fence, but the image does not look like one.")
    return sight


def look_at(frame: Frame) -> Sight:
    slant_deg = patterns.slant_deg(frame)
    upright = frame.coarse.turned(slant_deg, order=1)
    views = {slant_deg: upright, slant_deg + 90: upright.turned(90)}
    rectangle = _as_rectangle(views)
    if rectangle and rectangle.content in SEGMENTS:  # the joints of overlapping segments look like pickets
        return rectangle
    ball = _as_ball(frame, upright)
    if ball and ball.content == "winston_lutz":
        return ball
    return _as_fence(views) or ball or rectangle or _as_wreck(frame, views) or _OTHER


def _as_wreck(frame: Frame, views: dict[float, Frame]) -> Sight | None:
    """The worse the leaves, the less a test looks like one. It must not then pass for a patient's image."""
    # Ragged pickets can mislead the slant, so the panel's own axes are tried too.
    if any(map(patterns.has_even_lines, (*views.values(), frame.coarse, frame.coarse.turned(90)))):
        return _maybe_faulty("It shows broken lines at even steps, which may be a picket fence.")
    for turn_deg, view in views.items():
        box = patterns.lit_box(view)
        is_field = patterns.is_centred(box) and patterns.is_rectangle(view, box, _WHOLE_PERCENT)
        if is_field and len(patterns.find_segments_mm(view, box)) in SEGMENTS.values():
            return _maybe_faulty("It shows segments with a flaw, which may be a VMAT test.", turn_deg)
    return None


def _as_fence(views: dict[float, Frame]) -> Sight | None:
    found = [(pickets, turn) for turn, view in views.items() if (pickets := patterns.find_pickets(view))]
    if not found:
        return None
    pickets, turn_deg = max(found, key=lambda one: (one[0].is_fence, one[0].height * one[0].straightness))
    count = len(pickets.centres_mm)
    if pickets.straightness < _LEAST_STRAIGHTNESS or not pickets.are_alike:
        is_regular = count > 4 and np.std(steps_mm := np.diff(pickets.centres_mm)) < 0.1 * steps_mm.mean()
        broken = _maybe_faulty(f"It shows {count} unequal lines, which may be a picket fence.", turn_deg)
        return broken if is_regular else None
    if count <= patterns.LEAST_PICKETS and pickets.height < 0.5:
        return None
    if not pickets.is_fence:
        lines = "one narrow line" if count == 1 else "two narrow lines"
        return Sight("unclear", f"It shows {lines}, too few for a picket fence.", turn_deg)
    return Sight("picket_fence", f"It shows {count} pickets.", turn_deg)


def _side_mm(box: patterns.Box) -> float:
    return max(box[1] - box[0], box[3] - box[2])


def _as_ball(frame: Frame, upright: Frame) -> Sight | None:
    """A ball far off centre spoils a very small field's shape. Such an image must not pass for a patient's."""
    box = patterns.lit_box(upright)
    is_tiny = _side_mm(box) < _TINY_FIELD_MM
    is_compact = _side_mm(box) < _LARGEST_BALL_FIELD_MM and patterns.is_compact(upright, box)
    unevenness = patterns.unevenness(upright, box) if is_compact else 1.0
    if unevenness > _UNEVEN_FIELD and not is_tiny:
        return None
    if is_compact and (ball := patterns.find_ball(frame, patterns.lit_box(frame.coarse))):
        if is_tiny or ball.depth > 4 * unevenness:
            return Sight("winston_lutz", "It shows a ball in a field.")
        return Sight("unclear", "It shows a faint round shadow in an uneven field, which may be a ball.")
    if _side_mm(box) < _SMALL_FIELD_MM:
        return Sight("unclear", "It shows a small field with no ball inside. A ball may be at its edge.")
    return None


def _as_rectangle(views: dict[float, Frame]) -> Sight | None:
    boxes = {turn_deg: patterns.lit_box(view) for turn_deg, view in views.items()}
    if not all(patterns.is_rectangle(views[turn_deg], box) for turn_deg, box in boxes.items()):
        return None
    count, turn_deg = max(
        (len(patterns.find_segments_mm(views[turn], box)), turn) for turn, box in boxes.items()
    )
    for test, segments in SEGMENTS.items():
        if count == segments:
            return Sight(test, f"It shows {count} segments side by side.", turn_deg)
    if count:
        return _maybe_faulty(f"It shows {count} segments, and Varian's VMAT tests have 7 and 4.", turn_deg)
    if all(patterns.is_plain(views[turn_deg], box) for turn_deg, box in boxes.items()):
        return Sight("open_field", "It shows an open field.")
    return Sight("unclear", "It shows an uneven rectangle, which is neither an open field nor a known test.")
