import shutil
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import DatabaseError
from django.utils import timezone

from apps.audit.models import Entry
from apps.measurements import services as measurements
from apps.review import services
from apps.review.models import Kind, Review, Status, Step
from ml_engine.errors import InputError
from ml_engine.formats.results import Result
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file
from tests.support import PASSWORD


def test_the_starter_flags_but_never_clears(desk, send):
    send(fraction_of(desk.simulated), plan_file(a_plan(2, technique="vmat", complexity=1.0)))
    assert [review.status for review in Review.objects.order_by("status")] == [
        Status.PREDICTED_FAIL,
        Status.MEASURE,
    ]
    assert all("simulated" in review.predicted_note for review in Review.objects.all())
    with pytest.raises(InputError, match="not clean"):
        desk.decide(Kind.ACCEPT)
    with pytest.raises(InputError, match="takes a reason"):
        desk.decide(Kind.ACCEPT_WITH_REASON, "  ")


def test_the_worst_field_decides_and_every_field_needs_a_result(desk):
    desk.measure(99, beam=1)
    assert (desk.status, desk.review.reason) == (Status.MEASURE, "1 of 2 fields have no result.")
    desk.measure(91, beam=2)
    desk.measure(99.5, beam=1)
    desk.measure(98)
    assert (desk.status, desk.review.worst_field) == (Status.FAILED_MEASUREMENT, "Field 2")
    desk.measure(97, beam=2)
    assert (desk.status, desk.review.is_clean) == (Status.SIGNATURE_DUE, False)
    assert not desk.decide(Kind.ACCEPT_WITH_REASON, "The array was misaligned").needs_second


def test_a_pass_at_looser_criteria_clears_nothing(desk):
    desk.measure(100, distance_mm=3)
    assert desk.status == Status.MEASURE


def test_a_failure_that_names_no_plan_holds_up_the_patients_plans(desk):
    desk.measure(99)
    stray = Result(
        pass_rate=80, dose_percent=3, distance_mm=2, patient_identifier=desk.plan.patient_identifier
    )
    measurements.add(desk.user, stray)
    assert desk.status == Status.FAILED_MEASUREMENT


def test_an_open_measurement_blocks_acceptance_until_a_new_result(desk):
    desk.note(Kind.ORDER)
    desk.measure(99, measured_at=timezone.now() - timedelta(days=9))  # history, imported late
    with pytest.raises(InputError, match="measurement is open"):
        desk.decide(Kind.ACCEPT_WITH_REASON, "In a hurry")
    desk.measure(99)
    desk.decide(Kind.ACCEPT)
    assert desk.status == Status.ACCEPTED


def test_accepting_a_failure_takes_a_second_physicist(desk, make_user):
    desk.measure(88)
    desk.decide(Kind.ACCEPT_WITH_REASON, "The failing points lie outside the target")
    assert desk.status == Status.FAILED_MEASUREMENT
    with pytest.raises(InputError, match="someone else"):
        desk.decide(Kind.COUNTERSIGN)
    desk.decide(Kind.COUNTERSIGN, by=make_user("second", "physicist"))
    assert desk.status == Status.ACCEPTED


@pytest.mark.parametrize("detour", ["new result", "replan", "order"])
def test_no_detour_gets_a_failure_past_one_physicist(desk, detour):
    desk.measure(88, beam=1)
    desk.decide(Kind.ACCEPT_WITH_REASON, "First try")
    if detour == "new result":
        desk.measure(99, beam=2)
    elif detour == "replan":
        desk.decide(Kind.REPLAN, "Or not")
    else:
        desk.decide(Kind.REMEASURE, "Again")
        desk.note(Kind.WITHDRAW, "Or not")
    assert not desk.review.is_clean
    assert desk.decide(Kind.ACCEPT_WITH_REASON, "Second try").needs_second


def test_new_evidence_reopens_and_the_old_decision_stays(desk, send):
    desk.measure(99)
    first = desk.decide(Kind.ACCEPT)
    send(fraction_of(desk.simulated))
    assert desk.status == Status.ACCEPTED  # a clean fraction is not news
    send(fraction_of(desk.simulated, day=1, mu_scale=1.03))
    assert desk.status == Status.DELIVERY_FAULT
    assert desk.review.reason.startswith("Reopened.")
    assert list(Step.objects.all()) == [first]
    with pytest.raises(DatabaseError, match="append-only"):
        Step.objects.update(text="rewritten")


def test_withdrawing_the_result_reopens_the_decision_that_rested_on_it(desk):
    result = desk.measure(99)
    desk.decide(Kind.ACCEPT)
    measurements.withdraw(desk.user, result, "It was another patient's")
    assert desk.status == Status.MEASURE


def test_a_delivery_after_replanning_is_a_fault(desk, send):
    desk.decide(Kind.REPLAN, "Too modulated")
    assert desk.status == Status.REPLAN
    send(fraction_of(desk.simulated, day=(timezone.now().date() - MONDAY.date()).days + 1))
    assert "after it was sent for replanning" in desk.review.reason


def test_the_parts_of_an_interrupted_beam_add_up(desk, send):
    plan = desk.simulated
    send(log_of(plan, 0, version="4.0"), log_of(plan, 1, version="4.0", stop_at=0.4))
    assert (desk.status, "interrupted" in desk.review.reason) == (Status.DELIVERY_FAULT, True)
    send(log_of(plan, 1, day=1, version="4.0", start_at=0.4))
    (fraction,) = desk.standing.evidence.fractions
    assert [parts.mu for parts in fraction.beams.values()] == pytest.approx(
        [beam.delivery.total_mu for beam in plan.beams], abs=0.1
    )
    assert desk.status == Status.MEASURE


def test_a_beam_restarted_from_zero_is_an_overdose(desk, send):
    plan = desk.simulated
    send(log_of(plan, 0), log_of(plan, 1, stop_at=0.4), log_of(plan, 1, minute=5))
    assert desk.status == Status.DELIVERY_FAULT


def test_a_missing_or_doubled_beam_is_noticed(desk, send):
    send(fraction_of(desk.simulated), log_of(desk.simulated, 0, day=1))
    assert desk.review.reason == "No log of beam 2 Field 2 in the fraction of 2026-03-03."
    send(log_of(desk.simulated, 1, day=1))
    assert desk.status == Status.MEASURE
    send(fraction_of(desk.simulated, day=1, minute=20))
    assert "delivered twice" in desk.review.reason


def test_a_signature_needs_the_password_and_the_evidence_on_the_screen(desk, physicist_client, send):
    def post(seen, password=PASSWORD):
        data = {"kind": "accept_with_reason", "reason": "Seen", "evidence": seen, "password": password}
        return physicist_client.post(f"/plans/{desk.plan.pk}/decide/", data)

    seen = desk.standing.fingerprint
    assert "not your password" in post(seen, "wrong").text
    send(fraction_of(desk.simulated))
    assert "evidence has changed" in post(seen).text
    assert not Step.objects.exists()
    seen = desk.standing.fingerprint
    desk.note(Kind.ASSIGN)
    assert post(seen).status_code == 302


def test_a_comment_leaves_a_signed_result_as_it_was(desk, make_user):
    result = desk.measure(99)
    signature = desk.decide(Kind.ACCEPT).signature
    before = (result.recorded_by, result.recorded_at, signature.user, signature.signed_at)
    services.note(make_user("other", "physicist"), desk.plan, Kind.COMMENT, "Filed")
    result.refresh_from_db()
    signature.refresh_from_db()
    assert (result.recorded_by, result.recorded_at, signature.user, signature.signed_at) == before
    assert desk.status == Status.ACCEPTED


def test_clean_plans_are_signed_together_or_not_at_all(make_desk, physicist_client):
    desks = [make_desk(seed) for seed in (1, 2)]

    def ticks():
        return [f"{desk.plan.pk}:{desk.standing.fingerprint}" for desk in desks]

    def post(plans):
        physicist_client.post(
            "/plans/sign/", {"plans": plans, "evidence": "each plan's own", "password": PASSWORD}
        )
        return [desk.status for desk in desks]

    for desk in desks:
        desk.measure(99)
    seen = ticks()
    assert all(tick in physicist_client.get("/plans/sign/").text for tick in seen)
    desks[1].measure(98)
    assert post(seen) == [Status.SIGNATURE_DUE] * 2
    assert post(ticks()) == [Status.ACCEPTED] * 2


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler-utils is not installed")
def test_the_report_holds_limits_model_signature_and_peoples_text_as_text(desk, send, physicist_client):
    send(fraction_of(desk.simulated))
    desk.decide(Kind.ACCEPT_WITH_REASON, "<b>Łódź</b> & <img src='x'/>")
    pdf = physicist_client.get(f"/plans/{desk.plan.pk}/report/").content
    text = " ".join(
        subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True).stdout.decode().split()
    )
    for wanted in (
        "<b>Łódź</b> & <img",
        "(simulated)",
        "Leaf RMS error, tolerance 0.35",
        "Audit chain's head",
    ):
        assert wanted in text
    patient = Entry.objects.filter(patient=desk.plan.patient_identifier)
    assert {"record.opened", "data.exported"} <= set(patient.values_list("action", flat=True))


def test_a_failure_whose_id_lost_its_zeros_still_holds_up_the_plan(send, physicist):
    send(plan_file(a_plan(patient_id="00123")))
    measurements.add(physicist, Result(pass_rate=80, dose_percent=3, distance_mm=2, patient_identifier="123"))
    assert Review.objects.get().status == Status.FAILED_MEASUREMENT


def test_an_earlier_courses_result_does_not_pass_a_new_plan_of_the_same_name(send, physicist):
    plan, now = replace(a_plan(), planned_on=timezone.localdate()), timezone.now()
    send(plan_file(plan))
    named = {"patient_identifier": plan.patient_id, "plan_name": plan.label}
    old, new = (
        measurements.add(
            physicist, Result(pass_rate=99, dose_percent=3, distance_mm=2, measured_at=at, **named)
        )
        for at in (now - timedelta(days=400), now - timedelta(days=1))
    )
    assert (old.plan, new.plan.uid) == (None, plan.uid)
