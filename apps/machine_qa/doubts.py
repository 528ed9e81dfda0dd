"""Why a test's images cannot pass, given the linac's other images. Each function gives a sentence, or none."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from apps.machine_qa import selectors
from apps.machine_qa.models import Image, Result, Verdict
from apps.machines.selectors import clinic
from ml_engine.machine_tests.grouping import SAME_DISTANCE_MM, left_out
from ml_engine.machine_tests.results import PicketFence
from ml_engine.machine_tests.verdicts import width_change

SAME_SPACING_MM = 0.5


def of_ball_set(images: Sequence[Image]) -> str:
    unclear = selectors.images_around(images[0]).filter(content="unclear")
    return left_out([one.as_named for one in images], (one.as_named for one in unclear))


def _is_alike(earlier: Result, image: Image, fence: PicketFence) -> bool:
    assert isinstance(earlier.measured, PicketFence)
    then, now = earlier.images.get().as_sorted.header, image.as_sorted.header
    spacings_mm = [np.median(np.diff(one.pickets_mm)) for one in (earlier.measured, fence)]
    return (
        then.is_same_field(now)
        and then.energy == now.energy
        and abs((then.source_distance_mm or 0) - (now.source_distance_mm or 0)) <= SAME_DISTANCE_MM
        and abs(spacings_mm[0] - spacings_mm[1]) <= SAME_SPACING_MM
    )


def of_fence(image: Image, fence: PicketFence, setup: str, limit_mm: float) -> str:
    """For a linac without a baseline. A shift of a whole bank shows only against another fence of the same field.

    That is the first which passed, so that a slow drift shows too, until a physicist signs one that differs from it.
    """
    earlier = selectors.results().filter(
        machine=image.machine_id, kind=fence.test, setup=setup, taken_at__lt=image.taken_at
    )
    earlier = earlier.filter(source=Result.Source.IMAGES).exclude(images=image)
    accepted = earlier.filter(verdict=Verdict.NOT_ASSESSED, is_signed=True)
    for one in chain(accepted, earlier.filter(verdict=Verdict.PASSED).reverse().iterator(20)):
        if _is_alike(one, image, fence):
            assert isinstance(one.measured, PicketFence)
            change = width_change(fence, one.measured.picket_width_mm, limit_mm)
            return change and (
                f"All pickets are {change} than in the fence of {one.taken_at.astimezone(clinic().zone):%Y-%m-%d}, "
                "as when a whole bank has shifted. If that is as it should be, sign this one."
            )
    return ""
