"""Winston-Lutz sets. pylinac finds the field and the ball in each image, and solves for the ball in 3D."""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pylinac.core.array_utils import array_to_dicom
from pylinac.winston_lutz import WinstonLutz as PylinacSet

from ml_engine.errors import InputError
from ml_engine.machine_tests import patterns
from ml_engine.machine_tests.frame import MM_PER_INCH, Frame
from ml_engine.machine_tests.results import Angles, BallImage, WinstonLutz

# pylinac takes a field's centre from whole pixels, so they must be small against 0.1 mm.
_FINE_MM, _MOST_PIXELS = 0.1, 640
_LEAST_GANTRY_ANGLES, _WIDEST_GAP_DEG = 4, 140.0
_SAME_DEG = 3.0
_AGREEMENT_MM = 1.0


def measure_ball(frames: Iterable[Frame], angles: Sequence[Angles]) -> tuple[WinstonLutz, list[Frame]]:
    """The result, and each image about its field's centre."""
    patches, balls = zip(*(_patch(frame, number) for number, frame in enumerate(frames, 1)), strict=True)
    diameter_mm = float(np.median([ball.diameter_mm for ball in balls]))
    found = PylinacSet(
        [_as_file(*view, place) for place, view in enumerate(zip(patches, balls, angles, strict=True))]
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # it uses names that scikit-image is retiring
            found.analyze(bb_size_mm=diameter_mm)
    except (ValueError, IndexError) as error:
        raise InputError("pylinac could not find the ball in every image") from error

    as_given = sorted(found.images, key=lambda image: image.metadata.InstanceNumber)
    images, shown = [], []
    for image, patch, ball, one in zip(as_given, patches, balls, angles, strict=True):
        field_mm = complex(patch.x_mm[0], patch.y_mm[0])
        field_mm += complex(image.field_cax.x, -image.field_cax.y) * patch.pixel_mm
        at_mm = complex(image.cax2bb_vector.x, -image.cax2bb_vector.y)
        if abs(field_mm + at_mm - ball.centre_mm) > _AGREEMENT_MM:
            raise InputError("pylinac took something else for the ball in one image")
        x_mm, y_mm, distance_mm = (round(float(mm), 3) for mm in (at_mm.real, at_mm.imag, abs(at_mm)))
        images.append(BallImage(angles=one, x_mm=x_mm, y_mm=y_mm, distance_mm=distance_mm))
        shown.append(patch.moved(-field_mm))

    gantries = np.radians([one.gantry_deg or 0 for one in angles])
    is_solved = None not in [one.gantry_deg for one in angles] and abs(np.exp(2j * gantries).mean()) < 0.9
    shift = found.bb_shift_vector
    x_mm, y_mm, z_mm = (round(-float(mm), 3) for mm in (shift.x, shift.y, shift.z))
    result = WinstonLutz(
        images=tuple(images),
        ball_diameter_mm=round(diameter_mm, 1),
        max_distance_mm=max(one.distance_mm for one in images),
        ball_offset_mm=round(float(np.linalg.norm([x_mm, y_mm, z_mm])), 3) if is_solved else None,
        ball_position_mm=(x_mm, y_mm, z_mm) if is_solved else None,
        gantry_isocentre_mm=_size_mm(found, "gantry", angles) if is_solved else None,
        collimator_isocentre_mm=_size_mm(found, "collimator", angles),
        couch_isocentre_mm=_size_mm(found, "couch", angles),
        doubts=tuple(_doubts(angles)),
    )
    return result, shown


def _patch(frame: Frame, number: int) -> tuple[Frame, patterns.Ball]:
    """More dark than lit, since pylinac takes the commoner level for the dark."""
    left, right, bottom, top = box = patterns.lit_box(frame.coarse)
    if not (ball := patterns.find_ball(frame, box)):
        raise InputError(f"image {number} of the set shows no ball inside its field")
    if min(left - frame.x_mm[0], frame.x_mm[-1] - right, bottom - frame.y_mm[-1], frame.y_mm[0] - top) < 2:
        raise InputError(f"the field of image {number} runs off the panel")
    side_mm = 1.5 * max(right - left, top - bottom) + 10
    centre_mm = complex(left + right, bottom + top) / 2
    patch = frame.around(centre_mm, side_mm * (1 + 1j), max(_FINE_MM, side_mm / _MOST_PIXELS), order=3)
    return patch, ball


def _as_file(patch: Frame, ball: patterns.Ball, angles: Angles, place: int) -> io.BytesIO:
    """The field's top is cut flat, or pylinac would take a patch of noise for the ball."""
    pixels = np.rint(patch.values.clip(0, min(ball.level - 0.2 * ball.depth, 1.5)) * 40_000).astype(np.uint16)
    gantry, collimator, couch = (angle or 0.0 for angle in vars(angles).values())
    dpi, tags = MM_PER_INCH / patch.pixel_mm, {"InstanceNumber": place}
    file = io.BytesIO()
    array_to_dicom(pixels, 1000, gantry, collimator, couch, dpi, tags).save_as(
        file, write_like_original=False
    )
    file.seek(0)
    return file


def _is_turned(angle_deg: float | None) -> bool:
    return abs(((angle_deg or 0) + 180) % 360 - 180) > _SAME_DEG


def _size_mm(found: PylinacSet, axis: str, angles: Sequence[Angles]) -> float | None:
    """From the images in which no other axis is turned. None unless they show this one at two angles."""
    others = [name for name in vars(angles[0]) if not name.startswith(axis)]
    alone = [one for one in angles if not any(_is_turned(getattr(one, name)) for name in others)]
    seen = {round(angle / 10) % 36 for one in alone if (angle := getattr(one, f"{axis}_deg")) is not None}
    return round(float(getattr(found, f"{axis}_iso_size")), 3) if len(seen) > 1 else None


def _doubts(angles: Sequence[Angles]) -> Iterator[str]:
    stated = [one.gantry_deg for one in angles if one.gantry_deg is not None]
    if len(stated) < len(angles):
        yield "Not every image states its gantry angle."
        return
    gaps_deg = np.diff(np.sort(stated), append=min(stated) + 360)
    if (
        count := int((gaps_deg > 2 * _SAME_DEG).sum())
    ) < _LEAST_GANTRY_ANGLES or gaps_deg.max() > _WIDEST_GAP_DEG:
        yield (
            f"It has {count} gantry angle{'s' * (count > 1)}, and a pass needs at least "
            f"{_LEAST_GANTRY_ANGLES} that are spread around the circle."
        )
