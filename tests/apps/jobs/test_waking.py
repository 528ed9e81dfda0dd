"""How workers hear of jobs: the platform's through the queue, and a command's own from the table."""

import os
import signal

import pytest
from django.db import connection
from kombu import Connection, Consumer, Producer
from kombu import Queue as Mailbox

from apps.core.db import holding
from apps.jobs import services, waiting
from apps.jobs.handlers import HANDLERS, Handler
from apps.jobs.models import Job, Queue, Worker
from ml_engine.progress import silent
from qaplatform import home, transport
from qaplatform.broker import broker_settings
from qaplatform.celery import app

pytestmark = pytest.mark.django_db(transaction=True)


def connect():
    url, options, _ = broker_settings("", home.connection_parameters())
    return Connection(url, transport_options=options)


def test_an_idle_worker_asks_once_and_then_only_when_it_is_told(monkeypatch):
    asked, heard, ask = [], [], transport.Channel._receive_messages
    monkeypatch.setattr(
        transport.Channel, "_receive_messages", lambda *given, **more: asked.append(1) or ask(*given, **more)
    )
    mailbox = Mailbox("waking")
    with connect() as worker, connect() as sender:
        consumer = Consumer(worker, [mailbox], callbacks=[lambda body, message: heard.append(message)])
        consumer.qos(prefetch_count=1)
        consumer.consume()

        def drain(timeout):
            try:
                worker.drain_events(timeout=timeout)
            except TimeoutError:
                return None
            return heard[-1].payload

        assert [drain(0.1) for _ in range(3)] == [None] * 3 and len(asked) == 1
        for number in (1, 2):
            Producer(sender).publish(number, routing_key="waking")
        assert (drain(10), drain(0.1)) == (1, None)  # it has no room for the second
        heard[0].ack()
        assert drain(10) == 2
        heard[1].ack()

        monkeypatch.setattr(transport, "BELL", "unheard")
        monkeypatch.setattr(transport, "ASK_ANYWAY_S", 0.2)
        assert drain(0.1) is None
        Producer(sender).publish(3, routing_key="waking")
        assert drain(0.3) or drain(0.3)
        assert heard[-1].payload == 3
        heard[-1].ack()


def test_a_command_s_own_workers_need_no_broker_and_outlive_a_kill(monkeypatch):
    def dies_once(context):
        if context.job.attempts == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with holding("the command's", wait=False) as is_free:
            return [os.getpid(), is_free]

    messages = []
    monkeypatch.setitem(HANDLERS, "test", Handler(dies_once, Queue.CPU, "A test"))
    monkeypatch.setattr(app, "send_task", lambda *given, **more: messages.append(given))
    monkeypatch.setattr(waiting, "SWEEP_S", 0.1)
    with holding("the command's"), waiting.workers(Queue.CPU) as running:
        backend = connection.connection.info.backend_pid
        with services.in_group("test"):
            services.enqueue("test")
        running.wait("test", silent)
    job = Job.objects.get()
    assert (job.state, job.attempts, job.result[1], messages) == ("done", 2, False, [])
    assert connection.connection.info.backend_pid == backend and not Worker.objects.exists()
    with pytest.raises(ProcessLookupError):
        os.kill(job.result[0], 0)
    services.enqueue("test")
    assert len(messages) == 1
