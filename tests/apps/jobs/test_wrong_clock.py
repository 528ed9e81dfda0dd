"""The clock was a year ahead for a moment, and has been put right."""

from datetime import UTC, datetime, timedelta

import pytest
from celery import beat
from django.utils import timezone

from apps.dashboard.completeness import Completeness
from apps.intake import selectors as intake
from apps.intake.models import Folder, Run
from apps.intake.services import start_if_due
from apps.jobs import clock, runner, selectors, services
from apps.jobs.models import Job, Worker
from apps.jobs.scheduler import Scheduler
from qaplatform.celery import app

pytestmark = pytest.mark.django_db


@pytest.fixture
def next_year():
    return timezone.now() + timedelta(days=365)


def test_a_time_in_the_future_is_never_recent_but_hosts_may_differ_a_little(next_year):
    assert clock.age(next_year) > timedelta(days=10_000)
    assert clock.age(timezone.now() + timedelta(seconds=30)) < timedelta(0)
    for minutes in (-1, 10, 365 * 24 * 60):
        Job.objects.create(title=str(minutes), sent_at=timezone.now() + timedelta(minutes=minutes))
    due = Job.objects.filter(clock.is_due("sent_at", timedelta(minutes=15)))
    assert {job.title for job in due} == {"-1", "525600"}


def test_the_scheduler_goes_on_ticking(monkeypatch, next_year):
    sent = []
    monkeypatch.setattr(beat.Scheduler, "producer", None)
    monkeypatch.setattr(Scheduler, "apply_entry", lambda self, entry, producer: sent.append(entry.task))
    scheduler = Scheduler(app)
    for now in (next_year, datetime.now(UTC)):
        monkeypatch.setattr(app, "now", lambda now=now: now)
        assert scheduler.tick() == 15
    assert sent == ["jobs.tick"] * 2


def test_the_nightly_run_starts_again_and_until_then_the_folder_is_overdue(machine, next_year):
    Folder.objects.create(path="/logs", machine=machine, read_at=next_year)
    Run.objects.create(trigger="nightly", started_at=next_year, finished_at=next_year)
    assert any("is overdue" in notice.text for notice in Completeness().notices)
    assert intake.is_behind()
    assert [bool(start_if_due()), bool(start_if_due())] == [True, False]


def test_a_worker_that_died_then_is_not_alive_now(next_year):
    Worker.objects.create(name="gone", queues=["cpu"], seen_at=next_year)
    assert selectors.served_queues() == set()


def test_a_message_that_was_sent_then_is_sent_again(next_year):
    Worker.objects.create(name="worker", queues=["cpu"], seen_at=timezone.now())
    job = services.enqueue("review.refresh_open")
    Job.objects.update(sent_at=next_year)
    runner.sweep()
    job.refresh_from_db()
    assert job.sent_at <= timezone.now()
