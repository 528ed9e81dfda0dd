"""The unit that a plan's evidence is put to a physicist in."""

from dataclasses import dataclass
from datetime import date, datetime

from django.db.models import Model

from apps.machines.selectors import clinic
from apps.review.marks import Check
from apps.review.models import Status

FIRST = -1000.0  # an urgency that leads its status; the others are passing rates, margins and small ranks


# The check that a point of each status is about, and what to do next, unless the point says otherwise.
USUAL: dict[Status, tuple[Check | None, str]] = {
    Status.FAILED_MEASUREMENT: (Check.MEASUREMENT, "Review the failed result"),
    Status.FAILED_DOSE_CHECK: (Check.DOSE, "Review the dose check"),
    Status.DELIVERY_FAULT: (Check.LOGS, "Review the fault"),
    Status.TREATED_UNCHECKED: (None, "Check it now"),
    Status.PREDICTED_FAIL: (Check.PREDICTION, "Measure"),
    Status.PLAN_QUERY: (Check.PLAN, "Review the plan"),
    Status.MEASURE: (Check.MEASUREMENT, "Measure"),
    Status.NOT_ASSESSED: (None, "Review what is missing"),
    Status.SIGNATURE_DUE: (None, "Sign"),
}


@dataclass(frozen=True)
class Cause:
    """What many plans' points may have in common, such as a faulty leaf. Its words name no patient."""

    key: str
    words: str
    next_step: str
    page: str = ""  # where to put it right


NO_PLAN = Cause("no_plan", "Known only from logs: the RT Plan was not sent.", "Send the RT Plan")
SIGNATURE = "signature"  # the key of the point that asks for one and for nothing else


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
    is_need: bool = False  # it is there only because the policy asks for something
    check: Check | None = None
    next_step: str = ""  # in a few words
    cause: Cause | None = None

    @property
    def about(self) -> Check | None:
        """The check whose mark it bears on."""
        return self.check or USUAL.get(self.status, (None, ""))[0]

    @property
    def asks_to(self) -> str:
        own = self.next_step or (self.cause and self.cause.next_step)
        return own or USUAL.get(self.status, (None, ""))[1]

    @property
    def keys(self) -> set[str]:
        """What a decision must have covered. Answering it while it was no failure does not answer the failure."""
        return {self.key, f"failure:{self.key}"} if self.is_failure else {self.key}


def worst_first(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: (point.status, point.urgency))


def day(moment: datetime) -> date:
    return moment.astimezone(clinic().zone).date()
