"""Bad news follows the patient, and good news is not lent."""

import subprocess
from dataclasses import replace
from datetime import date, timedelta

import pytest
from django.utils import timezone

from apps.deliveries.models import Field
from apps.deliveries.services import relinking
from apps.measurements import services as measurements
from apps.measurements.models import Measurement
from apps.measurements.selectors import comparable_results
from apps.measurements.services.relinking import link
from apps.plans.models import Plan
from apps.predictions.dataset import usable
from apps.review import selectors, services
from apps.review.models import Kind, Review, Status
from tests.apps.review.cases import (
    decide,
    elekta_plan,
    measure,
    result,
    standing,
    status,
    stored,
    trf_of,
    turned,
)
from tests.simulated import MONDAY, a_plan, fraction_of, log_of, plan_file

TOMORROW = (timezone.now().date() - MONDAY.date()).days + 2


def pdf_text(client, plan):
    pdf = client.get(f"{plan.get_absolute_url()}report/").content
    return " ".join(
        subprocess.run(["pdftotext", "-", "-"], input=pdf, capture_output=True).stdout.decode().split()
    )


def leave_bad_news(physicist, stand_in):
    measure(stand_in, 78)
    services.note(physicist, stand_in, Kind.COMMENT, "The array was checked")
    decide(physicist, stand_in, Kind.REPLAN, "Too modulated")


def assert_has_the_bad_news(client, physicist, plan):
    assert status(plan) == Status.FAILED_MEASUREMENT
    for text in (client.get(plan.get_absolute_url()).text, pdf_text(client, plan)):
        assert all(words in text for words in ("78.0%", "The array was checked", "Too modulated"))
    assert decide(physicist, plan).needs_second


def test_a_real_trfs_bad_news_reaches_its_plan(send, real_data, physicist, physicist_client):
    folder = real_data / "logs/with-plan/elekta"
    send({"delivery.trf": (folder / "delivery.trf").read_bytes()})
    leave_bad_news(physicist, Plan.objects.get())
    send({"plan.dcm": (folder / "plan.dcm").read_bytes()})
    assert Review.objects.get().plan.label == "LTBREAST"
    assert_has_the_bad_news(physicist_client, physicist, Review.objects.get().plan)


@pytest.mark.parametrize("route", ["trf", "no sidecar", "late sidecar", "split"])
def test_bad_news_follows_the_logs(send, physicist, physicist_client, route):
    plan = elekta_plan() if route == "trf" else a_plan(technique="vmat", complexity=0.5)
    send(plan_file(replace(a_plan(7), patient_id=plan.patient_id)))
    send(trf_of(plan) if route == "trf" else fraction_of(plan, sidecar=False))
    leave_bad_news(physicist, Field.objects.first().plan)
    if route == "late sidecar":
        send(fraction_of(plan))
        assert status(Field.objects.first().plan) == Status.FAILED_MEASUREMENT
    parts = [replace(plan, uid=f"1.2.{n}", beams=(beam,)) for n, beam in enumerate(plan.beams)]
    for one in (plans := parts if route == "split" else [plan]):
        send(plan_file(one))
    assert not Review.objects.filter(plan__original=None)
    for one in plans:
        assert_has_the_bad_news(physicist_client, physicist, stored(one))


def test_a_replan_reaches_a_plan_that_was_accepted_after_it(send, physicist):
    plan = elekta_plan()
    send(trf_of(elekta_plan(2)))
    decide(physicist, Plan.objects.get(), Kind.REPLAN)
    send(plan_file(plan))
    decide(physicist, stored(plan))
    relinking.settle(physicist, [Field.objects.get()], stored(plan).beams.get(), "It is this one")
    assert any("sent it for replanning" in point.words for point in standing(stored(plan)).open_points)


@pytest.mark.parametrize(("field_name", "covered"), [("", 0), ("ARC2", 1)])
def test_a_pass_of_one_fields_log_does_not_pass_the_other_fields(send, field_name, covered):
    plan = elekta_plan(beams=2)
    send(trf_of(plan, 1, label="1-2/ARC2"))
    measure(Plan.objects.get(), 99, field_name=field_name)
    send(plan_file(plan))
    keys = {point.key for point in standing(stored(plan)).points}
    unmeasured = [beam.number for beam in stored(plan).beams.all() if f"unmeasured:{beam.pk}" in keys]
    assert unmeasured == [1, 2][: 2 - covered]


def test_results_leave_a_plan_that_their_log_was_wrongly_settled_to(send, physicist):
    plan = elekta_plan()
    wrong, right = (replace(plan, uid=uid) for uid in ("1.2.3", "1.2.4"))
    send(plan_file(wrong), plan_file(right), trf_of(plan))
    passed = measure(Field.objects.get().plan, 99)
    for one in (wrong, right):
        relinking.settle(physicist, [Field.objects.get()], stored(one).beams.get(), "This export")
        assert Measurement.objects.get(pk=passed.pk).plan == stored(one)
    assert not standing(stored(wrong)).evidence.results


def test_a_label_is_no_identity(send, physicist):
    first, second = elekta_plan(1), elekta_plan(2)
    send(trf_of(first))
    decide(physicist, accepted := Plan.objects.get())
    send(trf_of(first, day=1))
    assert (status(accepted), selectors.worklist().count()) == (Status.ACCEPTED, 0)
    send(trf_of(second, day=2), trf_of(turned(first, 30), day=3))
    assert (accepted.fields.count(), selectors.worklist().count()) == (2, 2)


def test_a_delivery_at_the_wrong_collimator_angle_reopens_its_plan(send, physicist):
    plan = elekta_plan()
    send(plan_file(plan), trf_of(plan))
    decide(physicist, stored(plan))
    send(trf_of(turned(plan, 30), day=1))
    assert status(stored(plan)) == Status.DELIVERY_FAULT
    assert "at other angles" in Review.objects.get(plan=stored(plan)).reason
    relinking.settle(physicist, [Field.objects.first()], None, "It does not fit")
    assert status(stored(plan)) == Status.DELIVERY_FAULT
    assert decide(physicist, stored(plan)).needs_second


def test_a_signature_on_logs_covers_only_the_geometries_it_saw(send, physicist):
    plan = a_plan()
    send(log_of(plan, 0))
    measure(logs := Plan.objects.get(), 99)
    decide(physicist, logs, Kind.ACCEPT, "")
    send(log_of(plan, 0, day=1))
    assert status(logs) == Status.ACCEPTED
    send(log_of(plan, 1, day=1))
    assert (status(logs), Review.objects.get().is_clean) == (Status.MEASURE, False)
    decide(physicist, logs)
    send(log_of(replace(plan, beams=a_plan(2).beams), 0, day=2))
    assert status(logs) == Status.MEASURE
    assert any("2 different geometries" in point.words for point in standing(logs).open_points)


@pytest.mark.parametrize("first", ["log", "plan", "plan in use"])
def test_age_does_not_stop_a_trf_from_linking(send, first):
    plan = elekta_plan()
    send(trf_of(plan) if first == "log" else plan_file(plan))
    if first == "plan in use":
        send(trf_of(plan, day=TOMORROW - 4))
    Plan.objects.update(received_at=timezone.now() - timedelta(days=400))
    send(trf_of(plan, day=TOMORROW - 3, stop_at=0.5 if first == "plan in use" else 1), plan_file(plan))
    assert set(Field.objects.values_list("plan", flat=True)) == {stored(plan).pk}


@pytest.mark.parametrize("plan_first", [True, False])
def test_an_earlier_courses_result_does_not_pass_an_undated_plan(send, physicist, plan_first):
    plan = a_plan()
    if plan_first:
        send(plan_file(plan))
    names = {"patient_identifier": plan.patient_id, "plan_name": plan.label}
    measurements.add(None, result(99, measured_at=timezone.now() - timedelta(days=200), **names))
    send(plan_file(plan))
    row = Measurement.objects.get()
    assert (row.plan, row.verdict, status(stored(plan))) == (stored(plan), "not_judged", Status.MEASURE)
    assert list(comparable_results([row.criteria])) == list(usable()) == [row]
    assert link(physicist, row, row.plan).verdict == "passed"


def test_old_results_join_an_undated_plan_that_was_delivered_then(send):
    plan = a_plan()
    measurements.add(
        None, result(99, measured_at=MONDAY, patient_identifier=plan.patient_id, plan_name=plan.label)
    )
    send(plan_file(plan))
    send(fraction_of(plan, day=2))
    assert Measurement.objects.values_list("plan", "verdict").get() == (stored(plan).pk, "passed")


def test_a_later_plan_of_the_same_name_takes_neither_results_nor_logs_from_before_it(send):
    first = replace(elekta_plan(), planned_on=date(2026, 2, 1))
    later = replace(first, uid="1.2.3", planned_on=date(2026, 3, 9))
    send(plan_file(first), trf_of(first))
    names = {"patient_identifier": first.patient_id, "plan_name": first.label}
    measurements.add(None, result(70, measured_at=MONDAY, **names))
    send(plan_file(later))
    assert Measurement.objects.get().plan == Field.objects.get().plan == stored(first)
    assert status(stored(later)) == Status.FAILED_MEASUREMENT  # it has the same beams


def test_a_failure_reaches_a_replan_only_if_it_kept_the_beam_that_failed(desk, send):
    desk.measure(70, beam=2)
    own, other = desk.simulated.beams, a_plan(2).beams
    kept, mended = (
        replace(desk.simulated, uid=uid, label=uid, beams=beams)
        for uid, beams in (("1.2.3", (other[0], own[1])), ("1.2.4", (own[0], other[1])))
    )
    send(plan_file(kept), plan_file(mended))
    assert (status(stored(kept)), status(stored(mended))) == (Status.FAILED_MEASUREMENT, Status.MEASURE)


@pytest.mark.parametrize("names_its_plan", [True, False])
@pytest.mark.parametrize("step", [1, -1])
def test_a_verification_plan_is_tied_to_the_plan_it_verifies(send, step, names_its_plan):
    plan = elekta_plan(beams=2)
    copy = replace(plan, uid="1.2.3", label="QA", intent="VERIFICATION")
    if names_its_plan:
        copy = replace(copy, patient_id="PHANTOM", verifies=(plan.uid,))
    names = {"patient_identifier": copy.patient_id, "plan_name": "qa"}
    steps = [
        lambda: send(plan_file(plan)),
        lambda: send(trf_of(plan), trf_of(plan, 1)),
        lambda: send(plan_file(copy)),
        lambda: measurements.add(None, result(70, field_name=plan.beams[1].name, **names)),
    ]
    for one in steps[::step]:
        one()
    assert set(Field.objects.values_list("link", "plan")) == {("linked", stored(plan).pk)}
    assert Measurement.objects.get().beam == stored(plan).beams.get(number=2)
    assert list(Review.objects.values_list("plan", "status")) == [
        (stored(plan).pk, Status.FAILED_MEASUREMENT)
    ]


def test_a_fault_reaches_a_re_export_until_two_physicists_have_answered_it(desk, send, make_user):
    send(log_of(desk.simulated, 0), log_of(desk.simulated, 1, bank_offset_mm=(2, 0)))
    send(plan_file(copy := replace(desk.simulated, uid="1.2.3")))
    assert status(stored(copy)) == Status.DELIVERY_FAULT
    desk.decide(Kind.ACCEPT_WITH_REASON, "Serviced")
    assert status(stored(copy)) == Status.DELIVERY_FAULT
    desk.decide(Kind.COUNTERSIGN, by=make_user("second", "physicist"))
    assert status(stored(copy)) == Status.MEASURE


@pytest.mark.parametrize("route", ["no sidecar", "underscores", "no label", "another label"])
def test_bad_news_reaches_later_logs_of_the_same_beams_without_a_plan(send, physicist, route):
    plan = elekta_plan() if "label" in route else a_plan(1, 1, "vmat", 0.5)
    if "label" in route:
        first, later = (
            trf_of(plan, label=""),
            trf_of(plan, day=TOMORROW, label="2-1/A" if "another" in route else ""),
        )
    else:
        plan = replace(plan, label="Left_breast") if route == "underscores" else plan
        first, later = log_of(plan), log_of(plan, day=TOMORROW, sidecar=False)
    send(first)
    leave_bad_news(physicist, Plan.objects.get())
    send(later)
    points = standing(Field.objects.first().plan).points
    assert [point.status for point in points[:2]] == [Status.FAILED_MEASUREMENT, Status.DELIVERY_FAULT]


def test_one_arcs_withdrawn_order_does_not_end_anothers(send, physicist):
    plan = elekta_plan(beams=2)
    send(trf_of(plan, 0, label="1-1/A"), trf_of(plan, 1, label="1-2/B"))
    first, second = Plan.objects.order_by("label")
    order = services.note(physicist, first, Kind.ORDER)
    services.note(physicist, second, Kind.ORDER)
    services.note(physicist, second, Kind.WITHDRAW, "A slip")
    send(plan_file(plan))
    assert standing(stored(plan)).open_order == order
    services.note(physicist, stored(plan), Kind.WITHDRAW, "Not needed")
    assert not standing(stored(plan)).open_order


def test_a_patients_other_plan_with_the_same_field_name_raises_no_alarm(desk, send):
    desk.decide(Kind.ACCEPT_WITH_REASON, "Simple")
    send(log_of(replace(a_plan(5), patient_id=desk.simulated.patient_id), sidecar=False))
    assert (Field.objects.get().link, desk.status) == ("doubtful", Status.ACCEPTED)
