"""The unit that a plan's evidence is put to a physicist in."""

from dataclasses import dataclass
from datetime import date, datetime

from django.db.models import Model

from apps.machines.selectors import clinic
from apps.review.models import Status

FIRST = -1000.0  # an urgency that leads its status; the others are passing rates, margins and small ranks


@dataclass(frozen=True)
class Point:
    """One thing to weigh. A key that the last decision did not cover reopens the plan."""

    key: str  # stored in signed decisions, so its spelling never changes
    status: Status
    words: str
    field: str = ""
    page: str = ""
    urgency: float = 0  # within a status, the lowest goes first
    is_failure: bool = False  # accepting it takes a second physicist
    wants_reason: bool = True  # false for good news
    subject: Model | None = None  # the field or result that it is about
    is_triage: bool = False  # it follows the models and limits in force today, as well as the plan

    @property
    def keys(self) -> set[str]:
        """What a decision must have covered. Answering it while it was no failure does not answer the failure."""
        return {self.key, f"failure:{self.key}"} if self.is_failure else {self.key}


def worst_first(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: (point.status, point.urgency))


def day(moment: datetime) -> date:
    return moment.astimezone(clinic().zone).date()
