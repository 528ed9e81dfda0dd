from datetime import timedelta

import pytest
from django.utils import timezone

from apps.alerts.models import Alert
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.machines.services import record_service, withdraw_service
from apps.measurements.services import correct
from apps.predictions import monitoring
from apps.predictions.audit_sample import sampling_weights
from apps.predictions.monitoring import TrackRecord
from apps.predictions.triage import Outcome
from apps.registry.models import ModelStatus, Task
from apps.registry.selectors import announcements
from apps.registry.services import move, recheck_models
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


def page_of(client, version):
    return client.get(version.get_absolute_url()).text


def test_results_as_predicted_raise_no_alarm(model, measure_new):
    measure_new(99.2, 98.6, 100, 97, 99, 98.9)
    measure_new(92, dose_percent=2)  # routine at strict criteria
    measure_new(96, 96, 96, 96, relative=True)  # not comparable with a prediction
    assert status(model) == ModelStatus.COMMISSIONED and len(TrackRecord(model).plans) == 6


@pytest.mark.parametrize("facts", [{"normalisation": "local"}, {"dose_percent": 2}, {"relative": True}])
def test_a_low_rate_at_other_criteria_is_a_miss(model, measure_new, facts):
    measure_new(71, **facts)
    assert len(TrackRecord(model).missed) == 1 and status(model) == ModelStatus.SUSPENDED


def test_a_low_rate_beside_a_pass_of_the_same_measurement_is_no_miss(model, measure_new, run_jobs):
    (passed,) = measure_new(99)
    measure(passed.plan, 85, dose_percent=2, measured_at=passed.measured_at)
    run_jobs()
    assert TrackRecord(model).missed == [] and status(model) == ModelStatus.COMMISSIONED


def test_a_miss_that_does_not_suspend_is_announced_while_it_stands(
    model, physicist, physicist_client, measure_new, machine, run_jobs, monkeypatch
):
    monkeypatch.setattr(monitoring, "misses_too_many", lambda *_: False)
    words = "1 plan that it called low risk failed"

    def said():
        return [words in text for text in (str(announcements()), page_of(physicist_client, model))]

    (result,) = measure_new(88)
    assert status(model) == ModelStatus.COMMISSIONED and said() == [True, True]
    correct(physicist, result, "A typing error", pass_rate=98.8)
    run_jobs()
    assert said() == [False, False]
    measure_new(88)
    assert said() == [True, True]
    commission(physicist, model, machine)
    assert said() == [False, False]


@pytest.fixture
def learned(physicist, machine, run_jobs):
    """A commissioned model, the results that it learned from, and those that it was tested on."""
    trained, tested = ([measure(arrive(machine), 99, days_ago=9) for _ in range(3)] for _ in range(2))
    plans = {"trained": [one.plan for one in trained], "tested": [one.plan for one in tested]}
    return commission(physicist, constant_model(machine, **plans), machine), trained, tested


def test_corrected_test_results_are_counted_again(learned, physicist, physicist_client, machine, run_jobs):
    model, _, tested = learned
    tested[0] = correct(physicist, tested[0], "Still a pass", pass_rate=98)
    run_jobs()
    assert status(model) == ModelStatus.COMMISSIONED and "0 of 6" in page_of(physicist_client, model)
    tested = [correct(physicist, one, "A typing error", pass_rate=89) for one in tested]
    run_jobs()
    assert status(model) == ModelStatus.SUSPENDED and "0 of 6" not in page_of(physicist_client, model)
    with pytest.raises(InputError, match="missed 3 of 9"):
        commission(physicist, model, machine)

    for one in tested[1:]:
        correct(physicist, one, "It was right before", pass_rate=99)
    run_jobs()
    assert status(model) == ModelStatus.SUSPENDED and "1 of 7" in page_of(physicist_client, model)
    commission(physicist, model, machine)
    recheck_models(Task.GPR)
    assert status(model) == ModelStatus.COMMISSIONED


def test_a_test_on_a_sample_of_the_spared_is_judged_and_shown_as_one(physicist, physicist_client, machine):
    sampled = {"caught_percent": 33.3, "spared_percent": 80.0, "measured_share": 0.1}
    version = constant_model(machine, missed=1, all_plans=sampled)
    assert "caught about 33% of failures" in page_of(physicist_client, version)
    with pytest.raises(InputError, match="missed 1 of 6"):
        commission(physicist, version, machine)
    commission(physicist, constant_model(machine, missed=1), machine)


def test_a_corrected_training_result_takes_a_new_model(learned, physicist, machine, run_jobs):
    model, trained, _ = learned
    measure(trained[0].plan, 89)  # another attempt, which changes nothing that it was taught
    run_jobs()
    assert status(model) == ModelStatus.COMMISSIONED
    correct(physicist, trained[1], "A typing error", pass_rate=89)
    run_jobs()
    assert status(model) == ModelStatus.SUSPENDED
    with pytest.raises(InputError, match="set on the wrong failures"):
        commission(physicist, model, machine)


def test_drift_suspends_even_while_every_plan_passes(
    model, physicist, physicist_client, machine, measure_new
):
    measure_new(96, 96.5, 95.5, 96, device="The EPID, renamed")
    assert status(model) == ModelStatus.SUSPENDED
    assert "Drift on Linac 1: 4 of the last 4" in physicist_client.get("/").text
    with pytest.raises(InputError, match="Drift"):
        commission(physicist, model, machine)
    measure_new(99, 99, 99)
    assert status(commission(physicist, model, machine)) == ModelStatus.COMMISSIONED


def test_a_miss_suspends_and_reopens_what_was_cleared(
    model, physicist, physicist_client, machine, run_jobs, measure_new
):
    cleared = arrive(machine)
    run_jobs()
    review.decide(physicist, cleared, Kind.ACCEPT, "", seen=Standing(Evidence(cleared)).fingerprint)
    (result,) = measure_new(88)
    assert status(model) == ModelStatus.SUSPENDED and "More misses" in model.transitions.last().reason
    cleared.refresh_from_db()
    assert cleared.review.reason.startswith("Reopened")
    correct(physicist, result, "A typing error", pass_rate=98.8)
    run_jobs()
    (today,) = announcements()
    assert "has since been corrected" in today.text and "More misses" not in today.text
    assert (
        "has since been corrected" in page_of(physicist_client, model)
        and status(model) == ModelStatus.SUSPENDED
    )


def test_only_predictions_made_beforehand_count(physicist, machine, run_jobs):
    version = constant_model(machine)
    measure(arrive(machine), 80)
    move(physicist, version, ModelStatus.SHADOW, "Try it")
    run_jobs()
    assert TrackRecord(version).low_risk == 1 and TrackRecord(version).plans == []


def test_misses_in_shadow_or_in_the_test_bar_the_signature(physicist, physicist_client, machine, measure_new):
    with pytest.raises(InputError, match="missed 3 of 6"):
        commission(physicist, constant_model(machine, missed=3), machine)
    assert "missed 3 of 6" in page_of(physicist_client, constant_model(machine, missed=3))
    move(physicist, version := constant_model(machine), ModelStatus.SHADOW, "Try it")
    measure_new(90, 91)
    with pytest.raises(InputError, match="More misses"):
        commission(physicist, version, machine)


def test_an_mlc_service_suspends(model, physicist, physicist_client, machine):
    today = timezone.localdate()
    record_service(physicist, Machine.objects.create(name="Linac 2"), "mlc", today, "New motor")
    record_service(physicist, machine, "other", today, "New couch top")
    record_service(physicist, machine, "mlc", today - timedelta(days=900), "Before all that it learned")
    assert status(model) == ModelStatus.COMMISSIONED
    record_service(physicist, machine, "mlc", today, "New motor")
    assert status(model) == ModelStatus.SUSPENDED
    assert "is suspended. MLC service of Linac 1" in physicist_client.get("/").text


def test_a_signature_after_a_service_takes_measurements_since(model, physicist, machine, measure_new):
    measure_new(99, 99, 99, 99, days_ago=3)
    record_service(physicist, machine, "mlc", timezone.localdate() - timedelta(days=1), "New motor")
    assert "measure 4 plans there" in announcements()[0].text
    with pytest.raises(InputError, match="It has 0 since"):
        commission(physicist, constant_model(machine, rate=99.5), machine)
    measure_new(99, 99, 99)
    measure_new(99, measured_at=None)
    with pytest.raises(InputError, match="It has 3 since"):
        commission(physicist, model, machine)
    measure_new(99)
    commission(physicist, model, machine)
    recheck_models(Task.GPR)
    assert status(model) == ModelStatus.COMMISSIONED


def test_results_from_before_a_service_do_not_hide_drift_after_it(model, physicist, machine, measure_new):
    measure_new(*[99] * 6, days_ago=3)
    record_service(physicist, machine, "mlc", timezone.localdate(), "New motor")
    measure_new(96, 96, 96, 96)
    with pytest.raises(InputError, match="4 of the last 4"):
        commission(physicist, model, machine)


def test_a_withdrawn_service_needs_no_measurement_but_still_a_signature(model, physicist, machine):
    event = record_service(physicist, machine, "mlc", timezone.localdate(), "New motor")
    withdraw_service(physicist, event, "It was the other linac")
    assert status(model) == ModelStatus.SUSPENDED and "MLC service" not in announcements()[0].text
    assert status(commission(physicist, model, machine)) == ModelStatus.COMMISSIONED


def test_a_service_recorded_ahead_suspends_on_its_day(model, physicist, machine, run_jobs, monkeypatch):
    record_service(physicist, machine, "mlc", timezone.localdate() + timedelta(days=3), "Booked")
    before = arrive(machine)
    run_jobs()
    assert verdict(before).outcome == Outcome.LOW_RISK
    then = timezone.now() + timedelta(days=3)
    monkeypatch.setattr(timezone, "now", lambda: then)
    after = arrive(machine)
    run_jobs()
    assert status(model) == ModelStatus.SUSPENDED and verdict(after).outcome == Outcome.MEASURE


def test_a_result_is_watched_though_the_signature_has_not_committed_yet(physicist, machine, run_jobs):
    move(physicist, constant_model(machine), ModelStatus.SHADOW, "Try it")
    measure(arrive(machine), 80)
    assert Job.objects.filter(kind="predictions.monitor").exists()


def test_the_random_tenth_is_weighted_for_the_next_model(physicist, machine, run_jobs):
    before = arrive(machine, drawn=True)
    commission(physicist, constant_model(machine), machine)
    audited, ordered = arrive(machine, drawn=True), arrive(machine)
    run_jobs()
    assert sampling_weights([before, audited, ordered]) == {audited.pk: 10}


def test_a_miss_and_a_suspension_are_each_mailed_at_once(model, measure_new, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(monitoring, "misses_too_many", lambda *_: False)
        measure_new(88)
    measure_new(88)
    miss, suspension = Alert.objects.filter(kind="model").order_by("pk")
    assert "is still in use" in miss.text and "1 plan that it called low risk failed" in miss.text
    assert "is suspended. More misses" in suspension.text


def test_plans_that_it_could_never_clear_are_not_counted_as_low_risk(model, measure_new):
    arrive(Machine.objects.create(name="Linac 2"))
    measure_new(99)
    assert (TrackRecord(model).low_risk_measured, TrackRecord(model).low_risk) == (1, 1)
