"""Which sorted images make one test. The answer does not depend on the order in which they came."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import zip_longest
from typing import Literal

from ml_engine.machine_tests.results import Angles, SortedImage, Test

# An open field serves a VMAT test taken this close to it. Output and imager drift over longer times.
OPEN_FIELD_WITHIN = timedelta(hours=12)
# A longer pause between two images of a ball starts a new set.
BALL_SET_PAUSE = timedelta(minutes=30)
_RETAKE_WITHIN = timedelta(minutes=3)
_OPEN_MARGIN_MM = (-5.0, 9.0)  # by which an open field may reach beyond its test, on each side
_SAME_ANGLE_DEG = 2.0
SAME_DISTANCE_MM = 10.0

_Images = dict[str, SortedImage]


@dataclass(frozen=True, kw_only=True)
class Group:
    test: Test | Literal["unknown"]
    keys: tuple[str, ...]  # in the order that ``analyse`` takes: a VMAT test and then its open field
    waiting: str = ""  # a sentence on why it cannot be analysed as it stands
    doubt: str = ""  # a sentence on why it cannot pass, whatever it reads


def group_images(images: Mapping[str, SortedImage]) -> list[Group]:
    """Group images, under any keys, into tests in order of time. A second copy of an image is left out.

    An open field may serve several repeats of a test. Every other image is in exactly one group.
    """
    ordered: _Images = {}
    seen = set()
    for key, image in sorted(images.items(), key=lambda item: (item[1].header.taken_at, item[0])):
        if (identity := (image.fingerprint or key, image.header.taken_at, image.header.angles)) not in seen:
            seen.add(identity)
            ordered[key] = image
    groups = [*_vmat_tests(ordered), *_ball_sets(ordered)]
    used = {key for group in groups for key in group.keys}
    for key, image in ordered.items():
        if image.content == "picket_fence":
            groups.append(Group(test="picket_fence", keys=(key,)))
        elif key not in used:
            is_open = image.content == "open_field"
            reason = "It is an open field that no VMAT test matches." if is_open else image.reason
            groups.append(Group(test="unknown", keys=(key,), waiting=reason))
    place = {key: index for index, key in enumerate(ordered)}
    return sorted(groups, key=lambda group: place[group.keys[0]])


def _apart(one: SortedImage, other: SortedImage) -> timedelta:
    """An image without a time is close only to another without one."""
    times = [datetime.fromisoformat(time) for image in (one, other) if (time := image.header.taken_at)]
    return abs(times[0] - times[1]) if len(times) == 2 else timedelta.max if times else timedelta()


def _source(image: SortedImage) -> tuple[str, ...]:
    header = image.header
    return header.machine_name, header.station_name, header.serial_number, header.patient_identifier


def is_same_field(open_mm: Sequence[float], test_mm: Sequence[float]) -> bool:
    """Each is left, right, bottom and top. The open fields of the two tests differ by 20 mm in width."""
    margins_mm = (
        way * (one - other) for way, one, other in zip((-1, 1, -1, 1), open_mm, test_mm, strict=True)
    )
    return all(_OPEN_MARGIN_MM[0] <= margin_mm <= _OPEN_MARGIN_MM[1] for margin_mm in margins_mm)


def _is_open_field_of(field: SortedImage, test: SortedImage) -> bool:
    distances_mm = [image.header.source_distance_mm or 0 for image in (field, test)]
    return (
        field.content == "open_field"
        and _source(field) == _source(test)
        and field.header.energy == test.header.energy
        and _apart(field, test) <= OPEN_FIELD_WITHIN
        and abs(distances_mm[0] - distances_mm[1]) <= SAME_DISTANCE_MM
        and (not (field.field_mm and test.field_mm) or is_same_field(field.field_mm, test.field_mm))
    )


def _vmat_tests(images: _Images) -> Iterator[Group]:
    fields = {key: image for key, image in images.items() if image.content == "open_field"}
    for key, image in images.items():
        if image.content == "dose_rate_gantry_speed" or image.content == "leaf_speed":
            matches = {
                name: _apart(field, image)
                for name, field in fields.items()
                if _is_open_field_of(field, image)
            }
            if matches:
                yield Group(test=image.content, keys=(key, min(matches, key=matches.__getitem__)))
            else:
                yield Group(test=image.content, keys=(key,), waiting="It is waiting for its open field.")


def _same_view(one: Angles, other: Angles) -> bool:
    pairs = zip(vars(one).values(), vars(other).values(), strict=True)
    return one.gantry_deg is not None and all(
        abs(((a or 0) - (b or 0) + 180) % 360 - 180) <= _SAME_ANGLE_DEG for a, b in pairs
    )


def _ball_sets(images: _Images) -> Iterator[Group]:
    by_beam: dict[tuple[str, ...], list[str]] = {}
    for key, image in images.items():
        if image.content == "winston_lutz":
            by_beam.setdefault((*_source(image), image.header.energy), []).append(key)
    for keys in by_beam.values():
        sets: list[list[str]] = []
        for key, following in zip_longest(keys, keys[1:]):
            if not sets or _starts_a_set(
                [images[one] for one in sets[-1]], images[key], images.get(following)
            ):
                sets.append([])
            sets[-1].append(key)
        for one in sets:
            waiting = "" if len(one) > 1 else "It is waiting for the other images of its set."
            doubt = left_out([images[key] for key in one], images.values())
            yield Group(test="winston_lutz", keys=tuple(one), waiting=waiting, doubt=doubt)


def left_out(own: Sequence[SortedImage], others: Iterable[SortedImage]) -> str:
    """A set's doubt. The image in which the ball was not found may be the one in which it is furthest out."""
    for image in others:
        is_among = min(_apart(image, one) for one in own) <= _RETAKE_WITHIN
        if is_among and image.content == "unclear" and _source(image) == _source(own[0]):
            return "An unclear image was taken with this set, and may belong to it."
    return ""


def _starts_a_set(earlier: list[SortedImage], image: SortedImage, following: SortedImage | None) -> bool:
    """A set may take one view again, as before each axis. Two different views again begin a repeat of the set."""

    def is_repeat(later: SortedImage) -> bool:
        return any(_same_view(one.header.angles, later.header.angles) for one in earlier)

    if (pause := _apart(earlier[-1], image)) > BALL_SET_PAUSE:
        return True
    if not following or _apart(image, following) > BALL_SET_PAUSE:
        return is_repeat(image) and pause > _RETAKE_WITHIN
    return (
        is_repeat(image)
        and is_repeat(following)
        and not _same_view(image.header.angles, following.header.angles)
    )
