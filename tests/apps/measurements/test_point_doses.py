"""Chamber point doses, from their entry to the signatures that a failure needs."""

from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from apps.alerts.models import Alert
from apps.machines.models import LimitSet
from apps.measurements import selectors
from apps.measurements.models import Measurement, PointDose
from apps.measurements.services import point_doses
from apps.measurements.services.point_doses import Reading
from apps.plans.models import Plan
from apps.review.models import Kind, Status
from ml_engine.errors import InputError
from tests.apps.review.cases import decide, standing, status

NOON = timezone.now() - timedelta(days=1)


def enter(plan, measured_gy, beam=None, key=None, **more):
    stated = {"expected_gy": 2.0, "measured_at": NOON, "device": "CC13"} | more
    return point_doses.add(None, plan, Reading(measured_gy, **stated), beam, key)


def failures(plan):
    return [point.words for point in standing(plan).points if point.is_failure]


def test_a_reading_is_judged_on_both_sides_and_never_rounded_into_its_limit(arrive):
    plan = arrive()
    judged = [
        (row.verdict, row.difference_text)
        for row in (enter(plan, gy) for gy in (2.04, 2.0406, 1.94, 1.93, 0))
    ]
    assert judged == [
        ("passed", "+2.0%"),
        ("tolerance", "+2.03%"),
        ("tolerance", "-3.0%"),
        ("action", "-3.5%"),
        ("action", "-100.0%"),
    ]
    assert not Measurement.objects.exists()  # which is all that models and passing-rate trends read


@pytest.mark.parametrize(
    ("stated", "said"),
    [
        ({"measured_gy": 201}, "in Gy"),
        ({"measured_gy": 51, "expected_gy": 0.5}, "100 times"),
        ({"measured_gy": float("nan")}, "in Gy"),
        ({"expected_gy": 0}, "in Gy"),
        ({"x_mm": 1}, "all of the point's"),
        ({"device": " "}, "Name the chamber"),
    ],
)
def test_a_slip_is_refused(stated, said):
    with pytest.raises(InputError, match=said):
        replace(Reading(2, 2, NOON, "CC13"), **stated)


def test_a_correction_keeps_the_limits_of_its_time(arrive, physicist, machine):
    old = enter(plan := arrive(), 2.01)
    tight = {"point_dose_tolerance_percent": 1.0}
    LimitSet.objects.create(machine=machine, technique="vmat", values=tight, reason="SRS", set_by=physicist)
    corrected, new = point_doses.correct(physicist, old, "Typo", measured_gy=2.03), enter(plan, 2.03)
    assert [(row.tolerance_percent, row.verdict) for row in (corrected, new)] == [
        (2, "passed"),
        (1, "tolerance"),
    ]
    assert set(selectors.point_doses()) == {corrected, new}
    with pytest.raises(InputError, match="already been corrected"):
        point_doses.withdraw(physicist, old, "A colleague was quicker")
    with pytest.raises(InputError, match="changes nothing"):
        point_doses.correct(physicist, new, "Nothing", measured_gy=2.03)
    with pytest.raises(InputError, match="another plan"):
        point_doses.correct(physicist, new, "Mixed up", beam=arrive("Other").beams.first())


def test_a_key_stores_one_reading_and_refuses_another(arrive):
    plan, key = arrive(), uuid4()
    assert enter(plan, 2.01, key=key) == enter(plan, 2.01, key=key)
    with pytest.raises(InputError, match="this key"):
        enter(plan, 2.2, key=key)
    assert PointDose.objects.count() == 1


def test_a_failure_needs_two_physicists_and_is_mailed(arrive, physicist, make_user):
    row = enter(plan := arrive(), 2.1)
    assert status(plan) == Status.FAILED_MEASUREMENT
    assert "+5.0%" in Alert.objects.get(page=row.get_absolute_url()).text
    decide(physicist, plan)
    assert standing(plan).awaits_second
    decide(make_user("second", "physicist"), plan, Kind.COUNTERSIGN)
    assert status(plan) == Status.ACCEPTED


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (None, "of +5.0% was withdrawn: Oops"),
        ({"measured_gy": 2.0}, "was corrected to +0.0%"),
        ({"expected_gy": 2.1}, "was corrected to +0.0%"),
        ({"measured_gy": 2.2}, "2.200 Gy measured"),
    ],
)
def test_taking_a_failure_away_is_a_failure_too(arrive, physicist, changes, said):
    row = enter(plan := arrive(), 2.1)
    if changes:
        point_doses.correct(physicist, row, "Oops", **changes)
    else:
        point_doses.withdraw(physicist, row, "Oops")
    (words,) = failures(plan)
    assert said in words
    assert status(plan) == Status.FAILED_MEASUREMENT


def test_only_a_later_pass_at_the_same_point_makes_a_failure_good(arrive):
    plan, later = arrive(), NOON + timedelta(hours=1)
    enter(plan, 2.1, place="Target")
    enter(plan, 2.0, place="Target", measured_at=NOON - timedelta(hours=1))
    enter(plan, 2.0, place="Cord", measured_at=later)
    enter(plan, 2.0, plan.beams.first(), place="Target", measured_at=later)
    assert len(failures(plan)) == 1
    enter(plan, 2.0, place="target", measured_at=later)
    assert failures(plan) == []
    assert not standing(plan).is_clean


def test_withdrawing_a_pass_reopens_the_decision_that_saw_it(arrive, physicist):
    row = enter(plan := arrive(), 2.0)
    decide(physicist, plan)
    assert status(plan) == Status.ACCEPTED
    point_doses.withdraw(physicist, row, "Another patient's")
    assert status(plan) == Status.SIGNATURE_DUE


def test_a_failure_follows_the_patient(arrive):
    plan, phantom, stand_in, untied = arrive(), arrive("QA"), arrive("Logs", beams=()), arrive("QA 2")
    enter(stand_in, 2.2)
    Plan.objects.filter(pk=phantom.pk).update(is_verification=True, verifies=plan)
    Plan.objects.filter(pk=untied.pk).update(is_verification=True)
    Plan.objects.filter(pk=stand_in.pk).update(merged_into=phantom)
    enter(phantom, 2.3)
    enter(untied, 2.4)
    assert sorted(words.split(" Gy measured")[0][-5:] for words in failures(plan)) == [
        "2.200",
        "2.300",
        "2.400",
    ]
    assert status(plan) == Status.FAILED_MEASUREMENT
    assert [row.measured_gy for row in selectors.plan_point_doses(plan.pk)] == [2.2, 2.3]
