"""Simulated VMAT tests and Winston-Lutz sets."""

import numpy as np
import pytest

from ml_engine.errors import InputError
from ml_engine.machine_tests.analysis import analyse
from ml_engine.machine_tests.results import SEGMENTS
from ml_engine.simulation.machine_tests import CARDINAL_VIEWS, Imager, vmat_test, winston_lutz
from tests.machine_images import edited, finding, findings, spoiled

SMALL = Imager(pixel_mm=0.392, shape=(160, 160))


@pytest.mark.parametrize(("test", "collimator_deg"), list(zip(SEGMENTS, (0, 90), strict=True)))
def test_a_weak_segment_is_measured_and_named(test, collimator_deg):
    images = vmat_test(test, Imager(energy="10FFF"), errors_percent={2: -5}, collimator_deg=collimator_deg)
    found = finding(*(edited(one, spoiled) for one in reversed(images)))
    doses = 1 - 0.05 * np.eye(SEGMENTS[test])[1]
    deviations = [one.deviation_percent for one in found.analysis.measured.segments]
    assert deviations == pytest.approx(100 * doses / doses.mean() - 100, abs=0.2)
    assert (found.test, found.files, found.passed) == (test, ("01", "00"), False)
    assert found.reasons[0].startswith("Segment 2")


def test_small_deviations_in_all_segments_fail_on_their_mean():
    found = finding(*vmat_test("leaf_speed", errors_percent={1: 2, 2: -2, 3: 2, 4: -2}))
    assert found.passed is False and len(found.reasons) == 1 and "on average" in found.reasons[0]


def test_a_closed_pair_changes_no_segments_mean_and_still_cannot_pass():
    test, field = vmat_test("leaf_speed")
    rows = np.r_[:160, :8, 168:384]  # eight of them from outside the field
    found = finding(edited(test, lambda pixels: pixels[rows]), field)
    assert found.passed is None and "stuck or slow" in found.reasons[0]


def test_each_test_takes_only_its_own_open_field():
    (speed, speed_open), (rate, rate_open) = vmat_test("leaf_speed"), vmat_test("dose_rate_gantry_speed")
    both = findings(speed, rate_open, rate, speed_open)
    assert [(one.files, one.passed) for one in both] == [(("00", "03"), True), (("02", "01"), True)]
    late = vmat_test("leaf_speed", Imager().later(24 * 60))[1]
    for wrong in (rate_open, late, vmat_test("leaf_speed", Imager(machine_name="TB2"))[1]):
        assert findings(speed, wrong)[0].reasons == ("It is waiting for its open field.",)
    for images, words in (
        ([speed, rate_open], "another test"),
        ([speed, speed], "is none"),
        ([speed], "takes 2"),
    ):
        with pytest.raises(InputError, match=words):
            analyse("leaf_speed", images)


def test_the_ball_is_found_in_3d_from_every_axis():
    views = [*CARDINAL_VIEWS, (0, 45, 0), (0, 0, 0), (0, 0, 270)]
    images = winston_lutz(SMALL, ball_mm=(0.7, -0.4, 1.1), views=views, field_mm=16)
    found = finding(*images)
    ball = found.analysis.measured
    assert found.passed and ball.ball_position_mm == pytest.approx((0.7, -0.4, 1.1), abs=0.05)
    assert max(ball.gantry_isocentre_mm, ball.collimator_isocentre_mm) < 0.1
    assert ball.couch_isocentre_mm == pytest.approx(2**0.5 * np.hypot(0.7, 0.4), abs=0.1)


def test_a_repeated_set_is_a_test_of_its_own():
    off = winston_lutz(SMALL, ball_mm=(0, 2.5, 0), field_mm=16)
    again = winston_lutz(SMALL.later(6), field_mm=16)
    assert [(len(one.files), one.passed) for one in findings(*again, *off)] == [(4, False), (4, True)]


@pytest.mark.parametrize(
    ("imager", "views", "words"),
    [
        (SMALL, CARDINAL_VIEWS[:1], "waiting for the other images"),
        (SMALL, CARDINAL_VIEWS[:3], "3 gantry angles"),
        (SMALL, [(angle, 0, 0) for angle in (0, 20, 40, 60)], "spread around"),
        (Imager(states_angles=False), CARDINAL_VIEWS, "states its gantry angle"),
    ],
)
def test_too_few_views_cannot_pass(imager, views, words):
    found = finding(*winston_lutz(imager, views=views, field_mm=16))
    assert found.passed is None and words in found.reasons[0]


def test_a_set_cannot_pass_without_the_image_whose_ball_left_the_field():
    lost = winston_lutz(SMALL.later(4), ball_mm=(8, 0, 0), views=[(0, 0, 90)], field_mm=16)
    whole, unclear = findings(*winston_lutz(SMALL, field_mm=16), *lost)
    assert (whole.passed, unclear.test) == (None, "unknown") and "may belong to it" in whole.reasons[0]
