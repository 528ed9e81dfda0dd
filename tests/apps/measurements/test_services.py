from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from django.db import DatabaseError, transaction
from django.utils import timezone

from apps.audit.models import Entry
from apps.intake.services import upload
from apps.machines.models import Clinic, LimitSet
from apps.measurements import selectors, services
from apps.measurements.models import Measurement
from apps.measurements.services import comparing, relinking
from apps.plans.models import Plan
from apps.plans.signals import identity_changed
from ml_engine.criteria import STANDARD
from ml_engine.errors import InputError
from ml_engine.formats.results import Result
from ml_engine.simulation.portal_file import portal_image_bytes
from tests.engine.results.test_portal_images import NOON, field

pytestmark = pytest.mark.django_db


def add(pass_rate=99.0, *, plan=None, beam=None, **facts):
    usual = {
        "dose_percent": 3,
        "distance_mm": 2,
        "cutoff_percent": 10,
        "normalisation": "global",
        "device": "Array",
        "measured_at": NOON,
        "patient_identifier": "007",
        "plan_name": "prostate",
    }
    return services.add(None, Result(pass_rate=pass_rate, **usual | facts), plan=plan, beam=beam)


def test_a_result_is_linked_whether_it_or_its_plan_comes_first(arrive, told):
    early = add(field_name="ccw")
    assert list(selectors.unlinked()) == [early]
    plan = arrive()
    assert told == {plan.pk}
    late = add()
    assert [(row, row.beam and row.beam.number) for row in selectors.current_results([plan.pk])] == [
        (early, 2),
        (late, None),
    ]
    assert not selectors.unlinked()
    assert Entry.objects.filter(action="measurement.linked", patient="007").count() == 1


@pytest.mark.parametrize(
    ("facts", "linked"),
    [
        ({"plan_uid": "1.2", "plan_name": "", "patient_identifier": ""}, True),
        ({"plan_uid": "1.2", "patient_identifier": "7"}, True),
        ({"plan_uid": "1.2", "patient_identifier": "008"}, False),
        ({"plan_uid": "1.3"}, False),
        ({"plan_name": ""}, False),
        ({"plan_name": "Boost"}, False),
        ({"patient_identifier": ""}, False),
        ({"patient_identifier": "7"}, False),
    ],
)
def test_only_evidence_links(arrive, facts, linked):
    plan = arrive(uid="1.2")
    assert add(**facts).plan == (plan if linked else None)


def test_doubt_goes_to_a_person_and_meanwhile_bears_on_each_plan_of_the_patient(arrive, physicist, told):
    first, second, other = arrive(), arrive(), arrive(patient="008")
    told.clear()
    row = add(80)
    assert (row.plan, row.verdict, told) == (None, "action", {first.pk, second.pk})
    assert selectors.candidate_plans([row]) == {row.pk: [second, first]}
    with pytest.raises(InputError, match="another patient"):
        relinking.link(physicist, row, other)
    assert relinking.link(physicist, row, first).plan == first
    with pytest.raises(InputError, match="already linked"):
        relinking.link(physicist, row, second)


@pytest.mark.parametrize(
    ("beams", "name", "number"),
    [
        (("2", "1"), "2", 1),
        (("CW", "CCW"), "2", 2),
        (("Field 1", "Field 2"), "2", 2),
        (("Field 2", "Field 3"), "2", None),
        (("Field 2", "Field 3"), "3", None),
        (("Arc", "Arc"), "Arc", None),
    ],
)
def test_a_field_that_is_in_doubt_is_neither_a_beam_nor_the_whole_plan(arrive, beams, name, number):
    arrive(beams=beams)
    row = add(field_name=name)
    assert (row.beam and row.beam.number, row.is_whole_plan) == (number, False)
    assert (
        selectors.unlinked().exists() == (number is None) != selectors.comparable_results(STANDARD).exists()
    )


def test_a_stand_ins_results_follow_it_to_its_plan(arrive):
    stand_in = arrive(beams=())
    row = add(field_name="CW")
    assert row.plan == stand_in
    plan = arrive(label="Renamed")
    Plan.objects.filter(pk=stand_in.pk).update(merged_into=plan)
    identity_changed.send(Plan, plan_ids=[stand_in.pk, plan.pk])
    assert selectors.current_results([plan.pk]).get().beam.name == "CW"


@pytest.mark.parametrize(
    ("rate", "facts", "verdict"),
    [
        (95, {}, "passed"),
        (94.99, {}, "tolerance"),
        (89.9, {}, "action"),
        (99, {"distance_mm": 3}, "not_judged"),
        (94, {"distance_mm": 3}, "tolerance"),
        (96, {"dose_percent": 2, "normalisation": "local"}, "passed"),
        (93, {"dose_percent": 2}, "not_judged"),
        (93, {"normalisation": "local"}, "not_judged"),
        (50, {"dose_percent": 2, "distance_mm": 3}, "low"),
        (99, {"cutoff_percent": 50}, "not_judged"),
        (99, {"normalisation": ""}, "not_judged"),
        (99, {"measured_at": None}, "not_judged"),
        (99, {"relative": True}, "not_judged"),
        (96, {"with_uncertainty": True}, "not_judged"),
        (84, {"relative": True}, "action"),
        (93, {"with_uncertainty": True}, "tolerance"),
        (85, {"normalisation": "", "cutoff_percent": None}, "action"),
    ],
)
def test_verdicts(rate, facts, verdict):
    assert add(rate, **facts).verdict == verdict


def test_a_failure_is_never_shown_rounded_up_to_its_limit():
    assert [add(rate).rate_text for rate in (94.97, 95.04, 89.999)] == ["94.97%", "95.0%", "89.999%"]


def test_a_result_keeps_the_limits_of_its_day_even_through_a_correction(arrive, machine, physicist):
    arrive()
    before = add(96)
    values = {"rate_tolerance_percent": 98}
    LimitSet.objects.create(machine=machine, technique="vmat", values=values, reason="x", set_by=physicist)
    assert add(96).verdict == "tolerance"
    assert services.correct(physicist, before, "Typo", pass_rate=96.5).verdict == "passed"


def test_a_correction_supersedes_and_the_database_allows_nothing_else(arrive, physicist, told):
    plan, boost = arrive(), arrive("Boost")
    wrong = add(89)
    right = services.correct(physicist, wrong, "Typo", pass_rate=98)
    assert list(selectors.current_results([plan.pk])) == [right]
    assert [row.pass_rate for row in selectors.history(right)] == [89, 98]
    assert Entry.objects.get(action="measurement.corrected").details["changes"] == {
        "pass_rate": {"from": 89, "to": 98}
    }
    for row, reason, cause in (
        (wrong, "Again", "already been"),
        (right, " ", "reason"),
        (right, "Same", "nothing"),
    ):
        with pytest.raises(InputError, match=cause):
            services.correct(physicist, row, reason, pass_rate=98)
    told.clear()
    moved = services.correct(physicist, right, "Wrong plan", plan_name="Boost")
    assert (moved.plan, told) == (boost, {plan.pk, boost.pk})
    services.withdraw(physicist, moved, "Phantom set up wrongly")
    assert (selectors.current().count(), Measurement.objects.count()) == (0, 4)
    for tamper in (
        lambda rows: rows.update(pass_rate=100),
        lambda rows: rows.filter(withdrawn=True).delete(),
    ):
        with pytest.raises(DatabaseError), transaction.atomic():
            tamper(Measurement.objects.all())


def test_training_gets_only_complete_results_at_its_own_criteria(arrive):
    arrive()
    wanted = add()
    for facts in (
        {"normalisation": "local"},
        {"normalisation": ""},
        {"cutoff_percent": 5},
        {"device": ""},
        {"plan_name": "x"},
    ):
        add(**facts)
    assert list(selectors.comparable_results(STANDARD)) == [wanted]


def test_the_last_row_never_hides_a_failure(arrive):
    plan = arrive()
    add(50), add(99), add(98, measured_at=None), add(60, measured_at=None)
    assert [row.pass_rate for row in selectors.current_results([plan.pk])] == [98, 99, 50, 60]


def test_times_are_the_clinics_and_not_in_the_future():
    Clinic(time_zone="Europe/Berlin").save()
    assert add().measured_at == datetime.fromisoformat("2025-06-13 10:00Z")
    with pytest.raises(InputError, match="future"):
        add(measured_at=NOON.replace(year=2150))


def images(**tags):
    tags = {"PatientID": "007", "plan_uid": "1.2", "ReferencedBeamNumber": 2, **tags}
    return portal_image_bytes(field(), **tags), portal_image_bytes(field() * 1.028, taken_at=NOON, **tags)


def test_portal_images_give_four_rates_once_and_wait_for_their_plan(arrive, physicist, run_jobs):
    pair = images()
    comparison = comparing.request_comparison(physicist, *pair)
    run_jobs()
    comparing.run_comparison(comparison)
    assert comparing.request_comparison(physicist, *pair) == comparison
    run_jobs()
    plan = arrive(uid="1.2")
    rows = Measurement.objects.order_by("id")
    assert [(row.criteria, row.plan, row.beam.name) for row in rows] == [(c, plan, "CCW") for c in STANDARD]
    assert rows[1].pass_rate == 100 > 90 > rows[3].pass_rate
    assert [row.verdict for row in rows] == ["not_judged", "passed", "not_judged", "not_judged"]


def test_a_verification_plans_images_are_stored_for_the_beam_that_a_person_names(arrive, physicist, run_jobs):
    beam = arrive(uid="1.2").beams.get(number=1)
    for tags, cause in (({"PatientID": "008"}, "another patient"), ({}, "of beam 2")):
        with pytest.raises(InputError, match=cause):
            comparing.request_comparison(physicist, *images(**tags), beam)
    comparing.request_comparison(physicist, *images(plan_uid="1.9"), beam)
    run_jobs()
    assert [row.beam for row in Measurement.objects.all()] == [beam] * 4


def test_linking_one_rate_of_a_comparison_links_all_four(arrive, physicist, physicist_client, run_jobs):
    plan = arrive(uid="1.2")
    comparing.request_comparison(physicist, *images(plan_uid="1.9"))
    run_jobs()
    url = f"/measurements/{selectors.unlinked()[0].pk}/link/"
    assert "beam 2 CCW" in physicist_client.get(url).text
    physicist_client.post(url, {"target": f"{plan.pk}-{plan.beams.get(number=1).pk}"})
    assert [row.beam.name for row in Measurement.objects.all()] == ["CW"] * 4


@pytest.mark.parametrize("order", [1, -1])
def test_images_that_arrive_one_at_a_time_find_each_other(arrive, run_jobs, order):
    plan = arrive(uid="1.2")
    first, second = images()[::order]
    for data in (first, images(ReferencedBeamNumber=1)[0]):
        upload([("RI.dcm", data)], None, None)
        run_jobs()
    assert (selectors.unpaired_images().count(), Measurement.objects.count()) == (2, 0)
    upload([("RI.dcm", second)], None, None)
    run_jobs()
    assert [comparing.receive_image(resent)[1] for resent in images()] == [False, False]
    assert selectors.unpaired_images().get().beam_number == 1
    assert selectors.current_results([plan.pk]).filter(beam__number=2).count() == 4


def test_between_two_predictions_a_person_chooses(physicist_client, run_jobs):
    predicted, measured = images()
    for data in (images(sid_mm=1500)[0][:-2] + b"00", predicted):
        comparing.receive_image(data)
    page, _ = comparing.receive_image(measured)
    run_jobs()
    assert not Measurement.objects.exists()
    assert page in physicist_client.get("/measurements/images/").text
    right, wrong = physicist_client.get(page).context["form"].predictions
    assert "1500 mm" in physicist_client.post(f"{page}pair/", {"predicted": wrong.pk}, follow=True).text
    physicist_client.post(f"{page}pair/", {"predicted": right.pk})
    run_jobs()
    assert (Measurement.objects.count(), selectors.unpaired_images().get()) == (4, wrong)


def test_a_set_up_image_is_not_kept():
    with pytest.raises(InputError, match="set-up image"):
        comparing.receive_image(
            portal_image_bytes(field(), ImageType=["DERIVED", "SECONDARY", "DRR"], RescaleType="US")
        )


@pytest.mark.parametrize(("days", "uid", "linked"), [(30, "", True), (200, "", False), (200, "1.2", True)])
def test_a_name_does_not_hand_an_earlier_courses_result_to_a_new_plan(arrive, days, uid, linked):
    result = replace(services.result_of(add()), plan_name="Boost", plan_uid=uid)
    old = services.add(None, result, recorded_at=timezone.now() - timedelta(days=days))
    plan = arrive("Boost", uid="1.2")
    assert list(selectors.current_results([plan.pk])) == [old] * linked
