from django.db.models import QuerySet

from apps.deliveries.fractions import Fraction, sort_into_fractions
from apps.deliveries.models import Field, Link
from apps.plans.models import Beam, Plan

# Far more than a course of treatment; only a daily test plan has more.
FRACTION_FIELDS = 1000
STILL_LEAVES = ("static", "dynamic_wedge", "arc")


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
    for fraction in fractions:
        # A Clinac writes a Dynalog only when its leaves move.
        if (
            any(beam.technique in STILL_LEAVES for beam in fraction.missing)
            and fraction.first.log.format == "dynalog"
        ):
            fraction.missing = [beam for beam in fraction.missing if beam.technique not in STILL_LEAVES]
    return fractions[1:] if len(latest) == FRACTION_FIELDS else fractions  # the oldest may be cut through
