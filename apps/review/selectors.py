from dataclasses import dataclass
from datetime import date, datetime
from urllib.parse import urlencode

from django.db.models import Count, Max, Min, Q, QuerySet
from django.urls import reverse

from apps.review import due
from apps.review.models import Review, Status, Wait


def reviews() -> QuerySet[Review]:
    return Review.objects.select_related("plan__patient", "plan__machine", "assignee")


def worklist() -> QuerySet[Review]:
    return reviews().filter(status__lt=Status.ACCEPTED)


def own_rows() -> QuerySet[Review]:
    """The open plans that need a row of their own. ``shared_causes`` speaks for the others."""
    return worklist().filter(has_own_row=True)


def worklist_counts() -> dict[Status, int]:
    counted = dict(worklist().order_by().values_list("status").annotate(Count("pk")))
    return {status: counted.get(status, 0) for status in Status if status < Status.ACCEPTED}


@dataclass(frozen=True)
class SharedCause:
    """One row of Today, for all the plans that wait on the same thing."""

    key: str
    status: Status
    words: str
    next_step: str
    page: str
    plan_count: int
    started_count: int  # those that have been delivered
    due_on: date | None

    @property
    def tone(self) -> str:
        return self.status.tone

    @property
    def due_words(self) -> str:
        return due.due_words(self.due_on, has_started=bool(self.started_count) or self.status.is_urgent)

    @property
    def plans_page(self) -> str:
        return f"{reverse('review:list')}?{urlencode({'cause': self.key})}"


def shared_causes() -> list[SharedCause]:
    """The gravest first."""
    rows = Wait.objects.values_list("key").annotate(
        Min("status"),
        Max("words"),
        Max("next_step"),
        Max("page"),
        plans=Count("pk"),
        started=Count("pk", filter=Q(review__first_treated_at__isnull=False)),
        due_on=Min("review__due_on"),
    )
    found = [SharedCause(key, Status(status), *rest) for key, status, *rest in rows]
    return sorted(found, key=lambda one: (one.status, one.due_on or date.max, one.key))


def started_between(start: datetime, end: datetime) -> QuerySet[Review]:
    """Patients' plans that were first treated in this time, leaving out those from before go-live."""
    return reviews().filter(first_treated_at__gte=start, first_treated_at__lt=end, is_exempt=False)
