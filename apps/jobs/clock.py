"""Judges stored times against a clock that may once have been wrong.

A time that lies in the future was written while the clock was ahead. It proves nothing about today, so
here it is never recent. Whatever is scheduled, or must show that it is alive, asks this module.
"""

from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

SLACK = timedelta(minutes=5)  # by which the clocks of an installation's hosts may differ


def horizon() -> datetime:
    """The latest stored time that can be believed."""
    return timezone.now() + SLACK


def age(stored: datetime) -> timedelta:
    """How long ago that was. A time in the future is older than any limit."""
    return timezone.now() - stored if stored <= horizon() else timedelta.max


def since(moment: datetime) -> tuple[datetime, datetime]:
    """The bounds of a ``__range`` lookup from that moment until now."""
    return moment, horizon()


def within(span: timedelta) -> tuple[datetime, datetime]:
    """The bounds of a ``__range`` lookup for times no older than this."""
    return since(timezone.now() - span)


def is_due(column: str, longest_wait: timedelta) -> Q:
    """A filter for rows whose time has come, or lies further ahead than anything is ever put off."""
    return Q(**{f"{column}__lte": timezone.now()}) | Q(**{f"{column}__gt": horizon() + longest_wait})
