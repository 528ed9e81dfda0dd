"""Rebuilds a machine's summaries for some days. They are replaced, never added to, so doing it twice is harmless."""

from collections import defaultdict
from datetime import date, tzinfo
from typing import Any

import numpy as np
from django.db import connection
from django.db.models import Count, Max, Min, QuerySet, Sum, Value
from django.db.models.functions import Trunc, TruncDate

from apps.deliveries.models import LEAF_STATISTICS, leaves_mm
from apps.deliveries.selectors import fields
from apps.trends.metrics import SUMMARISED, during, summarised_points
from apps.trends.models import LeafDay, Span, Summary
from apps.trends.periods import period_of
from ml_engine.trends.leaves import motion_of, summarise_day

MEAN_INDEX, RMS_INDEX = (LEAF_STATISTICS.index(name) for name in ("mean_mm", "rms_mm"))


def _insert(machine_id: int, span: Span, rows: QuerySet[Any]) -> None:
    """The ORM has no INSERT … SELECT, and years of rows are too many to pass through Python."""
    select, parameters = rows.order_by().query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO trends_summary"
            " (machine_id, span, start, metric, technique, energy, version_id, count, total, low, high)"
            f" SELECT %s, %s, * FROM ({select}) AS found",
            [machine_id, span.value, *parameters],
        )


def summarise(machine_id: int, first: date, last: date, zone: tzinfo) -> None:
    """Rebuild the summaries of these days, and of the weeks and months that they lie in."""
    own = Summary.objects.filter(machine=machine_id)
    own.filter(span=Span.DAY, start__range=(first, last)).delete()
    for column in SUMMARISED:
        points = summarised_points(column).filter(during("at", first, last, zone), its_machine=machine_id)
        days = points.annotate(day=TruncDate("at", tzinfo=zone), metric=Value(column)).values(
            "day", "metric", "its_technique", "its_energy", "its_version"
        )
        _insert(
            machine_id, Span.DAY, days.annotate(n=Count("*"), s=Sum("value"), a=Min("value"), z=Max("value"))
        )
    for span in (Span.WEEK, Span.MONTH):
        whole = own.filter(start__range=(period_of(first, span)[0], period_of(last, span)[1]))
        whole.filter(span=span).delete()
        periods = (
            whole.filter(span=Span.DAY)
            .annotate(period=Trunc("start", span.value))
            .values("period", "metric", "technique", "energy", "version")
        )
        _insert(
            machine_id, span, periods.annotate(n=Sum("count"), s=Sum("total"), a=Min("low"), z=Max("high"))
        )


def summarise_leaves(machine_id: int, first: date, last: date, zone: tzinfo) -> None:
    delivered = fields().filter(during("delivered_at", first, last, zone), machine=machine_id, whole=True)
    found: dict[tuple[date, str, int], list[np.ndarray]] = defaultdict(list)
    for at, technique, stored in delivered.order_by().values_list(
        "delivered_at", "technique", "detail__leaf_errors"
    ):
        if stored:
            errors_mm = leaves_mm(stored)
            found[at.astimezone(zone).date(), motion_of(technique), errors_mm.shape[-1]].append(errors_mm)
    days = []
    for (day, motion, pairs), each in found.items():
        errors_mm = np.stack(each, axis=1)
        packed = summarise_day(errors_mm[MEAN_INDEX], errors_mm[RMS_INDEX]).astype("<f2").tobytes()
        days.append(LeafDay(machine_id=machine_id, day=day, motion=motion, pairs=pairs, errors=packed))
    LeafDay.objects.filter(machine=machine_id, day__range=(first, last)).delete()
    LeafDay.objects.bulk_create(days)
