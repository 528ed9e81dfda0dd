"""Simulated picket fences: what is measured, and what must not pass."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.machine_tests import fence_misses_mm
from ml_engine.errors import InputError
from ml_engine.machine_tests.analysis import analyse
from ml_engine.machine_tests.verdicts import Limits, judge
from ml_engine.simulation.machine_tests import PICKETS_MM, Imager, fence_plan, picket_fence, vmat_test
from ml_engine.simulation.plan_file import plan_bytes
from tests.machine_images import edited, finding, spoiled

FINE = Imager(pixel_mm=0.392, shape=(560, 420))
PLANNED = Imager(plan_uid="1.2.3")


@pytest.mark.parametrize("mlc", ["millennium120", "hd120", "agility"])
def test_known_errors_are_measured_within_a_tenth_of_a_millimetre(mlc):
    assert max(fence_misses_mm(np.random.default_rng(len(mlc)), mlc)) < 0.1


@pytest.mark.parametrize("collimator_deg", [0, 90, 225])
def test_half_a_millimetre_fails_and_names_the_leaf_at_any_collimator_angle(collimator_deg):
    errors = {"offsets_mm": {20: 0.5, 35: -0.25}, "gaps_mm": {35: 0.5}, "gap_mm": 2}
    found = finding(picket_fence(Imager(sag_mm=(1, -3)), collimator_deg=collimator_deg, **errors))
    assert (found.passed, found.failed_pairs) == (False, (19, 34))
    assert [reason[:7] for reason in found.reasons] == ["Pair 20", "Pair 35"]
    wide = next(one for one in found.analysis.measured.leaves if one.number == 35)
    assert (wide.x1_mm, wide.x2_mm) == pytest.approx((0.5, 0), abs=0.1)


def test_sound_leaves_pass_and_the_same_values_fail_a_tighter_limit():
    found = finding(picket_fence(offsets_mm={20: 0.2}, gaps_mm={30: -0.2}))
    assert found.passed and len(found.analysis.measured.leaves) == 40
    assert judge(found.analysis.measured, Limits(leaf_mm=0.3)).failed_pairs == (19,)


@pytest.mark.parametrize(
    ("errors", "pairs"),
    [
        ({"gaps_mm": {25: -4}}, [25]),
        ({"gaps_mm": {25: 60}, "gap_mm": 1.5}, [25]),
        ({"gaps_mm": dict.fromkeys(range(20, 32), -4)}, range(20, 32)),
        ({"offsets_mm": {25: -np.array(PICKETS_MM)}}, [25]),
        ({"offsets_mm": {11: 3}}, [11]),
        ({"offsets_mm": {22: [0, 0, 0.5, 0, 0, 0, 0]}}, [22]),
    ],
    ids=["closed", "left open", "twelve closed", "stuck", "far out at the end", "at one picket"],
)
def test_a_faulty_pair_fails_and_no_other(errors, pairs):
    found = finding(picket_fence(**errors))
    assert found.passed is False and [pair + 1 for pair in found.failed_pairs] == list(pairs)


def test_a_whole_picket_out_of_place_fails():
    found = finding(picket_fence(pickets_mm=[-60.7, -40, -20, 0, 20]))
    assert found.reasons == ("Picket 1 as a whole is 0.70 mm out of place.",)


def test_a_whole_picket_too_wide_fails():
    found = finding(picket_fence(gaps_mm=dict.fromkeys(range(61), np.eye(7)[2])))
    assert found.passed is False and found.reasons[0].startswith("Picket 3 as a whole")


def test_a_shifted_bank_fails_against_the_baseline():
    baseline, shifted = (finding(picket_fence(gap_mm=gap_mm)).analysis.measured for gap_mm in (4, 4.5))
    limits = Limits(picket_width_mm=baseline.picket_width_mm)
    assert judge(baseline, limits).passed and judge(shifted, limits).passed is False


@pytest.mark.parametrize(
    ("fence", "words"),
    [
        ({"pickets_mm": [-60, -40, 0, 20, 40]}, "A picket seems to be missing"),
        ({"pickets_mm": [-60, -45, -20, 0, 30]}, "unevenly spaced"),
        ({"pickets_mm": PICKETS_MM[:4]}, "as when the beam stopped"),
        ({"gaps_mm": {50: -4}}, "5 mm shorter at one end"),
        ({"jaws_mm": (-100, 20)}, "80 mm shorter at one end"),
        ({"jaws_mm": (-17, 17)}, "only 6 pairs"),
    ],
)
def test_a_fence_that_may_hide_a_fault_has_no_verdict(fence, words):
    found = finding(picket_fence(**fence))
    assert found.passed is None and words in found.reasons[0]


def test_the_plan_vouches_for_an_uneven_fence_and_gives_its_mlc_and_angle():
    design = {
        "pickets_mm": [-60, -45, -20, 0, 30],
        "jaws_mm": (-80, 20),
        "collimator_deg": 90,
        "mlc": "agility",
    }
    image = picket_fence(replace(PLANNED, states_angles=False), **design)
    found = finding(image, plan_bytes(fence_plan("1.2.3", **design)))
    fence = found.analysis.measured
    assert found.passed and fence.mlc == "agility" and fence.is_numbering_known
    assert [fence.leaves[end].number for end in (0, -1)] == [56, 37]


@pytest.mark.parametrize(
    ("fence", "passed", "words"),
    [
        ({"pickets_mm": PICKETS_MM[1:]}, None, "not its plan's 7"),
        ({"gaps_mm": {11: -4, 50: -4}}, False, "Pair 11 has a picket missing"),
        ({"gap_mm": 3}, None, "the plan's gap is 4.0 mm"),
        ({"pickets_mm": np.multiply(PICKETS_MM, 1.03)}, None, "+3.0% off"),
        (
            {"pickets_mm": np.add(PICKETS_MM, 3), "XRayImageReceptorTranslation": [0, 0, 0]},
            None,
            "3.0 mm from",
        ),
    ],
)
def test_the_plan_shows_what_the_image_alone_cannot(fence, passed, words):
    found = finding(picket_fence(PLANNED, **fence), plan_bytes(fence_plan("1.2.3")))
    assert found.passed is passed and words in found.reasons[0]


@pytest.mark.parametrize(("real", "named"), [("hd120", "millennium120"), ("millennium120", "hd120")])
def test_the_image_tells_its_mlc_and_the_wrong_one_cannot_pass(real, named):
    image = picket_fence(FINE, mlc=real, pickets_mm=PICKETS_MM[2:-2])
    unnamed, misnamed = finding(image), finding(image, mlc=named)
    assert unnamed.passed and unnamed.analysis.measured.mlc == real
    assert misnamed.passed is None and "is named as its MLC" in misnamed.reasons[0]


def test_wide_leaves_do_not_average_away_the_error_of_a_narrow_one():
    image = picket_fence(FINE, mlc="hd120", leaks=False, offsets_mm={30: 0.5}, pickets_mm=PICKETS_MM[2:-2])
    assert finding(image, mlc="millennium120").failed_pairs == (29,)


def test_two_layers_are_measured_in_the_strips_that_they_share():
    found = finding(picket_fence(mlc="halcyon", offsets_mm={14: 0.6}), mlc="halcyon")
    assert found.failed_pairs == (13,) and not found.analysis.measured.is_numbering_known


def test_a_panel_that_says_it_was_moved_keeps_the_numbers_right():
    image = picket_fence(
        Imager(sag_mm=(0, -20)), offsets_mm={20: 0.6}, XRayImageReceptorTranslation=[0, 20, 0]
    )
    assert finding(image).failed_pairs == (19,)


def test_bad_pixels_an_inverted_scale_and_odd_tags_change_nothing():
    image = picket_fence(offsets_mm={20: 0.6})
    odd = edited(image, spoiled, RadiationMachineSAD=None, RTImagePosition=[-8, -8])
    clean, dirty = (finding(one).analysis.measured.leaves for one in (image, odd))
    for one, other in zip(clean, dirty, strict=True):
        assert (one.offset_mm, one.gap_mm) == pytest.approx((other.offset_mm, other.gap_mm), abs=0.05)


def test_a_fence_that_lights_most_of_the_panels_edge_is_not_taken_for_inverted():
    image = picket_fence(Imager(pixel_mm=0.5, shape=(300, 246)), offsets_mm={30: 0.6})
    assert finding(image).failed_pairs == (29,)


def test_pickets_with_flat_tops_count_once():
    image = picket_fence(Imager(noise=0), gap_mm=9, leaks=False)
    rippled = edited(image, lambda pixels: np.maximum(pixels, 9000 + 50 * (np.arange(pixels.shape[1]) % 2)))
    assert len(finding(rippled).analysis.measured.pickets_mm) == len(PICKETS_MM)


def test_an_image_wrongly_named_a_fence_has_no_result():
    with pytest.raises(InputError, match="no picket fence"):
        analyse("picket_fence", vmat_test("leaf_speed")[:1])
