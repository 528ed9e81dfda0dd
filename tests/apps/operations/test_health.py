import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import OperationalError
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from apps.dashboard.completeness import Completeness
from apps.jobs.models import Job, Worker
from apps.operations import selectors
from apps.operations.models import Chore, Tick
from qaplatform import home

GB = 2**30


@pytest.fixture
def disk(monkeypatch):
    disk = SimpleNamespace(free=400 * GB, total=500 * GB)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    return disk


@pytest.fixture
def well(db, disk):
    now = timezone.now()
    Worker.objects.create(name="host-a:1", queues=["cpu", "intake"], device="CPU", seen_at=now)
    Worker.objects.create(name="host-b:2", queues=["ml"], device="NVIDIA L4", seen_at=now)
    Job.objects.create(kind="any", queue="ml", created_at=now - timedelta(seconds=90))
    Tick.objects.create(at=now)
    for kind in Chore.Kind:
        Chore.objects.create(kind=kind, started_at=now, summary="/srv/backups/nightly.tar")


def notices():
    return " ".join(notice.text for notice in Completeness().notices if notice.page == "/status/")


def test_healthz_is_public_and_names_no_host_or_path(client, well, django_assert_max_num_queries):
    with django_assert_max_num_queries(7):
        response = client.get("/healthz?strict")
    health = response.json()
    assert (response.status_code, health["status"], health["devices"]) == (200, "ok", ["NVIDIA L4"])
    assert health["queues"]["ml"] == {"workers": 1, "queued": 1, "running": 0, "failed": 0}
    assert health["free_disk_bytes"] == {"data": 400 * GB} and health["last_backup_at"]
    assert "host-" not in response.text and "/srv" not in response.text
    assert notices() == ""


def test_healthz_fails_without_a_worker_only_when_strict(client, well):
    Worker.objects.filter(name="host-b:2").update(seen_at=timezone.now() - timedelta(minutes=1))
    assert client.get("/healthz").json()["problems"] == ["workers"]
    assert [client.get(url).status_code for url in ("/healthz", "/healthz?strict")] == [200, 503]


def test_healthz_answers_without_the_database(client, monkeypatch):
    def refuse(*_):
        raise OperationalError

    monkeypatch.setattr("django.db.backends.base.base.BaseDatabaseWrapper.ensure_connection", refuse)
    response = client.get("/healthz")
    assert (response.status_code, response.json()["problems"]) == (503, ["database"])


def test_metrics_need_the_token_or_an_administrator(client, well, make_user):
    for wrong in ("", "Bearer ", "Bearer wrong", "Bearer é"):
        assert client.get("/metrics", headers={"Authorization": wrong}).status_code == 401
    text = client.get("/metrics", headers={"Authorization": f"Bearer {home.secret('metrics_token')}"}).text
    found = {
        (sample.name.removeprefix("qaplatform_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["workers", "ml"] == found["jobs_queued", "ml"] == found["device", "NVIDIA L4"] == 1
    assert found["disk_free_bytes", "data"] == 400 * GB and found["queue_wait_seconds", "ml"] >= 90
    assert found["last_backup_timestamp_seconds",] > found["last_run_timestamp_seconds",] == 0
    for role, status in (("physicist", 401), ("administrator", 200)):
        client.force_login(make_user(role, role))
        assert client.get("/metrics").status_code == status


def test_today_says_what_is_wrong(well, disk, physicist_client):
    disk.free = 20 * GB
    Tick.objects.update(at=timezone.now() - timedelta(minutes=3))
    Chore.objects.filter(kind="backup").update(finished_at=timezone.now() - timedelta(days=3))
    Chore.objects.create(kind="check", started_at=timezone.now(), problem="1 stored file is missing")
    page = physicist_client.get("/status/").text
    for words in (
        "scheduler is silent",
        "only 20.0\xa0GB free",
        "backup is overdue",
        "check failed: 1 stored",
    ):
        assert words in notices() and words in page


def test_a_backlog_is_not_a_silent_scheduler(well):
    Tick.objects.update(at=timezone.now() - timedelta(minutes=3))
    Job.objects.create(kind="any", queue="cpu", state="running", started_at=timezone.now())
    assert notices() == ""


def test_a_backup_that_never_happened_becomes_overdue(well, monkeypatch):
    Chore.objects.all().delete()
    assert notices() == ""
    monkeypatch.setattr(selectors, "installed_at", lambda: timezone.now() - timedelta(days=3.5))
    assert notices() == "The backup is overdue: there has been none for 3 days."


def test_retry_all_takes_the_failed_jobs_that_the_status_counts(well, physicist_client):
    for kind in ("predictions.score_fields", "intake.read_folder"):
        Job.objects.create(kind=kind, queue="cpu", state="failed")
    assert physicist_client.get("/healthz").json()["queues"]["cpu"]["failed"] == 1
    assert "Retry all" in physicist_client.get("/jobs/").text
    assert "Retry all" not in physicist_client.post("/jobs/retry/", follow=True).text
    assert Job.objects.get(state="failed").kind == "intake.read_folder"
