import io

import pydicom
import pytest
from django.db import connection
from django.urls import reverse

from apps.alerts.models import Alert
from apps.deliveries.models import Field
from apps.deliveries.services.relinking import settle
from apps.dose_checks import services
from apps.dose_checks.models import DeliveredDose, PlanDose
from apps.machines.services import set_limits
from apps.review.models import Kind, Review, Status
from tests.apps.dose_checks.ward import case, fraction, pieces
from tests.simulated import log_of


@pytest.fixture
def ward(ward):
    """Without a CT, which only the tests that need one pay for."""
    ward.send(pieces(case().files, "RP"))
    return ward


def near(percent, within=0.3):
    return pytest.approx(percent, abs=within)


def test_a_fault_shows_in_the_fraction_the_course_and_its_field(ward, physicist_client):
    ward.receive(case().files, fraction(0), fraction(1, mu_scale=1.04))
    clean, faulty = ward.fractions
    assert (clean.verdict, clean.target_percent, clean.in_water) == ("within", near(0), False)
    assert (faulty.verdict, faulty.target_percent) == ("action", near(4))
    course = ward.course
    changes = course.so_far, course.if_it_stays, course.if_put_right
    assert [one.mean_percent for one in changes] == [near(4 / 2), near(4 * 4 / 5), near(4 / 5)]

    fields = list(Field.objects.filter(pk__in=faulty.field_ids))
    assert sum(one.mean_percent for one in faulty.field_effects.values()) == near(4)
    assert faulty.field_effects[fields[0].pk].words in physicist_client.get(fields[0].get_absolute_url()).text
    (point,) = ward.points
    assert point.is_failure and "beyond the action limit in fraction 2" in point.words
    assert (
        physicist_client.get("/").text.count("The delivered dose of 1 plan was beyond the action limit.") == 1
    )
    assert "+4." in Alert.objects.get(kind=Alert.Kind.DOSE).text
    with connection.cursor() as cursor:
        cursor.execute("SELECT max(length(row::text)) FROM dose_checks_delivereddose row")
        assert cursor.fetchone()[0] < 20_000

    services.ask_for_volumes(ward.user, faulty)
    ward.calculate()
    assert physicist_client.get(faulty.get_absolute_url()).context["viewer"]
    export = physicist_client.get(reverse("dose_checks:fraction_export", args=[faulty.pk]))
    dose = pydicom.dcmread(io.BytesIO(export.content))
    assert dose.FrameOfReferenceUID == case().plan.frame_of_reference_uid
    assert dose.pixel_array.max() * dose.DoseGridScaling == pytest.approx(
        1.04 * case().planned.gy.max() / 5, rel=0.01
    )


def test_a_late_log_explains_a_missed_beam_and_an_interrupted_one(ward):
    ward.receive(fraction(beams=[0, 1]), fraction(beams=[2], stop_at=0.4))
    (short,) = ward.fractions
    assert short.is_failure and short.in_water and short.target_percent < -10
    assert "water cylinder" in ward.points[0].words
    ward.receive(fraction(beams=[3]), log_of(case().plan, 2, minute=10, start_at=0.4))
    (whole,) = ward.fractions
    assert (whole.verdict, whole.target_percent, ward.points) == ("within", near(0), [])
    assert not Alert.objects.filter(kind=Alert.Kind.DOSE).exists()


def test_a_beam_given_twice_is_added_to_its_fraction_and_one_made_up_later_is_no_fault(ward):
    ward.receive(fraction(0, beams=[1, 2, 3]), fraction(1, beams=[0]))
    missed, made_up = ward.fractions
    assert missed.is_failure and (made_up.verdict, ward.course.so_far.mean_percent) == ("within", near(0))
    # The beam was not missed after all, so the next day's was one too many.
    ward.receive(fraction(0, beams=[0]), fraction(2), log_of(case().plan, 0, day=2, minute=1))
    whole, extra, twice = ward.fractions
    assert (whole.verdict, extra.verdict) == ("within", "not_assessed")
    assert twice.target_percent == near(-missed.target_percent) and len(twice.field_ids) == 5


def test_a_failure_that_a_person_unlinks_is_still_answered_for(ward):
    ward.receive(fraction(beams=[0], mu_scale=1.2), fraction(beams=[1, 2, 3]))
    settle(ward.user, list(Field.objects.all()), None, "Another patient's")
    ward.calculate()
    assert (ward.fractions, ward.course) == ([], None)
    (point,) = ward.points
    assert point.is_failure and "does not take this away" in point.words


def test_a_ct_that_comes_later_keeps_the_limits_and_reopens_nothing(ward, make_user):
    ward.receive(fraction(mu_scale=1.04))
    ward.decide(Kind.ACCEPT_WITH_REASON)
    ward.decide(Kind.COUNTERSIGN, make_user("second", "physicist"))
    set_limits(ward.user, ward.machine, "", {"delivered_action_percent": 10}, "Looser")
    ward.receive(pieces(case().files, "CT", "RS"))
    (again,) = ward.fractions
    assert (again.in_water, again.verdict, again.limits.action_percent) == (False, "action", 3)
    assert DeliveredDose.objects.count() == 2
    assert Review.objects.get().status == Status.ACCEPTED


def test_logs_from_before_the_upgrade_are_shown_and_not_judged_again(ward):
    ward.send(fraction(0, beams=[0], mu_scale=1.2))
    PlanDose.objects.update(newest_earlier_field=Field.objects.get().pk)
    ward.receive(fraction(1))
    assert ([one.verdict for one in ward.fractions], ward.points) == (["action", "within"], [])


def test_a_machine_test_misses_no_beam_once_the_policy_knows_it(ward):
    ward.sign()
    ward.receive(fraction(0, beams=[0]), fraction(1, beams=[0], mu_scale=1.04))
    ward.wait_a_night()
    assert len(ward.points) == 2
    ward.sign(test_patterns=("P-5*",))
    ward.calculate()
    (faulty,) = ward.fractions
    assert (faulty.number, faulty.target_percent, ward.points, ward.course) == (2, near(1), [], None)
