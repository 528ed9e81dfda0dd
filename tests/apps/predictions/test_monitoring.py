from datetime import timedelta

import pytest
from django.utils import timezone

from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.machines.services import record_service
from apps.measurements.services import correct
from apps.predictions.audit_sample import stands_for
from apps.predictions.monitoring import Record
from apps.predictions.triage import Outcome
from apps.registry.models import Status
from apps.registry.services import move
from apps.review import services as review
from apps.review.evidence import Evidence
from apps.review.models import Kind
from apps.review.standing import Standing
from ml_engine.errors import InputError
from tests.apps.predictions.clinic import arrive, commission, constant_model, measure, verdict


@pytest.fixture
def model(physicist, machine):
    return commission(physicist, constant_model(machine), machine)


@pytest.fixture
def measure_new(machine, run_jobs):
    def measure_new(*rates, **facts):
        plans = [arrive(machine) for _ in rates]
        run_jobs()
        results = [measure(plan, rate, **facts) for plan, rate in zip(plans, rates, strict=True)]
        run_jobs()
        return results

    return measure_new


def status(version):
    version.refresh_from_db()
    return version.status


def test_results_as_predicted_raise_no_alarm(model, measure_new):
    measure_new(99.2, 98.6, 100, 97, 99, 98.9)
    measure_new(70, dose_percent=2)  # routine at strict criteria, and no part of the promise
    assert status(model) == Status.COMMISSIONED and len(Record(model).plans) == 6


def test_drift_suspends_even_while_every_plan_passes(
    model, physicist, physicist_client, machine, measure_new
):
    measure_new(96, 96.5, 95.5, 96, device="The EPID, renamed")
    assert status(model) == Status.SUSPENDED
    assert "Drift on Linac 1: 4 of the last 4" in physicist_client.get("/").text
    with pytest.raises(InputError, match="Drift"):
        commission(physicist, model, machine)
    measure_new(99, 99, 99)
    assert status(commission(physicist, model, machine)) == Status.COMMISSIONED


def test_a_miss_suspends_and_reopens_what_was_cleared(model, physicist, machine, run_jobs, measure_new):
    cleared = arrive(machine)
    run_jobs()
    review.decide(physicist, cleared, Kind.ACCEPT, "", seen=Standing(Evidence(cleared)).fingerprint)
    (result,) = measure_new(88)
    assert status(model) == Status.SUSPENDED and "More misses" in model.transitions.last().reason
    cleared.refresh_from_db()
    assert cleared.review.reason.startswith("Reopened")
    correct(physicist, result, "A typing error", pass_rate=98.8)
    assert Record(model).alarms() == []


def test_only_predictions_made_beforehand_count(physicist, machine, run_jobs):
    version = constant_model(machine)
    measure(arrive(machine), 80)
    move(physicist, version, Status.SHADOW, "Try it")
    run_jobs()
    assert Record(version).low_risk == 1 and Record(version).plans == []


def test_misses_in_shadow_or_in_the_test_bar_the_signature(physicist, machine, measure_new):
    with pytest.raises(InputError, match="missed 3 of 6"):
        commission(physicist, constant_model(machine, missed=3), machine)
    move(physicist, version := constant_model(machine), Status.SHADOW, "Try it")
    measure_new(90, 91)
    with pytest.raises(InputError, match="More misses"):
        commission(physicist, version, machine)


def test_an_mlc_service_suspends(model, physicist, physicist_client, machine):
    today = timezone.localdate()
    record_service(physicist, Machine.objects.create(name="Linac 2"), "mlc", today, "New motor")
    record_service(physicist, machine, "other", today, "New couch top")
    assert status(model) == Status.COMMISSIONED
    record_service(physicist, machine, "mlc", today, "New motor")
    assert status(model) == Status.SUSPENDED
    assert "is suspended. MLC service of Linac 1" in physicist_client.get("/").text


def test_a_service_recorded_ahead_suspends_again_on_its_day(model, physicist, machine, run_jobs, monkeypatch):
    record_service(physicist, machine, "mlc", timezone.localdate() + timedelta(days=3), "Booked")
    commission(physicist, model, machine)
    before = arrive(machine)
    run_jobs()
    assert verdict(before).outcome == Outcome.LOW_RISK
    then = timezone.now() + timedelta(days=3)
    monkeypatch.setattr(timezone, "now", lambda: then)
    after = arrive(machine)
    run_jobs()
    assert status(model) == Status.SUSPENDED and verdict(after).outcome == Outcome.MEASURE


def test_a_result_is_watched_though_the_signature_has_not_committed_yet(physicist, machine, run_jobs):
    move(physicist, constant_model(machine), Status.SHADOW, "Try it")
    measure(arrive(machine), 80)
    assert Job.objects.filter(kind="predictions.monitor").exists()


def test_the_random_tenth_is_weighted_for_the_next_model(physicist, machine, run_jobs):
    before = arrive(machine, drawn=True)
    commission(physicist, constant_model(machine), machine)
    audited, ordered = arrive(machine, drawn=True), arrive(machine)
    run_jobs()
    assert stands_for([before, audited, ordered]) == {audited.pk: 10}
