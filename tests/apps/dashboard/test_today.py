from datetime import UTC, datetime

import pytest
from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.dashboard.completeness import Completeness
from apps.deliveries.models import Field, Log
from apps.intake.models import Folder, Run
from apps.intake.services import start_if_due
from apps.jobs import runner
from apps.jobs import services as jobs
from apps.jobs.models import Job, Queue, Worker
from apps.machines.models import Machine
from tests.simulated import a_plan, fraction_of, log_of, plan_file


@pytest.fixture
def morning(machine, monkeypatch):
    """Today's notices at 07:00 on a day of March 2026, whose 2nd is a Monday."""
    Worker.objects.create(name="test", queues=Queue.values, device="CPU", seen_at=Now())

    def morning(day, last_run_day=None):
        ran_at = datetime(2026, 3, last_run_day or day, 2, 1, tzinfo=UTC)
        Folder.objects.update_or_create(path="/logs", defaults={"machine": machine, "read_at": ran_at})
        Run.objects.create(trigger="nightly", started_at=ran_at, finished_at=ran_at)
        monkeypatch.setattr(timezone, "now", lambda: datetime(2026, 3, day, 7, tzinfo=UTC))
        return " ".join(notice.text for notice in Completeness().notices if notice.is_gap)

    return morning


def test_an_empty_installation_is_not_all_clear(physicist_client):
    assert "Incomplete" in physicist_client.get("/").text


def test_a_linac_is_silent_only_after_a_working_day_without_a_log(send, morning):
    send(log_of(a_plan(), day=4))  # Friday the 6th
    assert [morning(day) for day in (7, 8, 9)] == ["", "", ""]
    assert morning(10) == "Linac 1 is silent: no log since 2026-03-06 09:00."


def test_a_missed_night_shows_with_no_scheduler_running(send, morning):
    send(log_of(a_plan(), day=4))
    assert "overdue" in morning(8, last_run_day=7)


def test_dead_workers_show(send, morning):
    send(log_of(a_plan(), day=4))
    Worker.objects.update(queues=["cpu", "dose", "intake"])
    assert morning(7) == "No worker is running for these queues: ML."


@pytest.mark.parametrize("path", ["/", "/plans/", "/deliveries/", "/intake/files/", "/audit/"])
def test_a_lists_queries_do_not_grow_with_its_rows(
    physicist_client, send, path, django_assert_max_num_queries
):

    send(plan_file(a_plan()), log_of(a_plan()))
    physicist_client.get(path)
    with CaptureQueriesContext(connection) as few:
        physicist_client.get(path)
    send(*(plan_file(plan) | fraction_of(plan) for plan in (a_plan(2), a_plan(3))))
    with django_assert_max_num_queries(len(few)):
        physicist_client.get(path)


@pytest.mark.parametrize("is_failed", [True, False])
def test_work_that_was_given_up_keeps_today_incomplete_until_a_night_does_it(
    send, morning, physicist, is_failed
):
    send(log_of(a_plan(), day=4))
    job, optional = jobs.enqueue("review.refresh_open"), jobs.enqueue("intake.process", arrival_ids=[])
    if is_failed:
        Job.objects.filter(pk=job.pk).update(state="failed")
    jobs.cancel(physicist, job), jobs.cancel(physicist, optional)
    assert morning(7, last_run_day=7) == f"This work was given up and is still to be done: {job.title}."
    Run.objects.filter(trigger="nightly").delete()
    start_if_due()
    assert f"has not finished yet: {job.title}." in morning(7)
    runner.run(job.pk)
    assert job.title not in morning(7)
    assert Job.objects.get(pk=optional.pk).state == "cancelled"


def test_logs_with_a_serial_number_that_is_not_their_linacs_show(send):
    send(log_of(a_plan()))
    Machine.objects.update(serial="1234"), Log.objects.update(serial="0777")
    (notice,) = (notice for notice in Completeness().notices if "serial" in notice.text)
    assert notice.text == "Linac 1 has 1 log with the serial number 0777, which is not its own."
    assert (notice.page, notice.is_gap) == (Field.objects.get().get_absolute_url(), False)
