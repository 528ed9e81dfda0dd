"""The outbox: writes mail when it is due, and tries until the server takes it."""

from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.alerts import selectors, smtp, writing
from apps.alerts.models import Alert, Mail, MailServer
from apps.alerts.selectors import RETRIES
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.intake.selectors import latest_occurrence
from apps.jobs import clock
from apps.jobs.selectors import is_paused, refuse_if_paused
from apps.jobs.services import enqueue_once
from apps.machines.selectors import clinic
from ml_engine.errors import InputError

NOBODY = "Nobody has a mail address. Give one to a physicist or an administrator."


def _write(kind: Mail.Kind, words: tuple[str, str], **more: Any) -> Mail:
    if not selectors.server():  # and it is not sent later either, when it is old news
        more |= {"state": Mail.State.DROPPED, "problem": selectors.why_off()}
    return Mail.objects.create(kind=kind, subject=words[0], body=words[1], **more)


@transaction.atomic
def gather_alerts() -> Mail | None:
    """Put the new alerts in one mail, unless they are to wait for more."""
    lock("alerts")
    alerts = list(selectors.held().select_for_update(skip_locked=True))
    if not alerts or selectors.hold_on(alerts[0]):
        return None
    mail = _write(Mail.Kind.ALERT, writing.alert(alerts))
    Alert.objects.filter(pk__in=[alert.pk for alert in alerts]).update(mail=mail)
    return mail


@transaction.atomic
def write_digest_if_due() -> Mail | None:
    """Write the day's digest, on quiet days too, so that a missing one is a sign of trouble.

    After downtime only the latest day gets one.
    """
    if is_paused() or not (selectors.server() or settings.DEMO):
        return None
    lock("alerts")
    zone = (own := clinic()).zone
    day = latest_occurrence(own.digest_at, zone).astimezone(zone).date()
    # One that was written while the clock was ahead is not that day's digest.
    Mail.objects.filter(day__gte=day, created_at__gt=clock.horizon()).update(day=None)
    if Mail.objects.filter(day__gte=day).exists():
        return None
    earlier = selectors.waiting().filter(kind=Mail.Kind.DIGEST, reached=[])
    earlier.update(state=Mail.State.DROPPED, problem="A newer digest took its place.")
    return _write(Mail.Kind.DIGEST, writing.digest(day), day=day)


def _attempt(server: MailServer, mail: Mail) -> bool:
    """Offer the mail to those it has not reached. False if the server itself failed."""
    addresses = [address for address in selectors.recipients(server) if address not in mail.reached]
    refused: smtp.Refused = {}
    mail.problem, is_up = "" if addresses or mail.reached else NOBODY, True
    if addresses:
        try:
            refused = smtp.send(server, mail, addresses)
        except (OSError, ValueError) as error:
            mail.problem, is_up = smtp.explain(server, error), False
        else:
            mail.reached += [address for address in addresses if address not in refused]
            mail.problem = " ".join(
                f"{to} was refused: {smtp.answer(*said)}." for to, said in refused.items()
            )
    # An address that is refused for good is reported, but does not hold up a mail that reached others.
    if is_up and mail.reached and all(code >= 500 for code, _ in refused.values()):
        mail.state, mail.sent_at = Mail.State.SENT, timezone.now()
    mail.problem = mail.problem.replace("\0", "")[:2000]
    mail.due_at = timezone.now() + RETRIES[min(mail.attempts, len(RETRIES) - 1)]
    mail.attempts += 1
    mail.save()
    return is_up


def send_due() -> None:
    """Try each mail that is due, until none is left or the server fails."""
    while server := selectors.server():
        with transaction.atomic():
            due = selectors.due()
            # The least tried goes first, so that a mail which the server rejects holds up no other.
            if not (mail := due.select_for_update(skip_locked=True).order_by("attempts", "pk").first()):
                return
            if not _attempt(server, mail):
                due.update(problem=mail.problem, due_at=mail.due_at)  # one time-out, not one for each mail
                return


def queue_sending() -> None:
    if selectors.due().exists() and selectors.server():
        enqueue_once("alerts.send")


def _server_in_use() -> MailServer:
    refuse_if_paused()
    if not (server := selectors.server()):
        raise InputError(selectors.why_off())
    return server


def send_test(user: User) -> Mail:
    """Send a test mail at once, while the person waits. It is not tried again."""
    server = _server_in_use()
    subject, body = writing.test()
    mail = Mail(kind=Mail.Kind.TEST, subject=subject, body=body, state=Mail.State.DROPPED)
    _attempt(server, mail)
    record(user, "mail.tested", f"Tested {server}: {mail.get_state_display().lower()}", subject=mail)
    return mail


@transaction.atomic
def retry_now() -> None:
    """Make all waiting mail due at once."""
    _server_in_use()
    selectors.waiting().update(due_at=timezone.now())
    queue_sending()


@transaction.atomic
def give_up(user: User, mail: Mail) -> None:
    """Stop trying to send a waiting mail."""
    if (
        not selectors.waiting()
        .filter(pk=mail.pk)
        .update(state=Mail.State.DROPPED, problem=f"{user} gave it up.")
    ):
        raise InputError("That mail is no longer waiting.")
    record(user, "mail.dropped", f"Gave up {mail}", subject=mail)


@transaction.atomic
def save_server(user: User, server: MailServer) -> None:
    save_and_record(user, server, hidden=("password",))
    if selectors.server() and not is_paused():
        retry_now()
