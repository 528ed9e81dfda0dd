from datetime import timedelta
from typing import Any

from django.db.models import Count, Exists, F, Max, OuterRef, Prefetch, Q, QuerySet
from django.db.models.functions import Lower
from django.utils import timezone

from apps.deliveries.models import Candidate, Field, FieldDetail, FieldVerdict, Fraction, Link, Log
from apps.machines.models import Machine
from apps.plans.models import Plan
from ml_engine.delivery.matching import Fit
from ml_engine.delivery.mlc import MLCS

RECENT = timedelta(days=14)
UNDER_TREATMENT = timedelta(days=30)
AWAITING_TREATMENT = timedelta(days=180)
FAULTY = (FieldVerdict.ACTION, FieldVerdict.TOLERANCE)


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
        Q(field__beam=None) | Q(field__verdict__in=FAULTY)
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
    """Each with its fields, and those that have a finding with their details."""
    details = FieldDetail.objects.filter(field__verdict__in=FAULTY).defer("signature", "model_input")
    return Fraction.objects.prefetch_related(
        Prefetch("fields", fields().order_by()), Prefetch("fields__detail", details, "fault_detail")
    )


def with_findings() -> QuerySet[Field]:
    """The deliveries that are at tolerance or action level, each with its detail."""
    found = fields().filter(verdict__in=FAULTY).select_related("detail")
    return found.defer("detail__signature", "detail__model_input")


def live_plans() -> QuerySet[Plan]:
    """Plans that a patient may still receive, and so that a change of model bears on."""
    now, delivered = timezone.now(), Field.objects.filter(plan=OuterRef("pk"))
    waiting = Q(received_at__gte=now - AWAITING_TREATMENT) & ~Exists(delivered)
    return Plan.objects.filter(waiting | Exists(delivered.filter(delivered_at__gte=now - UNDER_TREATMENT)))


def leaf_pairs(machine: Machine) -> int:
    """How many the linac has, by its latest log or else its settings; 0 if neither says."""
    latest = fields().filter(machine=machine).order_by("-delivered_at").select_related("detail").first()
    layers = MLCS[machine.mlc].boundaries_mm if machine.mlc else ()
    return (latest and latest.detail.pairs) or sum(len(edges) - 1 for edges in layers)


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
