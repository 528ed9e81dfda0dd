import json
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, timedelta
from types import SimpleNamespace

import pytest
from django.core.management import call_command
from django.urls import reverse
from django.utils import timezone

from apps.intake.services import upload
from apps.jobs import handlers, runner
from apps.jobs import services as jobs
from apps.jobs.models import Job
from apps.measurements.services import withdraw
from apps.plans.models import Plan
from apps.plans.services import import_plan
from apps.predictions import dataset, selectors, services
from apps.predictions.management.commands import train_model
from apps.registry.models import ModelStatus, Run
from apps.registry.training import checkpoints_of
from ml_engine.errors import InputError
from ml_engine.gpr.recipes import RECIPES
from ml_engine.simulation.plan_file import plan_bytes
from tests.apps.predictions.clinic import arrive, measure
from tests.simulated import MONDAY, a_plan, fraction_of


def examples():
    return dataset.examples("epid", timezone.now())


@pytest.fixture
def results(machine, monkeypatch):
    monkeypatch.setitem(RECIPES, "fine-tune", replace(RECIPES["fine-tune"], epochs=2, folds=2))
    for day in range(30):
        measure(arrive(machine), 93 + day % 7, days_ago=day)
    Job.objects.all().delete()


def test_results_become_examples(physicist, machine):
    plan, whole = arrive(machine, beams=2), arrive(machine, beams=3)
    first, second = plan.beams.all()
    measure(plan, 91, beam=first, days_ago=3)
    measure(plan, 99, beam=first, days_ago=2)
    measure(plan, 85, beam=first, days_ago=2, dose_percent=2)
    withdraw(physicist, measure(plan, 50, beam=second), "Another patient's")
    measure(whole, 97)
    for unusable in (
        {"normalisation": "local"},
        {"cutoff_percent": 5},
        {"device": "Array"},
        {"measured_at": None},
        {"relative": True},
    ):
        measure(whole, 60, **unusable)
    measure(whole, 60, field_name="No such beam")
    assert [(one.rates, len(one.planned)) for one in examples()] == [
        ({"3%/2mm": 91, "2%/2mm": 85}, 1),
        ({"3%/2mm": 97}, 3),
    ]
    assert dataset.examples("EPID", timezone.now() - timedelta(hours=1)) == []


def test_logs_join_the_measurement_they_were_made_for(machine, run_jobs):
    with_plan, logs_only = a_plan(8001), a_plan(8002)
    plan, _ = import_plan(plan_bytes(with_plan))
    upload((fraction_of(with_plan) | fraction_of(logs_only, mu_scale=1.02)).items(), machine, None)
    run_jobs()
    monday = MONDAY.replace(tzinfo=UTC)
    measure(plan, 98, beam=plan.beams.first(), measured_at=monday)
    measure(plan, 97, beam=plan.beams.last(), measured_at=monday + timedelta(days=5))
    measure(
        Plan.objects.get(original=None), 96, field_name="FIELD 2", measured_at=monday + timedelta(hours=1)
    )
    same_day, stand_in, later = examples()
    assert "leaf_rms_mm" in same_day.delivered[0].metrics and later.delivered == ()
    assert stand_in.delivered[0].input().error.any() and not stand_in.planned[0].input().error.any()


def test_too_few_results_is_said_at_once(physicist_client, machine):
    with pytest.raises(InputError, match="Too few results"):
        call_command("train_model")
    measure(arrive(machine), 99)
    form = {
        "device": "EPID",
        "criteria": "3%/2mm",
        "limit_percent": 95,
        "sensitivity_percent": 95,
        "recipe": "paper",
    }
    url = reverse("predictions:training_start")
    assert "Add the results of 29 more" in physicist_client.post(url, form).text
    assert "to under 100%" in physicist_client.post(url, form | {"sensitivity_percent": 100}).text
    with pytest.raises(InputError, match="to under 100%"):
        call_command("train_model", "--sensitivity=nan")
    assert not Run.objects.exists()


def test_training_gives_way_is_cancelled_and_resumes(results, physicist, machine, run_jobs, monkeypatch):
    monkeypatch.setattr(handlers, "TURN_S", 0)
    run = services.start_training(physicist, "EPID")
    late = arrive(machine)  # its scoring waits behind the training
    runner.run(run.job_id)
    run.refresh_from_db()
    checkpoint = checkpoints_of(run.pk) / "fold-0.safetensors"
    assert run.job.state == "queued" and len(run.curves) == 1
    written = checkpoint.stat().st_mtime_ns

    jobs.cancel(physicist, run.job)
    measure(late, 70)
    run_jobs()
    assert Run.objects.get().version is None
    jobs.retry(physicist, run.job)
    monkeypatch.setattr("apps.registry.training.shutil", SimpleNamespace(rmtree=lambda *_, **__: None))
    run_jobs()
    run.refresh_from_db()
    assert checkpoint.stat().st_mtime_ns == written  # the finished fold was not trained again
    assert run.version.status == ModelStatus.TRAINED and len(run.curves) == 2
    assert sum(run.version.card.data[part]["results"] for part in ("training", "test")) == 30


def test_the_command_and_the_pages(results, run_jobs, monkeypatch, capsys, client, make_user):
    @contextmanager
    def in_this_process(*queues):
        yield SimpleNamespace(wait=lambda *_: run_jobs())

    monkeypatch.setattr(train_model, "workers", in_this_process)
    call_command("train_model", "--json", "--mu")
    report, run = json.loads(capsys.readouterr().out), Run.objects.get()
    assert report["cutoff"]["rate_percent"] is None and report["triage"]["spared"]["count"] == 0
    assert not (checkpoints_of(run.pk)).exists()

    client.force_login(make_user("viewer", "viewer"))
    validation = reverse("registry:detail", args=[report["model"]])
    page = client.get(validation).text
    assert f"{report['cutoff']['more_failures_needed']} more needed" in page and "Sign and" not in page
    for pk in (report["model"], selectors.starter().pk):
        assert client.get(reverse("registry:model_report", args=[pk])).getvalue().startswith(b"%PDF")
    assert client.post(f"{validation}commission/").status_code == 403
    assert validation in client.get(reverse("predictions:training_list")).text
    assert "EPID; Under 95%" in client.get(reverse("predictions:training_list"), {"export": "csv"}).text
    assert client.get(reverse("predictions:training_list"), {"export": "xlsx"}).status_code == 200
    assert "no real measurement" in client.get(reverse("registry:detail", args=[selectors.starter().pk])).text
