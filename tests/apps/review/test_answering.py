"""What it takes to answer a failure or an order, or to take one away."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from apps.audit.models import Entry
from apps.deliveries.models import Field
from apps.deliveries.services import relinking
from apps.measurements import services as measurements
from apps.plans.models import Plan
from apps.review import selectors, services
from apps.review.models import Kind, Status
from ml_engine.errors import InputError
from tests.apps.review.cases import (
    decide,
    elekta_plan,
    result,
    status,
    stored,
    trf_of,
)
from tests.pages import open_form
from tests.simulated import plan_file


def test_a_withdrawn_failure_that_named_no_plan_still_takes_two_physicists(desk):
    desk.measure(99)
    stray = measurements.add(desk.user, result(70, patient_identifier=desk.plan.patient_identifier))
    measurements.withdraw(desk.user, stray, "A slip")
    assert desk.decide(Kind.ACCEPT_WITH_REASON, "Withdrawn").needs_second


def test_redating_a_failure_to_before_a_pass_takes_two_physicists(desk):
    desk.measure(99)
    earlier = timezone.now() - timedelta(days=1)
    measurements.correct(desk.user, desk.measure(70), "It was yesterday", measured_at=earlier)
    assert desk.decide(Kind.ACCEPT_WITH_REASON, "Repeated").needs_second


@pytest.mark.parametrize("faults", [{"bank_offset_mm": (1, 0)}, {"stop_at": 0.4}])
def test_unlinking_a_fault_takes_two_physicists_and_is_on_the_patients_trail(send, physicist, faults):
    plan = elekta_plan()
    send(plan_file(plan), trf_of(plan, **faults))
    if "stop_at" in faults:
        send(trf_of(plan, minute=5))  # restarted from zero; this one is clean by itself
    relinking.settle(physicist, [Field.objects.first()], None, "Not this patient's")
    assert status(stored(plan)) == Status.DELIVERY_FAULT
    assert decide(physicist, stored(plan)).needs_second
    assert Entry.objects.get(action="field.linked", patient=plan.patient_id).reason == "Not this patient's"


def test_a_failure_keeps_its_place_while_it_awaits_the_second_physicist(make_desk):
    _, failed = make_desk(1), make_desk(2)
    failed.measure(70)
    failed.decide(Kind.ACCEPT_WITH_REASON, "Low dose region")
    first = selectors.worklist().first()
    assert (first.plan, first.status) == (failed.plan, Status.FAILED_MEASUREMENT)
    assert "second physicist" in first.reason


def test_an_order_stays_open_until_every_field_has_a_result(desk):
    desk.note(Kind.ORDER)
    desk.measure(99, beam=1)
    desk.measure(99, beam=2, relative=True)
    assert desk.standing.open_order
    assert desk.review.reason.endswith(f"Still to measure: {desk.simulated.beams[1].name}.")
    desk.measure(99, beam=2)
    assert not desk.standing.open_order


def test_remeasuring_asks_for_what_failed(desk):
    desk.measure(99, beam=1)
    desk.measure(80, beam=2)
    desk.decide(Kind.REMEASURE, "Set-up")
    desk.measure(99, beam=1)
    assert desk.standing.open_order
    desk.measure(99, beam=2)
    assert not desk.standing.open_order


def test_settle_tells_two_exports_apart_and_refuses_a_stale_form(send, physicist_client):
    plan = elekta_plan()
    send(
        *(plan_file(replace(plan, uid=uid)) for uid in ("1.2.3", "1.2.4")), trf_of(plan), trf_of(plan, day=1)
    )
    address = f"/deliveries/{Field.objects.first().pk}/link/"
    choices = physicist_client.get(address).context["form"].fields["beam"].choices
    assert len({words for _, words in choices}) == 3
    first, second = open_form(physicist_client, address), open_form(physicist_client, address)
    first.submit(beam=choices[0][0], together="on", reason="The first")
    assert second.submit(beam=choices[1][0], reason="The second").status_code == 200
    assert [str(pk) for pk in Field.objects.values_list("beam", flat=True)] == [choices[0][0]] * 2


def test_a_comment_is_stored_once_when_its_button_is_clicked_twice(desk, physicist_client):
    form = open_form(physicist_client, desk.plan.get_absolute_url(), "Comment")
    for _ in range(2):
        form.submit("Comment", text="Looked at")
    assert desk.plan.steps.count() == 1


def test_refreshing_many_plans_takes_no_lock_for_each(db):
    plans = Plan.objects.bulk_create(Plan(key=str(n), label="Test") for n in range(300))
    services.refresh(plan.pk for plan in plans)
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
        assert cursor.fetchone()[0] < 5


def test_a_pass_does_not_make_good_a_failure_of_the_same_day_that_has_no_time(desk):
    morning = timezone.localtime().replace(hour=9) - timedelta(days=2)
    desk.measure(99, measured_at=morning)
    desk.measure(70, measured_at=morning.replace(hour=0, minute=0, second=0, microsecond=0))
    assert desk.status == Status.FAILED_MEASUREMENT
    desk.measure(99, measured_at=morning + timedelta(days=1))
    assert desk.status == Status.SIGNATURE_DUE


def test_a_signature_is_refused_if_a_colleague_has_commented_since(desk):
    seen = desk.standing.fingerprint
    desk.note(Kind.COMMENT, "Stop: the array was not calibrated")
    with pytest.raises(InputError, match="evidence has changed"):
        services.decide(desk.user, desk.plan, Kind.ACCEPT_WITH_REASON, "Simple", seen=seen)
