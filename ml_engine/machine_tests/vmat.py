"""Varian's two VMAT tests. pylinac divides each segment by the open field."""

from types import SimpleNamespace

import numpy as np
from pylinac.core.image import ArrayImage
from pylinac.vmat import DRGS
from scipy import ndimage

from ml_engine.errors import InputError
from ml_engine.machine_tests import patterns
from ml_engine.machine_tests.frame import MM_PER_INCH, Frame
from ml_engine.machine_tests.grouping import is_same_field
from ml_engine.machine_tests.results import SEGMENTS, TESTS, Segment, Test, VmatTest
from ml_engine.machine_tests.sorting import look_at

SEGMENT_MM = (5.0, 100.0)  # as Varian's procedure has it
_MARGIN_MM = 25.0
_STRAY = 0.25  # the leakage between sound leaves gives up to 0.06


class _KnownImages(DRGS):
    """pylinac guesses which image is the open field, and centres the segments on that. Both are known here."""

    def _identify_images(self, image1: ArrayImage, image2: ArrayImage) -> None:
        self.dmlc_image, self.open_image = image1, image2

    def _roi_profiles(self, image1: ArrayImage, image2: ArrayImage) -> list[SimpleNamespace]:
        return [SimpleNamespace(center_idx=image1.center.x)] * 2


def _stray_share(shown: Frame, plain: Frame, box: patterns.Box, centres_mm: np.ndarray) -> float:
    """How far any row strays within its segment. pylinac's mean over 100 mm hides one leaf."""
    strays = []
    for at_mm in centres_mm:
        test, field = (
            one.within(at_mm - 2.5, at_mm + 2.5, box[2] + 6, box[3] - 6).values.mean(axis=1)
            for one in (shown, plain)
        )
        ratios = ndimage.uniform_filter1d(test / field.clip(0.01), max(1, round(1.5 / shown.pixel_mm)))
        strays.append(np.abs(ratios / max(np.median(ratios), 0.01) - 1).max())
    return float(max(strays))


def measure_vmat(
    test: Test, frame: Frame, open_field: Frame, collimator_deg: float | None
) -> tuple[VmatTest, Frame]:
    """The result, and the test's field upright and centred."""
    sight, open_sight = look_at(frame), look_at(open_field)
    if sight.content not in (test, "unclear"):
        raise InputError(f"it is no {TESTS[test].lower()} test. {sight.reason}")
    if open_sight.content not in ("open_field", "unclear"):
        raise InputError(f"the image given as its open field is none. {open_sight.reason}")
    turn_deg = sight.turn_deg + 180 * round(((collimator_deg or 0) - sight.turn_deg) / 180)
    views = [one.turned(turn_deg, order=1) for one in (frame, open_field)]
    box, open_box = (patterns.lit_box(view.coarse) for view in views)
    if not patterns.is_large(box):
        raise InputError("its field is too small for a VMAT test")
    if not is_same_field(open_box, box):
        raise InputError("its open field has another size or place, and so belongs to another test")

    centre_mm, size_mm = (
        complex(box[0] + box[1], box[2] + box[3]) / 2,
        complex(box[1] - box[0], box[3] - box[2]),
    )
    shown, plain = (view.around(centre_mm, size_mm + _MARGIN_MM * (2 + 2j), frame.pixel_mm) for view in views)
    centres_mm = patterns.find_segments_mm(views[0].coarse, box)
    is_shown = len(centres_mm) == SEGMENTS[test]
    offsets_mm = (centres_mm if is_shown else patterns.even_segments_mm(box, SEGMENTS[test])) - centre_mm.real
    images = [ArrayImage(one.values.clip(1e-6), dpi=MM_PER_INCH / one.pixel_mm) for one in (shown, plain)]
    found = _KnownImages(images, ground=False, check_inversion=False)
    length_mm = round(min(SEGMENT_MM[1], 0.8 * size_mm.imag), 1)
    found.analyze(
        segment_size_mm=(SEGMENT_MM[0], length_mm),
        roi_config={str(at_mm): {"offset_mm": at_mm} for at_mm in offsets_mm},
    )
    doubts = []
    if not is_shown:
        doubts.append(f"The image does not show the {SEGMENTS[test]} segments of this test.")
    if min(box[0] - views[0].x_mm[0], views[0].x_mm[-1] - box[1]) < 1:
        doubts.append("The field runs off the panel.")
    if (stray := _stray_share(shown, plain, box, offsets_mm + centre_mm.real)) > _STRAY:
        doubts.append(
            f"A strip of it is {stray:.0%} off the rest of its segment, as when a leaf is stuck or slow."
        )
    result = VmatTest(
        test=test,  # type: ignore[arg-type]
        segments=tuple(
            Segment(
                position_mm=round(float(at_mm), 1),
                ratio_percent=round(float(one.r_corr), 2),
                deviation_percent=round(float(one.r_dev), 3),
            )
            for at_mm, one in zip(offsets_mm, found.segments, strict=True)
        ),
        mean_deviation_percent=round(float(found.avg_abs_r_deviation), 3),
        max_deviation_percent=round(float(found.max_r_deviation), 3),
        segment_length_mm=length_mm,
        doubts=tuple(doubts),
    )
    return result, shown
