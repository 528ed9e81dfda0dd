"""A real SMTP server on loopback, and a clock that the tests move."""

import email
import email.policy
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.utils import timezone

from apps.alerts.models import MailServer
from apps.jobs.handlers import PERIODIC
from tests.servers import free_port


class PostOffice:
    password = "the relay's password"

    def __init__(self):
        # A hospital hands out its issuing authority, which is not a root.
        self.port, self.authority = free_port(), trustme.CA().create_child_ca()
        self.controller, self.mails, self.envelopes, self.refusals = None, [], [], {}

    def open(self, security="none", name="127.0.0.1"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.authority.issue_cert(name).configure_cert(context)
        options = {
            "none": {},
            "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
            "tls": {"ssl_context": context, "auth_require_tls": False},
        }[security]
        self.close()
        self.controller = Controller(
            self,
            "127.0.0.1",
            self.port,
            server_hostname="relay",
            authenticator=self.check,
            ready_timeout=30,
            **options,
        )
        self.controller.start()

    def close(self):
        if self.controller:
            self.controller.stop()
        self.controller = None

    def check(self, server, session, envelope, mechanism, login):
        return AuthResult(success=login.password.decode() == self.password, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if b"spam" in envelope.content:
            return "554 Rejected"
        self.envelopes.append(envelope.rcpt_tos)
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def of(self, kind):
        return [mail for mail in self.mails if mail["Subject"].startswith(f"QA {kind}")]


@pytest.fixture
def post_office():
    office = PostOffice()
    office.open()
    yield office
    office.close()


@pytest.fixture
def server(post_office, physicist):
    return MailServer.objects.create(
        host="127.0.0.1",
        port=post_office.port,
        security="none",
        sender="qa@clinic.example",
        site="https://qa.clinic.example/",
    )


class Clock:
    """Starts on the Monday of tests.simulated, at noon."""

    def __init__(self, run_jobs):
        self.now, self.run_jobs = datetime(2026, 3, 2, 12, tzinfo=UTC), run_jobs

    def tick(self, **later):
        self.now += timedelta(**later)
        for function in PERIODIC:
            if function.__module__.startswith("apps.alerts"):
                function()
        self.run_jobs()


@pytest.fixture
def clock(run_jobs, monkeypatch):
    from apps.alerts.models import Alert, Mail

    clock = Clock(run_jobs)
    monkeypatch.setattr(timezone, "now", lambda: clock.now)
    for model, name in ((Mail, "created_at"), (Mail, "due_at"), (Alert, "raised_at")):
        monkeypatch.setattr(model._meta.get_field(name), "_get_default", lambda: clock.now)
    return clock
