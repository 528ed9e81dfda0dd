from django.db.models import QuerySet

from apps.deliveries.fractions import Fraction, sort_into_fractions
from apps.deliveries.models import Field, Link
from apps.plans.models import Beam, Plan

# Far more than a course of treatment; only a daily test plan has more.
FRACTION_FIELDS = 1000


def fields() -> QuerySet[Field]:
    """Every delivery that counts."""
    return Field.objects.filter(cut_short=False)


def for_lists() -> QuerySet[Field]:
    return fields().select_related("machine", "plan__patient")


def doubtful() -> QuerySet[Field]:
    return for_lists().filter(link=Link.DOUBTFUL)


def fractions_of(plan: Plan, beams: list[Beam]) -> list[Fraction]:
    latest = list(fields().filter(plan=plan)[:FRACTION_FIELDS])
    fractions = sort_into_fractions(latest, beams)
    return fractions[1:] if len(latest) == FRACTION_FIELDS else fractions  # the oldest may be cut through
