from datetime import timedelta

from django.conf import settings
from django.db.models import QuerySet
from django.db.models.functions import Now

from apps.jobs.selectors import PAUSED, is_paused
from apps.receiver.models import Listener, Pulse, Sender

HEARTBEAT_TIMEOUT = timedelta(seconds=30)
NO_SENDER = "No sender is listed."


def listener() -> Listener:
    return Listener.objects.first() or Listener()


def allowed_senders() -> QuerySet[Sender]:
    return Sender.objects.filter(allowed=True)


def why_off() -> str:
    """Why the receiver is not meant to be listening, or "" if it is."""
    if settings.DEMO:
        return "The demo holds only simulated data, so it receives nothing."
    if not listener().enabled:
        return "It is switched off."
    if is_paused():
        return PAUSED
    return "" if allowed_senders().exists() else NO_SENDER


def problem() -> str:
    """Why it is not listening although it should be."""
    if why_off():
        return ""
    pulse = Pulse.objects.filter(at__range=(Now() - HEARTBEAT_TIMEOUT, Now() + HEARTBEAT_TIMEOUT)).first()
    return pulse.problem if pulse else "Its process is not running."
