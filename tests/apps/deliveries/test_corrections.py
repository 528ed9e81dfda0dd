"""Logs under the wrong linac, or read with the wrong MLC."""

import pytest

from apps.audit.models import Entry
from apps.deliveries.models import Field, Log
from apps.deliveries.selectors import other_serials
from apps.intake.models import Arrival
from apps.intake.services import upload
from apps.machines.models import Machine
from apps.machines.services import save_machine, set_limits
from apps.review.models import Review, Status
from ml_engine.delivery.complexity import complexity
from tests.apps.review.cases import decide, elekta_plan, measure, status, stored, trf_of
from tests.pages import open_form
from tests.simulated import a_plan, log_of, plan_file


@pytest.fixture
def other(db):
    return Machine.objects.create(name="Linac 2")


def test_logs_move_to_the_right_linac_with_their_serial_number_and_bad_news(
    send, machine, other, physicist_client
):
    plan = elekta_plan()
    send(trf_of(plan), trf_of(plan, day=1))
    measure(Field.objects.first().plan, 70)
    address = f"/deliveries/{Field.objects.first().pk}/linac/"
    open_form(physicist_client, address).submit(machine=other.pk, which="serial", reason="Wrong menu entry")
    assert set(Field.objects.values_list("machine", "log__machine", "plan__machine")) == {(other.pk,) * 3}
    assert list(Machine.objects.order_by("name").values_list("serial", flat=True)) == ["", "0001"]
    assert Review.objects.get().status == Status.FAILED_MEASUREMENT
    assert {entry.reason for entry in Entry.objects.filter(action="log.moved")} == {"Wrong menu entry"}


def test_moving_a_log_to_a_laxer_linac_does_not_hide_its_fault(send, other, physicist, physicist_client):
    plan = a_plan(beams=1)
    send(plan_file(plan), log_of(plan, mu_scale=1.025))
    set_limits(physicist, other, "", {"mu_tolerance_percent": 4, "mu_action_percent": 5}, "Lax")
    assert Field.objects.get().verdict == "action"
    address = f"/deliveries/{Field.objects.get().pk}/linac/"
    open_form(physicist_client, address).submit(machine=other.pk, reason="It was there")
    assert (Field.objects.get().verdict != "action", stored(plan).machine) == (True, other)
    assert status(stored(plan)) == Status.DELIVERY_FAULT
    assert decide(physicist, stored(plan)).needs_second


def test_a_log_with_another_linacs_serial_number_is_refused(send, other, run_jobs):
    plan = elekta_plan()
    send(trf_of(plan))
    upload(trf_of(plan, day=1).items(), other, None)
    run_jobs()
    assert "is that of Linac 1, not of Linac 2" in Arrival.objects.get(state="rejected").cause
    send(trf_of(plan, day=2, serial="0777"))
    assert [(row["serial"], row["count"]) for row in other_serials()] == [("0777", 1)]
    assert Log.objects.count() == 2


def test_dynalogs_are_analysed_again_when_the_mlc_is_set(send, machine, run_jobs):
    Machine.objects.update(mlc="")
    machine.refresh_from_db()
    plan = a_plan(beams=1, mlc="hd120")
    true_mm2 = complexity(plan.beams[0].delivery, None)["mean_area_mm2"]
    send(log_of(plan, dynalog=True))
    assumed_mm2 = Field.objects.get().detail.summary.complexity["mean_area_mm2"]
    machine.mlc = "hd120"
    save_machine(None, machine)
    run_jobs()
    field = Field.objects.get()
    assert (
        field.detail.summary.complexity["mean_area_mm2"] == pytest.approx(true_mm2, rel=0.02) != assumed_mm2
    )
    assert (field.revision, field.log.read_with.mlc) == (2, "hd120")
