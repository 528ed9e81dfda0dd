"""Measures one test from its images."""

from collections.abc import Sequence
from dataclasses import replace

from ml_engine.delivery.model import RTPlan
from ml_engine.errors import InputError
from ml_engine.machine_tests import pictures
from ml_engine.machine_tests.ball import measure_ball
from ml_engine.machine_tests.fence import measure_fence
from ml_engine.machine_tests.frame import read_frame
from ml_engine.machine_tests.header import read_header
from ml_engine.machine_tests.planned import beam_of, with_planned_angles
from ml_engine.machine_tests.results import Analysis, Angles, Test
from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS, Limits
from ml_engine.machine_tests.vmat import measure_vmat

MAX_BALL_IMAGES = 60


def analyse(
    test: Test,
    images: Sequence[bytes],
    *,
    mlc: str = "",
    plan: RTPlan | None = None,
    angles: Sequence[Angles] = (),
    limits: Limits = DEFAULT_LIMITS,
    draw: bool = True,
) -> Analysis:
    """A VMAT test comes before its open field. InputError means that there is no result.

    ``angles`` stand in for those of the headers, and ``limits`` only colour the picture.
    """
    counts = {"picket_fence": [1], "winston_lutz": range(2, MAX_BALL_IMAGES + 1)}.get(test, [2])
    if len(images) not in counts:
        needed = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        raise InputError(f"this test takes {needed} images, and has {len(images)}")
    headers = [read_header(data) for data in images]
    beams = [beam_of(header, plan) for header in headers]
    angles = angles or [
        with_planned_angles(one.angles, beam) for one, beam in zip(headers, beams, strict=True)
    ]
    frames = (read_frame(data)[0] for data in images)
    if test == "picket_fence":
        fence, frame, leaves = measure_fence(
            next(frames), replace(headers[0], angles=angles[0]), mlc, beams[0]
        )
        return Analysis(fence, pictures.of_fence(fence, frame, leaves, limits) if draw else b"")
    if test == "winston_lutz":
        ball, patches = measure_ball(frames, angles)
        return Analysis(ball, pictures.of_ball(ball, patches, limits) if draw else b"")
    segments, frame = measure_vmat(test, next(frames), next(frames), angles[0].collimator_deg)
    return Analysis(segments, pictures.of_vmat(segments, frame, limits) if draw else b"")
