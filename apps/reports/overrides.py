"""Each time that a person's word set bad news aside, or let a plan go on without what it was asked to have."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from django.db.models import OuterRef, Subquery

from apps.accounts.models import User
from apps.deliveries.models import Removal
from apps.machine_qa.models import Entry, Verdict
from apps.measurements.models import Measurement, PointDose, PointVerdict
from apps.measurements.selectors import FAILING_VERDICTS
from apps.plans.models import Plan
from apps.policy.models import FirstTreatment
from apps.review.models import SIGNED, Kind, Step

Period = tuple[datetime, datetime]  # from the first moment, up to but not including the second


class Override(NamedTuple):
    at: datetime
    plan: Plan | None
    what: str
    by: User | None
    reason: str
    patient_identifier: str = ""  # where there is no plan


def _within(column: str, period: Period) -> dict[str, datetime]:
    return {f"{column}__gte": period[0], f"{column}__lt": period[1]}


def _decisions(period: Period) -> Iterator[Override]:
    steps = Step.objects.filter(kind__in=[Kind.ACCEPT_WITH_REASON, Kind.WITHDRAW], **_within("at", period))
    later = Step.objects.filter(plan=OuterRef("plan"), pk__gt=OuterRef("pk"), kind__in=SIGNED).order_by("pk")
    steps = steps.annotate(
        next_kind=Subquery(later.values("kind")[:1]), next_name=Subquery(later.values("signature__name")[:1])
    )
    for step in steps.select_related("plan__patient", "user").defer("covers").iterator():
        if step.kind == Kind.WITHDRAW:
            what = "An order to measure was withdrawn"
        elif not step.needs_second:
            what = "Accepted with a reason"
        elif step.next_kind == Kind.COUNTERSIGN:
            what = f"A failure was accepted, and countersigned by {step.next_name}"
        else:
            what = "A failure was accepted, and not countersigned"
        yield Override(step.at, step.plan, what, step.user, step.text)


def _undone_failures(period: Period) -> Iterator[Override]:
    recorded, related = _within("recorded_at", period), ("supersedes__plan__patient", "recorded_by")
    rates = Measurement.objects.filter(supersedes__verdict__in=FAILING_VERDICTS, **recorded)
    for rate in rates.filter(supersedes__withdrawn=False).select_related(*related):
        old = rate.supersedes
        assert old
        how = "withdrawn" if rate.withdrawn else f"corrected to {rate.rate_text}"
        what = f"A failed result of {old.rate_text} was {how}"
        yield Override(
            rate.recorded_at, old.plan, what, rate.recorded_by, rate.reason, old.patient_identifier
        )
    doses = PointDose.objects.filter(supersedes__isnull=False, **recorded)
    for dose in doses.exclude(supersedes__verdict=PointVerdict.PASSED).select_related(*related):
        was = dose.supersedes
        assert was
        how = "withdrawn" if dose.withdrawn else f"corrected to {dose.difference_text}"
        what = f"A failed chamber dose of {was.difference_text} was {how}"
        yield Override(dose.recorded_at, was.plan, what, dose.recorded_by, dose.reason)


def _deliveries_set_aside(period: Period) -> Iterator[Override]:
    for removal in Removal.objects.filter(**_within("at", period)).select_related("plan__patient", "by"):
        what = f"A delivery with a fault was taken off the plan: {removal.fault}"
        yield Override(removal.at, removal.plan, what, removal.by, removal.reason)
    stated = FirstTreatment.objects.filter(sets_aside_until__isnull=False, **_within("at", period))
    for first in stated.select_related("plan__patient", "user"):
        what = f"Deliveries before {first.day} were stated not to be of the patient"
        yield Override(first.at, first.plan, what, first.user, first.reason)


def _tests_set_aside(period: Period) -> Iterator[Override]:
    ended = Entry.objects.filter(
        kind__in=[Entry.Kind.CORRECTED, Entry.Kind.WITHDRAWN], **_within("at", period)
    )
    for entry in (
        ended.exclude(signature=None)
        .filter(result__verdict=Verdict.FAILED)
        .select_related("result__machine", "by")
    ):
        test = entry.result
        what = f"A failed machine test was {entry.get_kind_display().lower()}: {test.machine}, {test.name}, {test.when}"
        yield Override(entry.at, None, what, entry.by, entry.text)


def overrides(period: Period) -> list[Override]:
    """Oldest first."""
    found = [
        *_decisions(period),
        *_undone_failures(period),
        *_deliveries_set_aside(period),
        *_tests_set_aside(period),
    ]
    return sorted(found, key=lambda one: one.at)
