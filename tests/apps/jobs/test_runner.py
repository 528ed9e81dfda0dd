from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone
from kombu import Connection

from apps.jobs import runner, services, worker
from apps.jobs.handlers import HANDLERS, Handler, Pause
from apps.jobs.models import Job, Queue, Worker
from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.broker import broker_settings
from tests.support import owner_connection

pytestmark = pytest.mark.django_db


@pytest.fixture
def queued(monkeypatch):
    def queued(function):
        monkeypatch.setitem(HANDLERS, "test", Handler(function, Queue.CPU, "A test"))
        return services.enqueue("test")

    return queued


def after_running(job, times=1):
    for _ in range(times):
        runner.run(job.pk)
    job.refresh_from_db()
    return job.state


def test_a_message_that_comes_twice_runs_the_job_once(queued):
    calls = []
    job = queued(lambda context: calls.append(1) or "result")
    assert (after_running(job, 2), job.result, calls) == ("done", "result", [1])


def test_a_running_job_is_left_alone_until_its_worker_dies(queued):
    job = queued(lambda context: None)
    Job.objects.update(state="running", attempts=1)
    with owner_connection() as other:
        other.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", [f"job:{job.pk}"])
        runner.sweep()
        assert after_running(job) == "running"
        other.execute("SELECT pg_advisory_unlock_all()")
    runner.sweep()
    assert (Job.objects.get().state, after_running(job)) == ("queued", "done")


def test_bad_input_fails_at_once_and_other_faults_after_three_tries(queued, caplog):
    def refuse(context):
        raise InputError("the cause")

    job = queued(refuse)
    assert (after_running(job), job.error) == ("failed", "the cause")
    job = queued(lambda context: {}["key"])
    assert [after_running(job) for _ in range(3)] == ["queued", "queued", "failed"]


def test_a_cause_that_quotes_bytes_which_postgresql_refuses_is_still_kept(queued):
    def refuse(context):
        raise InputError("unit 'm\0m' in caf\udce9.txt")

    job = queued(refuse)
    assert (after_running(job), job.error) == ("failed", "unit 'mm' in caf?.txt")


def test_an_error_around_a_job_is_logged_without_its_text(monkeypatch, caplog):
    row = "Key (name)=(Doe^Jane) already exists"
    monkeypatch.setattr(worker, "close_old_connections", lambda: None)
    monkeypatch.setattr(runner, "run", lambda job_id: {}[row])
    worker.run.apply([1])
    assert caplog.records and not any(row in record.getMessage() for record in caplog.records)


def test_a_job_that_keeps_killing_its_worker_is_given_up(queued):
    job = queued(lambda context: pytest.fail("ran again"))
    Job.objects.update(state="running", attempts=runner.MAX_ATTEMPTS)
    assert after_running(job) == "failed"
    assert "died" in job.error


def test_pausing_costs_no_attempt(queued):
    def pause(context):
        raise Pause

    assert after_running(queued(pause), 5) == "queued"


def test_a_cancelled_job_stops_at_its_next_report(queued, physicist):
    def work(context):
        services.cancel(physicist, context.job)
        context.report(0.5, "Half way")
        pytest.fail("went on")

    assert after_running(queued(work)) == "cancelled"


def test_a_lost_message_is_sent_again(queued):
    job = queued(lambda context: None)
    Job.objects.update(sent_at=(long_ago := timezone.now() - timedelta(hours=1)))
    runner.sweep()
    assert Job.objects.get().sent_at == long_ago  # nobody would hear it
    Worker.objects.create(name="worker", queues=[job.queue], seen_at=timezone.now())
    runner.sweep()
    assert Job.objects.get().sent_at > long_ago


@pytest.mark.django_db(transaction=True)
def test_a_message_reaches_the_broker_only_on_commit(queued):
    with transaction.atomic():
        job = queued(lambda context: None)
        assert Job.objects.get().sent_at is None
    with connection.cursor() as cursor:
        cursor.execute("SELECT message->'headers'->>'argsrepr' FROM pgmq.q_cpu ORDER BY msg_id DESC LIMIT 1")
        assert cursor.fetchone()[0] == f"[{job.pk}]"


def test_the_queue_is_in_our_database_and_not_on_localhost():
    url, options, _ = broker_settings("", home.connection_parameters())
    with Connection(url, transport_options=options) as broker:
        assert broker.default_channel.pgmq.config.host == str(home.socket_dir())
