"""Ways in which a plan could come to look better, or worse, than its evidence."""

from dataclasses import replace

import pytest
from django.utils import timezone

from apps.deliveries.models import Field
from apps.machines.services import set_limits
from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.review import services
from apps.review.evidence import Evidence
from apps.review.models import Kind, Review, Status
from apps.review.standing import Standing
from ml_engine.delivery.results import Finding
from ml_engine.errors import InputError
from ml_engine.formats.results import Result
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file

TOMORROW = (timezone.now().date() - MONDAY.date()).days + 2


def test_a_failure_is_open_again_once_the_pass_that_made_it_good_is_withdrawn(desk):
    desk.measure(85)
    repeat = desk.measure(99)
    desk.decide(Kind.ACCEPT_WITH_REASON, "The array was misaligned")
    measurements.withdraw(desk.user, repeat, "It was another patient's")
    assert (desk.status, desk.review.is_clean) == (Status.FAILED_MEASUREMENT, False)
    assert desk.decide(Kind.ACCEPT_WITH_REASON, "Even so").needs_second


def test_a_failure_that_names_no_plan_takes_a_second_physicist(desk):
    patient = desk.plan.patient_identifier
    measurements.add(
        desk.user, Result(pass_rate=80, dose_percent=3, distance_mm=2, patient_identifier=patient)
    )
    assert desk.decide(Kind.ACCEPT_WITH_REASON, "Even so").needs_second


@pytest.mark.parametrize("changes", [{"pass_rate": 98}, None])
def test_a_failure_that_was_corrected_or_withdrawn_stays_in_sight(desk, changes):
    desk.measure(99)
    failed = desk.measure(85)
    if changes:
        measurements.correct(desk.user, failed, "A slip", **changes)
    else:
        measurements.withdraw(desk.user, failed, "A slip")
    assert (desk.status, desk.review.is_clean) == (Status.FAILED_MEASUREMENT, False)
    assert desk.decide(Kind.ACCEPT_WITH_REASON, "It was a slip").needs_second
    assert "85" in desk.review.reason
    assert "A slip" in desk.review.reason


def test_only_a_correction_of_the_ordered_result_keeps_the_order_closed(desk):
    earlier = desk.measure(97)
    desk.note(Kind.ORDER)
    measurements.correct(desk.user, earlier, "A slip", pass_rate=97.5)
    assert desk.standing.open_order
    measurements.correct(desk.user, desk.measure(98), "A slip", pass_rate=98.5)
    assert not desk.standing.open_order


def test_a_replanned_plan_is_never_clean(desk):
    desk.decide(Kind.REPLAN, "The cord dose is too high")
    desk.measure(99)
    assert not desk.review.is_clean


def test_remeasuring_does_not_hide_a_delivery_after_replanning(desk, send):
    desk.decide(Kind.REPLAN, "The cord dose is too high")
    send(fraction_of(desk.simulated, day=TOMORROW))
    desk.decide(Kind.REMEASURE, "What did the patient get?")
    assert "after it was sent for replanning" in desk.review.reason


@pytest.mark.parametrize("kind", [Kind.REPLAN, Kind.REMEASURE, Kind.ACCEPT_WITH_REASON])
def test_all_but_an_acceptance_follows_the_logs_to_their_plan(send, physicist, kind):
    simulated = a_plan()
    send(fraction_of(simulated))
    stand_in = Plan.objects.get()
    services.decide(physicist, stand_in, kind, "Seen", seen=Standing(Evidence(stand_in)).fingerprint)
    send(plan_file(simulated), fraction_of(simulated, day=TOMORROW))
    review = Review.objects.get()
    assert review.plan != stand_in
    assert review.status == (Status.DELIVERY_FAULT if kind == Kind.REPLAN else Status.MEASURE)
    assert bool(Standing(Evidence(review.plan)).open_order) == (kind == Kind.REMEASURE)
    with pytest.raises(InputError, match="turned out"):
        services.note(physicist, stand_in, Kind.COMMENT, "On a page left open")


def test_a_restart_from_zero_reopens_an_accepted_interruption(desk, send, make_user):
    send(log_of(desk.simulated, 0), log_of(desk.simulated, 1, stop_at=0.4))
    desk.decide(Kind.ACCEPT_WITH_REASON, "The rest will follow")
    desk.decide(Kind.COUNTERSIGN, by=make_user("second", "physicist"))
    send(log_of(desk.simulated, 1, minute=5))
    assert (desk.status, "add up to" in desk.review.reason) == (Status.DELIVERY_FAULT, True)


def test_the_rest_of_yesterdays_beam_does_not_make_todays_a_double(desk, send):
    plan = desk.simulated
    send(log_of(plan, 0, version="4.0"), log_of(plan, 1, version="4.0", stop_at=0.4))
    send(log_of(plan, 1, day=1, version="4.0", start_at=0.4), fraction_of(plan, day=1, minute=5))
    assert (desk.status, len(desk.standing.evidence.fractions)) == (Status.MEASURE, 2)


def test_a_sequence_that_stopped_is_no_fault_once_every_beam_is_given(desk, send):
    send(log_of(desk.simulated, 0))
    field = Field.objects.get()
    finding = Finding("beams_not_started", "action", "1 not started.")
    field.verdict, field.detail.summary = "action", replace(field.detail.summary, findings=(finding,))
    field.save()
    field.detail.save()
    assert desk.standing.headline.words == "1 not started."
    send(log_of(desk.simulated, 1, minute=5))
    assert desk.status == Status.MEASURE


def test_an_interruption_hides_no_other_finding(desk, send):
    send(log_of(desk.simulated, 0), log_of(desk.simulated, 1, stop_at=0.4, bank_offset_mm=(1, 0)))
    assert "interrupted" in desk.review.reason
    assert "Leaf bank B" in desk.review.reason


def test_parts_that_add_up_are_still_not_assessed_if_they_could_not_be_checked(desk, send):
    plan = desk.simulated
    desk.measure(99)
    send(log_of(plan, 0, version="4.0"), log_of(plan, 1, version="4.0", stop_at=0.4))
    detail = Field.objects.get(whole=False).detail
    detail.summary = replace(detail.summary, not_assessed="the linked beam has another MLC")
    detail.save()
    send(log_of(plan, 1, minute=5, version="4.0", start_at=0.4))
    assert desk.status == Status.NOT_ASSESSED


def test_new_limits_reach_an_accepted_plan_that_is_still_to_be_given(desk, machine, run_jobs):
    Plan.objects.update(machine=machine)
    desk.decide(Kind.ACCEPT_WITH_REASON, "A simple plan")
    set_limits(desk.user, machine, "", {"rate_tolerance_percent": 100}, "Stricter")
    run_jobs()
    assert desk.status == Status.PREDICTED_FAIL
