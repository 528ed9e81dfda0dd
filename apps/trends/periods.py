"""Days, weeks from Monday, and months."""

from calendar import monthrange
from datetime import date, timedelta

from apps.trends.models import Span


def period_of(day: date, span: str) -> tuple[date, date]:
    """The first and last days of the day, week or month that holds this day."""
    if span == Span.MONTH:
        return day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1])
    if span == Span.WEEK:
        return (monday := day - timedelta(days=day.weekday())), monday + timedelta(days=6)
    return day, day


def span_for(first: date, last: date) -> Span:
    """The finest span that gives a chart of this period about a hundred points at most."""
    days = (last - first).days
    return Span.DAY if days <= 125 else Span.WEEK if days <= 560 else Span.MONTH
