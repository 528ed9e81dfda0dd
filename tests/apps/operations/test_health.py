import shutil
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import OperationalError
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from apps.alerts.models import Alert, Mail
from apps.audit.models import Entry
from apps.dashboard.completeness import Completeness
from apps.jobs.models import Job, Worker
from apps.operations import selectors, services
from apps.operations.models import Chore, Tick
from apps.receiver.models import Listener, Sender
from qaplatform import home
from tests.pages import open_form

GB = 2**30


@pytest.fixture
def disk(monkeypatch):
    disk = SimpleNamespace(free=400 * GB, total=500 * GB)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: disk)
    return disk


@pytest.fixture
def well(db, disk):
    now = timezone.now()
    Worker.objects.create(name="host-a:1", queues=["cpu", "dose", "intake"], device="CPU", seen_at=now)
    Worker.objects.create(name="host-b:2", queues=["ml"], device="NVIDIA L4", seen_at=now)
    Job.objects.create(kind="any", queue="ml", created_at=now - timedelta(seconds=90))
    Tick.objects.create(at=now)
    for kind in Chore.Kind:
        Chore.objects.create(kind=kind, started_at=now, summary="/srv/backups/nightly.tar")


def notices():
    return " ".join(notice.text for notice in Completeness().notices if notice.page == "/status/")


def test_healthz_is_public_and_names_no_host_or_path(client, well, django_assert_max_num_queries):
    with django_assert_max_num_queries(16):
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


def ago(**span):
    return timezone.now() - timedelta(**span)


def receiver_down():
    Listener.objects.create(enabled=True)
    Sender.objects.create(name="TPS", ae_title="TPS", address="127.0.0.1")


@pytest.mark.parametrize(
    ("fault", "topic", "words"),
    [
        (receiver_down, "receiver", "Its process is not running"),
        (lambda: Mail.objects.create(problem="Refused."), "mail", "1 mail could not be sent"),
        (lambda: Mail.objects.create(created_at=ago(minutes=6)), "mail", "1 mail could not be sent"),
        (lambda: Alert.objects.create(raised_at=ago(hours=2)), "mail", "should have been mailed"),
        (
            lambda: Job.objects.update(state="running", started_at=ago(hours=2)),
            "jobs",
            "stopped making progress",
        ),
        (lambda: Job.objects.update(state="failed"), "jobs", "1 job failed"),
        (lambda: Tick.objects.update(at=ago(days=-365)), "scheduler", "scheduler is silent"),
        (services.pause, "paused", "This restored copy is paused"),
    ],
)
def test_status_healthz_metrics_and_today_agree_on_a_fault(well, client, make_user, fault, topic, words):
    fault()
    response = client.get("/healthz?strict")
    assert (response.status_code, response.json()["problems"]) == (503, [topic])
    client.force_login(make_user("admin", "administrator"))
    page = client.get("/status/").text
    assert words in page and "Nothing needs attention" not in page
    assert f'qaplatform_problem{{topic="{topic}"}} 1.0' in client.get("/metrics").text
    if topic != "jobs":  # Today has its own words for those
        assert sum(words in notice.text for notice in Completeness().notices) == 1


def test_only_an_administrator_resumes_and_must_say_that_it_is_no_drill(well, client, physicist, make_user):
    services.pause()
    client.force_login(physicist)
    assert client.post("/status/resume/", {"is_only_one": "on"}).status_code == 403
    client.force_login(make_user("admin", "administrator"))
    form = open_form(client, "/status/resume/")
    assert form.submit().context["form"].errors and "is paused" in notices()
    for _ in ("click", "click"):
        assert form.submit(is_only_one="on").url == "/status/"
    assert notices() == "" and Entry.objects.filter(action="platform.resumed").count() == 1
