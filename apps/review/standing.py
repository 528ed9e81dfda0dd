"""Where a plan stands, from its evidence and what people have done about it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from apps.accounts.models import User
from apps.audit.services import digest
from apps.deliveries.models import Shape
from apps.plans.models import Plan
from apps.predictions.triage import Outcome
from apps.registry.models import ModelStatus
from apps.review.evidence import Evidence
from apps.review.models import CLOSING, SIGNED, Kind, Status, Step
from apps.review.points import FIRST, Point, worst_first
from apps.review.providers import points_of
from apps.review.sources import Sources


class Standing:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.steps = evidence, evidence.steps

    @property
    def assignee(self) -> User | None:
        return step.assignee if (step := self.evidence.last_step(Kind.ASSIGN)) else None

    @property
    def open_order(self) -> Step | None:
        return self.evidence.open_order

    @cached_property
    def decision(self) -> Step | None:
        """The latest decision, if it closes the plan. One on its stand-in saw other evidence, and cannot."""
        step = self.evidence.last_step(*SIGNED)
        return step if step and step.kind in CLOSING and step.plan_id == self.evidence.plan.pk else None

    @cached_property
    def points(self) -> list[Point]:
        points = points_of(self.evidence)
        if self.decision:
            points += self._since(self.decision, {point.key for point in points})
        return worst_first(points)

    @property
    def _shapes(self) -> dict[str, Shape]:
        return {f"shape:{shape.pk}": shape for shape in self.evidence.sources.shapes[self.evidence.plan.pk]}

    def _since(self, decision: Step, keys: set[str]) -> Iterator[Point]:
        """A signature covers only what its signer saw."""
        for key in sorted(decision.covered("result") - keys):
            words = "A result that the last decision rested on has been corrected, moved or withdrawn."
            yield Point(f"gone:{key}", Status.SIGNATURE_DUE, words, urgency=1, wants_reason=False)
        # Decisions of release 0.1.0 name no shapes, so they saw those that were stored by then.
        names_shapes = bool(decision.covered("shape"))
        for key, shape in self._shapes.items():
            if key not in decision.covers and (names_shapes or shape.first_stored_at > decision.at):
                words = "It was delivered with a geometry that the last decision did not see."
                yield Point(key, Status.MEASURE, words, shape.name or "unnamed", urgency=FIRST)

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
        if not decision.covered("cleared_by"):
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
        return sorted(keys | self._shapes.keys())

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
        wants_reason = self.evidence.replan or any(point.wants_reason for point in self.unanswered)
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
            if failure := next((point for point in self.points if point.is_failure), None):
                return replace(
                    failure, words=f"{words} {failure.words}"
                )  # it keeps its place on the worklist
            return Point("", Status.SIGNATURE_DUE, words, urgency=FIRST)
        status = Status.REPLAN if decision.kind == Kind.REPLAN else Status.ACCEPTED
        return Point("", status, f"{decision.get_kind_display()}: {decision.user}. {decision.text}".strip())

    @cached_property
    def fingerprint(self) -> str:
        """Of what the plan's page shows. Only an assignment leaves it as it is."""
        evidence = self.evidence
        return digest(
            {
                "plan": evidence.plan.key,
                "points": [[point.key, point.status, point.words] for point in self.points],
                "delivered": evidence.delivered,
                "predicted": [evidence.triage.outcome, [row.prediction.pk for row in evidence.triage.rows]],
                "steps": [step.pk for step in self.steps if step.kind != Kind.ASSIGN],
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
                return "A measurement is open. Enter its results, or withdraw the order, before accepting."
            if not self.open_points and self.headline.status != Status.REPLAN:
                return "There is nothing new to accept."
            if kind == Kind.ACCEPT and not self.is_clean:
                return "This plan is not clean, so accepting it takes a reason."
        return ""


def standings(plans: Sequence[Plan]) -> list[Standing]:
    sources = Sources(plans)
    return [Standing(Evidence(plan, sources)) for plan in plans]
