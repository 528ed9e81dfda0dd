from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.accounts.selectors import with_role
from apps.alerts.models import Alert, Mail, MailServer
from apps.core.access import Role
from apps.intake.models import Run
from apps.jobs import clock
from apps.jobs.selectors import is_paused

MINUTE = timedelta(minutes=1)
WAIT_FOR_RUN = 5 * MINUTE  # so that one run's findings make one mail
PAUSES = [minutes * MINUTE for minutes in (0, 5, 15, 30, 60)]  # by the number of alert mails lately
FLOOD_WINDOW = timedelta(hours=6)
RETRIES = [minutes * MINUTE for minutes in (1, 2, 5, 10, 15)]
LATE = 5 * MINUTE
DROPPED_SHOWN_FOR = timedelta(days=3)


def server() -> MailServer | None:
    """The mail server to send through, or None if mail is off."""
    return None if settings.DEMO else MailServer.objects.filter(enabled=True).first()


def why_off() -> str:
    """Why no mail is sent, for use when ``server`` gives None."""
    return "The demo sends no mail." if settings.DEMO else "No mail server is in use."


def recipients(server: MailServer) -> list[str]:
    """The addresses of all physicists and administrators, and the server's extra ones, each once."""
    people = with_role(Role.PHYSICIST, Role.ADMINISTRATOR).exclude(email="").values_list("email", flat=True)
    return sorted({address.lower(): address for address in [*people, *server.also_to]}.values())


def waiting() -> QuerySet[Mail]:
    return Mail.objects.filter(state=Mail.State.WAITING)


def due() -> QuerySet[Mail]:
    """The waiting mail whose next attempt is due."""
    return Mail.objects.none() if is_paused() else waiting().filter(clock.is_due("due_at", RETRIES[-1]))


def held() -> QuerySet[Alert]:
    """Alerts that are in no mail yet, the oldest first."""
    return Alert.objects.filter(mail=None).order_by("pk")


@dataclass(frozen=True)
class Hold:
    """Why new alerts are not mailed yet, and until when."""

    reason: str
    until: datetime | None = None  # at the latest


def hold_on(oldest: Alert) -> Hold | None:
    """Why the alerts from this one on are held back, or None. In a flood, each mail waits longer."""
    if is_paused():
        return Hold("until this restored copy is resumed")
    holds = []
    if clock.age(oldest.raised_at) < WAIT_FOR_RUN and Run.objects.filter(finished_at=None).exists():
        holds.append((oldest.raised_at + WAIT_FOR_RUN, "so that one run's findings make one mail"))
    lately = Mail.objects.filter(kind=Mail.Kind.ALERT, created_at__range=clock.within(FLOOD_WINDOW))
    recent = list(lately.values_list("created_at", flat=True)[: len(PAUSES) - 1])
    if recent and timezone.now() < (until := recent[0] + PAUSES[len(recent)]):
        holds.append((until, "since another alert mail was written a short while ago"))
    return next((Hold(reason, until) for until, reason in sorted(holds, reverse=True)), None)


def problem() -> str:
    """A sentence about mail that should have been sent and has not, or ""."""
    if settings.DEMO or is_paused():
        return ""
    # Late without an attempt means that nothing is running to make one.
    if count := waiting().exclude(problem="", created_at__range=clock.within(LATE)).count():
        return f"{count:,} mail{pluralize(count)} could not be sent yet."
    if count := held().exclude(raised_at__range=clock.within(PAUSES[-1] + WAIT_FOR_RUN + LATE)).count():
        return f"{count:,} alert{pluralize(count)} should have been mailed by now."
    return ""


def caution() -> str:
    """A sentence about mail that someone missed and that will not be tried again, or ""."""
    if settings.DEMO:
        return ""
    if not server():
        missed = Mail.objects.filter(
            kind=Mail.Kind.ALERT, state=Mail.State.DROPPED, created_at__range=clock.within(DROPPED_SHOWN_FOR)
        )
        return "An alert was not mailed, since no mail server is in use." if missed.exists() else ""
    latest = Mail.objects.filter(state=Mail.State.SENT).first()
    return "The latest mail did not reach everyone." if latest and latest.problem else ""
