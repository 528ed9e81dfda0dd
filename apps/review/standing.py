"""Where a plan stands, from its evidence and what people have done about it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import digest
from apps.machines.selectors import clinic
from apps.measurements.models import Measurement
from apps.measurements.selectors import history
from apps.plans.models import Plan
from apps.predictions.triage import Outcome
from apps.registry.models import Status as ModelStatus
from apps.review.evidence import Evidence, Point
from apps.review.models import ACCEPTING, SIGNED, Kind, Status, Step
from apps.review.sources import Sources

CLOSING = (*ACCEPTING, Kind.REPLAN)
ORDERING = (Kind.ORDER, Kind.REMEASURE)


def _first_entered(result: Measurement) -> datetime:
    """A correction is no new attempt."""
    return (history(result)[0] if result.supersedes_id else result).recorded_at


class Standing:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.steps = evidence.sources.steps[evidence.plan.pk]

    def _last(self, *kinds: str) -> Step | None:
        return next((step for step in reversed(self.steps) if step.kind in kinds), None)

    @property
    def assignee(self) -> User | None:
        return step.assignee if (step := self._last(Kind.ASSIGN)) else None

    @cached_property
    def open_order(self) -> Step | None:
        """An order stays open until a result measured on or after its day is entered."""
        step = self._last(*ORDERING, Kind.WITHDRAW, Kind.REPLAN)
        if not step or step.kind not in ORDERING:
            return None
        day_began = timezone.localtime(step.at, clinic().zone).replace(
            hour=0, minute=0, second=0, microsecond=0
        )
        answered = any(
            _first_entered(result) > step.at and (result.measured_at or step.at) >= day_began
            for result in self.evidence.results
        )
        return None if answered else step

    @cached_property
    def decision(self) -> Step | None:
        """The latest decision, if it was one that closes a plan."""
        step = self._last(*SIGNED)
        return step if step and step.kind in CLOSING else None

    @property
    def is_replanned(self) -> bool:
        """It stays so until it is accepted, whatever is measured meanwhile."""
        step = self._last(*CLOSING)
        return bool(step and step.kind == Kind.REPLAN)

    @cached_property
    def points(self) -> list[Point]:
        points = list(self.evidence.points)
        replan = next((step for step in self.steps if step.kind == Kind.REPLAN), None)
        if replan and self.is_replanned and (field := self.evidence.delivered_since(replan.at)):
            words = "It was delivered after it was sent for replanning."
            points.append(
                Point(
                    f"after_replan:{field.pk}",
                    Status.DELIVERY_FAULT,
                    words,
                    field.label,
                    field.get_absolute_url(),
                    -2,
                )
            )
        if order := self.open_order:
            words = f"{order.user} ordered a measurement. {order.text}".strip()
            points.append(Point(f"order:{order.pk}", Status.MEASURE, words, urgency=-1000))
        # A result that was withdrawn can no longer carry the decision that rested on it.
        keys = {point.key for point in points}
        for key in self.decision.covers if self.decision else []:
            if key.startswith("result:") and key not in keys:
                words = "A result that the last decision rested on has been corrected, moved or withdrawn."
                points.append(Point(f"gone:{key}", Status.SIGNATURE_DUE, words, wants_reason=False))
        return sorted(points, key=lambda point: (point.status, point.urgency))

    @cached_property
    def open_points(self) -> list[Point]:
        """Those that no closing decision has answered. Being cleared later is no reason to reopen."""
        if not self.decision:
            return self.points
        covered = {*self.decision.covers, "low_risk"}
        found = [point for point in self.points if not point.keys <= covered]
        if any(point.is_triage for point in found) and self._outlives_its_model(self.decision):
            found = [point for point in found if not point.is_triage]
        if (
            found
            and all(point.is_triage for point in found)
            and self.evidence.plan.pk in self.evidence.sources.finished
        ):
            return []
        return found

    def _outlives_its_model(self, decision: Step) -> bool:
        """Whether it rested on a clearance by a model that was then retired or replaced, but never doubted."""
        triage = self.evidence.triage
        if not (version := triage.version) or f"cleared_by:{version.pk}" in decision.covers:
            return False
        if self.evidence.delivered["elsewhere"] or (
            triage.outcome == Outcome.PREDICTED_FAIL and not version.simulated
        ):
            return False
        if not any(key.startswith("cleared_by:") for key in decision.covers):
            return False
        changes = {
            (f"cleared_by:{one.version_id}" in decision.covers, one.status)
            for one in self.evidence.sources.model_changes
            if one.at > decision.at
        }
        gave_way = {(True, ModelStatus.RETIRED), (False, ModelStatus.COMMISSIONED)} & changes
        return bool(gave_way) and (True, ModelStatus.SUSPENDED) not in changes

    @property
    def covers(self) -> list[str]:
        """What a signature now would rest on."""
        keys, triage = {key for point in self.points for key in point.keys}, self.evidence.triage
        if triage.version and triage.outcome == Outcome.LOW_RISK:
            keys.add(f"cleared_by:{triage.version.pk}")
        return sorted(keys)

    @property
    def awaits_second(self) -> bool:
        return bool(self.decision and self.decision.needs_second and not self.open_points)

    @property
    def unanswered(self) -> list[Point]:
        """What a signature now would answer. An acceptance that was never countersigned answered nothing."""
        return (
            self.points
            if self.decision and (self.decision.needs_second or self.decision.kind == Kind.REPLAN)
            else self.open_points
        )

    @property
    def is_clean(self) -> bool:
        wants_reason = self.is_replanned or any(point.wants_reason for point in self.unanswered)
        return bool(self.open_points) and not wants_reason

    @cached_property
    def headline(self) -> Point:
        if self.open_points:
            worst = self.open_points[0]
            return replace(worst, words=f"Reopened. {worst.words}") if self.decision else worst
        if not (decision := self.decision):
            return Point("", Status.NOT_ASSESSED, "Nothing is known about this plan yet.")
        if self.awaits_second:
            words = f"{decision.user} accepted a failure. A second physicist must sign."
            return Point(
                "", Status.SIGNATURE_DUE, words, self.points[0].field if self.points else "", urgency=-1e15
            )
        status = Status.REPLAN if decision.kind == Kind.REPLAN else Status.ACCEPTED
        return Point("", status, f"{decision.get_kind_display()}: {decision.user}. {decision.text}".strip())

    @cached_property
    def fingerprint(self) -> str:
        """Of what the plan's page shows. A comment or an assignment leaves it as it is."""
        evidence = self.evidence
        return digest(
            {
                "plan": evidence.plan.key,
                "points": [[point.key, point.status, point.words] for point in self.points],
                "delivered": evidence.delivered,
                "predicted": [evidence.triage.outcome, [row.prediction.pk for row in evidence.triage.rows]],
                "steps": [step.pk for step in self.steps if step.kind not in (Kind.COMMENT, Kind.ASSIGN)],
            }
        )

    def refusal(self, user: User, kind: str) -> str:
        """Why this person cannot sign this decision now; empty if they can."""
        if kind == Kind.COUNTERSIGN:
            if not (self.decision and self.awaits_second):
                return "No acceptance is waiting for a second physicist."
            return "The second physicist must be someone else." if self.decision.user == user else ""
        if kind in (Kind.ACCEPT, Kind.ACCEPT_WITH_REASON):
            if self.open_order:
                return "A measurement is open. Enter its result, or withdraw the order, before accepting."
            if not self.open_points and self.headline.status != Status.REPLAN:
                return "There is nothing new to accept."
            if kind == Kind.ACCEPT and not self.is_clean:
                return "This plan is not clean, so accepting it takes a reason."
        return ""


def standings(plans: Sequence[Plan]) -> list[Standing]:
    sources = Sources(plans)
    return [Standing(Evidence(plan, sources)) for plan in plans]
