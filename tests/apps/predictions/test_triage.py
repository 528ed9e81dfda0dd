from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import DatabaseError, connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.audit.services import digest
from apps.intake.services import upload
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.machines.services import set_limits
from apps.measurements.models import Measurement
from apps.measurements.services import announce
from apps.plans.models import Plan
from apps.predictions import selectors
from apps.predictions.audit_sample import is_drawn
from apps.predictions.explanations import REFERENCE_FIELDS
from apps.predictions.models import Prediction
from apps.predictions.triage import Outcome, triage_all
from apps.registry.models import ModelStatus
from apps.registry.selectors import bundle_of
from apps.registry.services import move, register
from apps.review import services as review
from apps.review.evidence import Evidence
from apps.review.models import Kind
from apps.review.standing import Standing
from ml_engine.errors import InputError
from tests.apps.predictions.clinic import arrive, commission, constant_model, measure, store, verdict
from tests.simulated import a_plan, log_of


@pytest.fixture
def model(physicist, machine):
    return commission(physicist, constant_model(machine), machine)


def test_the_starter_flags_and_never_clears(physicist, machine, run_jobs):
    plain, hard = arrive(machine), arrive(machine, technique="vmat", complexity=1, seed=9001)
    assert verdict(plain).outcome == Outcome.NOT_ASSESSED  # until it is scored
    run_jobs()
    assert [verdict(one).outcome for one in (plain, hard)] == [Outcome.MEASURE, Outcome.PREDICTED_FAIL]
    assert "simulated" in verdict(plain).reason
    with pytest.raises(InputError, match="cannot be commissioned"):
        commission(physicist, selectors.starter(), machine)
    with pytest.raises(InputError, match="simulated"):
        commission(physicist, constant_model(machine, simulated=True), machine)


@pytest.mark.parametrize(
    "options, outcome, words",
    [
        ({}, Outcome.LOW_RISK, "above the 98.0% cut-off"),
        ({"rate": 98.0}, Outcome.MEASURE, "as high as 98.0%"),
        ({"rate": 94.99}, Outcome.PREDICTED_FAIL, "94.9%"),
        ({"cutoff": None, "failures": 12}, Outcome.MEASURE, "7 more failed plans"),
        ({"labels": ["3%/3mm"]}, Outcome.MEASURE, "starter"),
    ],
)
def test_the_prediction_against_the_cutoff(physicist, machine, run_jobs, options, outcome, words):
    commission(physicist, constant_model(machine, **options), machine)
    plan = arrive(machine)
    assert verdict(plan).outcome == Outcome.NOT_ASSESSED
    run_jobs()
    found = verdict(plan)
    assert found.outcome == outcome and words in found.reason
    low, high = found.rows[0].range
    assert low < found.rows[0].rate <= high


def test_a_tenth_of_low_risk_plans_is_measured(model, machine, run_jobs):
    plan = arrive(machine, drawn=True)
    run_jobs()
    assert verdict(plan).outcome == Outcome.MEASURE and "random tenth" in plan.review.reason
    assert sum(is_drawn(SimpleNamespace(key=digest(number))) for number in range(5000)) in range(450, 550)


def test_it_abstains_outside_its_scope_and_range(model, machine, run_jobs):
    other = Machine.objects.create(name="Linac 2")
    strangers = {
        "outside every commissioned scope": [
            arrive(other),
            arrive(None),
            arrive(machine, technique="static"),
            arrive(machine, energy="10X"),
        ],
        "Area swept": [arrive(machine, size_mm=12)],
    }
    run_jobs()
    for words, plans in strangers.items():
        for plan in plans:
            assert verdict(plan).outcome == Outcome.NOT_ASSESSED and words in verdict(plan).reason


def test_nothing_partly_known_is_cleared(model, machine, run_jobs):
    unread, simulated = arrive(machine), a_plan(7001, machine_name=machine.name)
    Plan.objects.filter(pk=unread.pk).update(incomplete="beam 2 has no control points")
    electrons = replace(simulated.beams[1], radiation="ELECTRON", energy="6X")
    mixed = store(replace(simulated, beams=(simulated.beams[0], electrons)))
    upload(log_of(a_plan(7002), version="4.0").items(), machine, None)
    run_jobs()
    assert verdict(unread).outcome == verdict(mixed).outcome == Outcome.NOT_ASSESSED
    assert "Only an RT Plan" in verdict(Plan.objects.get(original=None)).reason


def test_delivery_on_another_machine_undoes_a_clearance(model, machine, run_jobs):
    plan = store(simulated := a_plan(7003, beams=1, machine_name=machine.name))
    upload(log_of(simulated).items(), machine, None)
    run_jobs()
    assert verdict(plan).outcome == Outcome.LOW_RISK
    upload(log_of(simulated, day=1).items(), Machine.objects.create(name="Linac 2"), None)
    run_jobs()
    assert verdict(plan).outcome == Outcome.NOT_ASSESSED


@pytest.mark.parametrize("values", [{"rate_tolerance_percent": 97}, {"rate_criteria": "2%/2mm"}])
def test_it_clears_only_at_the_limit_it_was_calibrated_for(model, physicist, machine, run_jobs, values):
    plan = arrive(machine)
    set_limits(physicist, machine, "", values, "Tighter")
    run_jobs()
    assert verdict(plan).outcome == Outcome.MEASURE and "another limit" in plan.review.reason


@pytest.mark.parametrize("values", [{"rate_tolerance_percent": 97}, {"rate_criteria": "2%/2mm"}])
def test_the_limit_of_every_machine_that_delivers_it_counts(
    physicist, machine, run_jobs, monkeypatch, values
):
    monkeypatch.setattr(
        "apps.deliveries.selectors.UNDER_TREATMENT", timedelta(days=36_500)
    )  # simulated logs are old
    twin = Machine.objects.create(name="Linac 2")
    set_limits(physicist, twin, "", values, "Tighter")
    plan = store(simulated := a_plan(7004, beams=1, machine_name=machine.name))
    upload(log_of(simulated).items(), twin, None)
    run_jobs()
    commission(physicist, constant_model(machine, twin), machine, machines=[str(machine.pk), str(twin.pk)])
    run_jobs()
    assert verdict(plan).outcome == Outcome.MEASURE and "another limit" in plan.review.reason


def test_a_plan_is_not_scored_for_a_machine_that_is_not_yet_known(model, machine, run_jobs):
    plan = store(simulated := a_plan(7005, beams=1, machine_name="TPS name"))
    run_jobs()
    assert not Prediction.objects.filter(version=model).exists()
    upload(log_of(simulated).items(), machine, None)
    run_jobs()
    assert verdict(plan).outcome == Outcome.LOW_RISK


@pytest.mark.parametrize(
    "drawn, rate, outcome",
    [(True, None, Outcome.MEASURE), (False, 80, Outcome.MEASURE), (False, 99, Outcome.LOW_RISK)],
)
def test_a_new_uid_escapes_neither_the_tenth_nor_a_failure(model, machine, run_jobs, drawn, rate, outcome):
    first = store(simulated := a_plan(7006, beams=1, machine_name=machine.name), drawn)
    if rate:
        measure(first, rate)
    copy = store(replace(simulated, uid="1.2.3.4"))
    replan = store(replace(a_plan(7007, beams=1, machine_name=machine.name), patient_id=simulated.patient_id))
    run_jobs()
    assert verdict(copy).outcome == outcome and verdict(replan).outcome == Outcome.LOW_RISK


def test_a_later_failure_reaches_the_copy_on_the_worklist(model, machine, run_jobs):
    first = store(simulated := a_plan(7008, beams=1, machine_name=machine.name))
    copy = store(replace(simulated, uid="1.2.3.4"))
    result = measure(first, 99)  # entered before the prediction, so it is no miss and suspends nothing
    run_jobs()
    assert verdict(copy).outcome == Outcome.LOW_RISK
    Measurement.objects.filter(pk=result.pk).update(verdict="action")
    announce([result])
    run_jobs()
    copy.refresh_from_db()
    assert verdict(copy).outcome == Outcome.MEASURE
    assert "which has the same beams" in copy.review.reason


def test_the_cutoff_is_drawn_only_at_its_own_criteria(model, physicist, machine, run_jobs):
    plan = arrive(machine)
    run_jobs()
    assert "Low-risk cut-off" in str(verdict(plan).chart)
    set_limits(physicist, machine, "", {"rate_criteria": "2%/2mm"}, "Tighter")
    assert "Low-risk cut-off" not in str(verdict(plan).chart)


def test_a_models_life_as_the_worklist_sees_it(physicist, machine, run_jobs):
    version, plan, finished = constant_model(machine), arrive(machine), arrive(machine)
    Plan.objects.filter(pk=finished.pk).update(received_at=timezone.now() - timedelta(days=400))
    run_jobs()
    assert not Prediction.objects.filter(version=version).exists()
    move(physicist, version, ModelStatus.SHADOW, "Try it")
    run_jobs()
    made = Prediction.objects.filter(version=version).values().get(beam__plan=plan)
    assert not Prediction.objects.filter(version=version, beam__plan=finished).exists()
    assert verdict(plan).version == selectors.starter()

    commission(physicist, version, machine)
    assert verdict(plan).outcome == Outcome.LOW_RISK and plan.review.is_clean
    move(physicist, version, ModelStatus.SUSPENDED, "In doubt")
    assert verdict(plan).outcome == Outcome.MEASURE and "suspended" in plan.review.reason
    move(physicist, version, ModelStatus.RETIRED, "Replaced")
    assert verdict(plan).version == selectors.starter()
    assert Prediction.objects.values().get(pk=made["id"]) == made
    with pytest.raises(DatabaseError), transaction.atomic():
        Prediction.objects.update(rate_3_2=100)


def test_an_older_model_stands_in_for_a_doubted_one_only_once_it_is_signed(
    model, physicist, machine, run_jobs
):
    newer = commission(physicist, constant_model(machine, rate=99.5), machine)
    plan = arrive(machine)
    run_jobs()
    review.decide(physicist, plan, Kind.ACCEPT, "", seen=Standing(Evidence(plan)).fingerprint)
    for status in (ModelStatus.SUSPENDED, ModelStatus.RETIRED):
        move(physicist, newer, status, "In doubt")
        run_jobs()
        assert verdict(plan).outcome == Outcome.MEASURE
        assert plan.review.reason.startswith("Reopened") and "suspended" in plan.review.reason
    commission(physicist, model, machine)
    assert (verdict(plan).outcome, verdict(plan).version) == (Outcome.LOW_RISK, model)


def test_a_doubt_about_one_of_its_machines_stops_a_clearance(physicist, machine, run_jobs):
    twin = Machine.objects.create(name="Linac 2")
    commission(physicist, constant_model(machine, twin), machine, machines=[machine.pk, twin.pk])
    newer = commission(physicist, constant_model(twin), twin)
    plan = store(simulated := a_plan(7009, beams=1, machine_name=machine.name))
    upload(log_of(simulated).items(), twin, None)
    run_jobs()
    assert verdict(plan).outcome == Outcome.LOW_RISK
    move(physicist, newer, ModelStatus.SUSPENDED, "In doubt")
    assert verdict(plan).outcome == Outcome.MEASURE


@pytest.mark.parametrize("scope", [{"techniques": ["vmat"]}, {"energies": []}, {"machines": ["0"]}])
def test_a_scope_lies_within_the_training(physicist, machine, scope):
    with pytest.raises(InputError, match="among those"):
        commission(physicist, constant_model(machine), machine, **scope)


def test_many_plans_take_the_queries_of_one(model, machine, run_jobs, django_assert_num_queries):
    plans = [arrive(machine, beams=2, technique=kind) for kind in ("step_and_shoot", "static") * 2]
    run_jobs()
    beams, book = {plan.pk: list(plan.beams.all()) for plan in plans}, LimitBook()
    # The models, signatures, logs' machines, incidents, two for machine tests, copies, and two for each model's rates.
    with django_assert_num_queries(11):
        found = triage_all(plans, beams, book, None)
    assert [one.outcome for one in found.values()] == [Outcome.LOW_RISK, Outcome.NOT_ASSESSED] * 2


def test_a_flag_is_explained(physicist_client, machine, run_jobs):
    for _ in range(5):
        measure(arrive(machine, complexity=0.1, beams=4), 99.5)
    alike, plan = (arrive(machine, complexity=1, beams=4, size_mm=150) for _ in range(2))
    measure(alike, 91.0)
    run_jobs()
    why = verdict(plan).explanation
    assert why.unusual and why.similar[0].plan == alike and len(why.similar) == 4
    assert "measured 91.0%, 99.5%" in verdict(plan).explanations[-1]
    panel = f"{plan.get_absolute_url()}why/"
    assert alike.get_absolute_url() in physicist_client.get(panel).text
    with CaptureQueriesContext(connection) as queries:
        assert f'hx-get="{panel}"' in physicist_client.get(plan.get_absolute_url()).text
    assert not [one for one in queries if f"LIMIT {REFERENCE_FIELDS}" in one["sql"]]


def test_a_new_starter_changes_no_stored_plans_standing(machine, run_jobs, send):
    simulated = a_plan(machine_name=machine.name)
    stored = store(simulated)
    run_jobs()
    old, before = selectors.starter(), verdict(stored)
    bundle = bundle_of(old)
    new = register(replace(bundle, card=replace(bundle.card, name="The next")), shipped=True)
    assert (verdict(stored).reason, verdict(stored).version) == (before.reason, old)

    send(log_of(simulated, mu_scale=1.1))
    later = arrive(machine)
    run_jobs()
    assert (verdict(stored).outcome, verdict(stored).version) == (Outcome.PREDICTED_FAIL, new)
    assert verdict(later).version == new
    assert not Prediction.objects.filter(beam__plan=stored, version=new).exists()
