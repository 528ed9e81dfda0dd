"""Varian logs state the time on the linac's clock and no zone, so they follow a correction of the clinic's."""

from zoneinfo import ZoneInfo

from django.db.models import DateTimeField, F, Func, OuterRef, Subquery, Value

from apps.deliveries.models import Field, Fraction, Log


def keep_clock_times(old: ZoneInfo, new: ZoneInfo) -> None:
    """Store each such log's time as if it had been read in the new zone."""
    on_clock = Func(Value(old.key), F("delivered_at"), function="timezone", output_field=DateTimeField())
    moment = Func(Value(new.key), on_clock, function="timezone", output_field=DateTimeField())
    logs = Log.objects.filter(has_own_time=True, format__in=["trajectory", "dynalog"])
    Field.objects.filter(log__in=logs).update(delivered_at=moment)
    first = Field.objects.filter(fraction=OuterRef("pk")).order_by("delivered_at").values("delivered_at")[:1]
    Fraction.objects.filter(fields__log__in=logs).update(started_at=Subquery(first))
    logs.update(delivered_at=moment)
