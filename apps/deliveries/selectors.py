from datetime import timedelta
from typing import Any

from django.db.models import Count, F, Max, QuerySet
from django.db.models.functions import Lower
from django.utils import timezone

from apps.deliveries.fractions import Fraction, mark_surplus, sort_into_fractions
from apps.deliveries.models import Candidate, Field, Link, Log
from apps.plans.models import Beam, Plan

FRACTION_COLUMNS = (
    *("index", "delivered_at", "name", "beam_id", "verdict"),
    *("planned_mu", "delivered_mu", "whole", "resumed"),
)
RECENT = timedelta(days=14)
STILL_LEAVES = ("static", "dynamic_wedge", "arc")


def fields() -> QuerySet[Field]:
    """Every delivery that counts."""
    return Field.objects.filter(cut_short=False)


def for_lists() -> QuerySet[Field]:
    return fields().select_related("machine", "plan__patient")


def doubtful() -> QuerySet[Field]:
    return for_lists().filter(link=Link.DOUBTFUL)


def open_candidates() -> QuerySet[Candidate]:
    return Candidate.objects.filter(field__link=Link.DOUBTFUL, field__cut_short=False)


def in_like_doubt(field: Field) -> QuerySet[Field]:
    """The other doubtful deliveries of the same geometry."""
    return (
        doubtful().filter(plan=field.plan_id, shape=field.shape_id).exclude(pk=field.pk).exclude(shape=None)
    )


def fractions_of(plan: Plan, beams: list[Beam]) -> list[Fraction]:
    own = fields().filter(plan=plan).annotate(log_format=F("log__format"))
    fractions = sort_into_fractions(own.only(*FRACTION_COLUMNS).order_by(), beams)
    mark_surplus(fractions, beams, plan.fractions)
    for fraction in fractions:
        # A Clinac writes a Dynalog only when its leaves move.
        if fraction.first.log_format == "dynalog":  # type: ignore[attr-defined]
            fraction.missing = [beam for beam in fraction.missing if beam.technique not in STILL_LEAVES]
    return fractions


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
