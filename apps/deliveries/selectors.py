from datetime import timedelta
from typing import Any

from django.db.models import Count, F, Max, Prefetch, Q, QuerySet
from django.db.models.functions import Lower
from django.utils import timezone

from apps.deliveries.models import Candidate, Field, FieldVerdict, Fraction, Link, Log
from ml_engine.delivery.matching import Fit

RECENT = timedelta(days=14)


def fields() -> QuerySet[Field]:
    """Every delivery that counts."""
    return Field.objects.filter(cut_short=False)


def for_lists() -> QuerySet[Field]:
    return fields().select_related("machine", "plan__patient")


def doubtful() -> QuerySet[Field]:
    return for_lists().filter(link=Link.DOUBTFUL)


def open_candidates() -> QuerySet[Candidate]:
    """Beams that a field may have delivered. Settling ends that only by linking it, clean, to another."""
    unexplained = Q(field__link=Link.DOUBTFUL) | Q(field__settled=True) & (
        Q(field__beam=None) | Q(field__verdict__in=[FieldVerdict.ACTION, FieldVerdict.TOLERANCE])
    )
    others = Candidate.objects.filter(unexplained, field__cut_short=False).exclude(
        beam__plan=F("field__plan")
    )
    return others.exclude(fit=Fit.REMOTE)


def in_like_doubt(field: Field) -> QuerySet[Field]:
    """The other doubtful deliveries of the same geometry."""
    return (
        doubtful().filter(plan=field.plan_id, shape=field.shape_id).exclude(pk=field.pk).exclude(shape=None)
    )


def fractions() -> QuerySet[Fraction]:
    """Each with its fields."""
    return Fraction.objects.prefetch_related(Prefetch("fields", fields().order_by()))


def other_serials() -> list[dict[str, Any]]:
    """For each linac and serial number not its own: ``machine__name``, ``serial``, ``count`` and a ``field``."""
    logs = (
        Log.objects.exclude(serial="")
        .exclude(machine__serial="")
        .filter(stored_at__gte=timezone.now() - RECENT)
    )
    others = logs.alias(stated=Lower("serial")).exclude(stated=Lower("machine__serial"))
    rows = others.values("machine__name", "serial").annotate(
        count=Count("pk", distinct=True), field=Max("fields")
    )
    return [dict(row) for row in rows if row["field"]]
