"""Where a plan stands, from its evidence and what people have done about it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property

from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import digest
from apps.deliveries.models import Shape
from apps.measurements.models import Measurement, PointDose
from apps.plans.models import Plan
from apps.policy.classifying import Classed
from apps.policy.models import Policy
from apps.policy.rules import Needs
from apps.predictions.triage import Outcome
from apps.registry.models import ModelStatus
from apps.review.due import due_words
from apps.review.evidence import Evidence
from apps.review.machine_tests import for_the_linac
from apps.review.marking import marks_of
from apps.review.marks import Check, Mark, State
from apps.review.models import ACCEPTING, CLOSING, SIGNED, Kind, Status, Step
from apps.review.points import FIRST, SIGNATURE, Cause, Point, worst_first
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
    def _evidence_points(self) -> list[Point]:
        points = points_of(self.evidence)
        if self.decision:
            points += self._since(self.decision, {point.key for point in points})
        if self.evidence.classed and self.evidence.classed.is_machine_test:
            points = list(for_the_linac(self.evidence, points))
        return worst_first(points)

    @cached_property
    def points(self) -> list[Point]:
        return worst_first([*self._evidence_points, *self._treated_unchecked()])

    @cached_property
    def checked_at(self) -> datetime | None:
        """When it had passed all that it needs before treatment, or was accepted."""
        evidence, plan = self.evidence, self.evidence.plan
        stored, treated_at = evidence.sources.stored.get(plan.pk), evidence.course.first_treated_at
        known = stored.checked_at if stored else None
        # A later policy or model cannot undo that it was checked in time. Putting a result right can.
        if known and treated_at and known <= treated_at and not evidence.sources.superseded_passes[plan.pk]:
            return known
        accepted = [one for one in self.steps if one.kind in ACCEPTING and one.plan_id == plan.pk]
        times = [one.at for one in accepted if not (one.needs_second or self._looked_for_no_check(one))]
        is_held = any(
            one.status == Status.PLAN_QUERY or (one.is_failure and one.about != Check.LOGS)
            for one in self._evidence_points
        )
        if not is_held and (passed_at := evidence.checks.passed_at(known or timezone.now())):
            times.append(passed_at)
        return min(times, default=None)

    @cached_property
    def treated_unchecked(self) -> bool:
        treated_at = self.evidence.course.first_treated_at
        if not (treated_at and self.evidence.checks.are_needed):
            return False
        return not self.checked_at or self.checked_at > treated_at

    def _treated_unchecked(self) -> Iterator[Point]:
        """Once it is checked there is nothing left to do, and only the fact is kept."""
        evidence = self.evidence
        if not (evidence.classed and self.treated_unchecked) or self.checked_at or evidence.replan:
            return
        lacks = [one for one in self._evidence_points if one.is_need or one.is_triage]
        first = min(lacks, key=lambda one: one.cause is not None, default=None)
        words = f"Its first fraction was on {evidence.course.first_on}, and it has still not been checked."
        point = Point("treated_unchecked", Status.TREATED_UNCHECKED, words, is_need=True)
        if first:
            point = replace(point, next_step=first.asks_to, cause=first.cause, urgency=first.urgency)
        yield point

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
            return [] if self._asks_nothing(self.points) else self.points
        covered = {*self.decision.covers, "low_risk", SIGNATURE}
        found = [point for point in self.points if not point.keys <= covered]
        if self._outlives_its_policy(self.decision):
            asked_then = self._asked_for_at(self.decision)
            found = [point for point in found if not point.is_need or point.about in asked_then]
        if any(point.is_triage for point in found) and self._outlives_its_model(self.decision):
            found = [point for point in found if not point.is_triage]
        if (
            found
            and all(point.is_triage or point.is_need for point in found)
            and self.evidence.plan.pk in self.evidence.sources.finished
        ):
            return []
        return [] if self._asks_nothing(found) else found

    def _asks_nothing(self, points: list[Point]) -> bool:
        """Whether they are all good news, of a plan whose class needs no signature."""
        if not self.evidence.classed or self.evidence.checks.needs.signature:
            return False
        return not any(one.wants_reason or one.key.startswith((SIGNATURE, "gone:")) for one in points)

    def _outlives_its_policy(self, decision: Step) -> bool:
        """A new policy asks nothing more of a course that was accepted, and had begun, before it was signed."""
        classed, treated_at = self.evidence.classed, self.evidence.course.first_treated_at
        if not classed or decision.at > classed.policy.signed_at:
            return False
        if decision.kind == Kind.REPLAN:
            return True
        had_begun = bool(treated_at and treated_at < classed.policy.signed_at)
        return had_begun and not self._looked_for_no_check(decision)

    def _looked_for_no_check(self, decision: Step) -> bool:
        """Whether the plan was then taken for a machine test, or for one from before go-live, and no longer is."""
        then, now = self._classed_at(decision), self.evidence.classed
        return bool(then and now and then.is_exempt and not now.is_exempt)

    def _classed_at(self, decision: Step) -> Classed | None:
        policy = next((one for one in self.evidence.sources.policies if one.pk == decision.policy_id), None)
        return self.evidence.classed_by(policy) if policy and decision.policy_id else None

    def _asked_for_at(self, decision: Step) -> set[Check]:
        """The checks that it rested on, and that can lapse without any result being taken away."""
        needs = then.needs if (then := self._classed_at(decision)) else Needs()
        asked = {Check.DOSE: needs.dose_check, Check.PREDICTION: needs.prediction, Check.LOGS: needs.logs}
        return {check for check, is_asked in asked.items() if is_asked}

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
            return Point("", *self._without_a_signature())
        if self.awaits_second:
            words = f"{decision.user} accepted a failure. A second physicist must sign."
            if failure := next((point for point in self.points if point.is_failure), None):
                return replace(
                    failure, words=f"{words} {failure.words}"
                )  # it keeps its place on the worklist
            return Point("", Status.SIGNATURE_DUE, words, urgency=FIRST)
        status = Status.REPLAN if decision.kind == Kind.REPLAN else Status.ACCEPTED
        return Point("", status, f"{decision.get_kind_display()}: {decision.user}. {decision.text}".strip())

    def _without_a_signature(self) -> tuple[Status, str]:
        """Nothing is open. That is no all-clear by itself: each check that the class needs must have passed."""
        classed, checks = self.evidence.classed, self.evidence.checks
        if classed and classed.is_exempt:
            return (Status.MACHINE_TEST if classed.is_machine_test else Status.BEFORE_GO_LIVE), classed.why
        if (
            not classed
            or not self.evidence.slots
            or (checks.are_needed and not checks.passed_at(timezone.now()))
        ):
            return Status.NOT_ASSESSED, "Nothing is known about this plan yet."
        late = " It was treated before it was checked." if self.treated_unchecked else ""
        logs = next(one for one in self.marks if one.check == Check.LOGS)
        if checks.needs.logs and logs.state not in (State.PASSED, State.NOT_NEEDED):
            return Status.AWAITING_LOGS, f"By {classed.policy} it needs only its logs now. {logs.words}{late}"
        return Status.PASSED, f"It has all that {classed.policy} asks of its class.{late}"

    @cached_property
    def marks(self) -> list[Mark]:
        return marks_of(self.evidence.checks, self.points)

    @property
    def is_open(self) -> bool:
        return self.headline.status < Status.ACCEPTED

    @cached_property
    def waits(self) -> list[tuple[Cause, Status]]:
        """The causes that it shares with other plans, each with the status of its worst point."""
        found: dict[str, tuple[Cause, Status]] = {}
        for point in self.open_points:
            if point.cause:
                found.setdefault(point.cause.key, (point.cause, point.status))
        return list(found.values())

    @property
    def _own_points(self) -> list[Point]:
        return [one for one in self.open_points if one.wants_reason and not one.cause]

    @property
    def has_own_row(self) -> bool:
        to_sign = any(one.key == SIGNATURE and not one.cause for one in self.open_points)
        return bool(self._own_points) or to_sign or not self.waits

    @property
    def own_reason(self) -> str:
        """What its row on Today is for, where a shared row already gives its headline."""
        if not (self.open_points and self.headline.cause):
            return ""
        own = self._own_points or [one for one in self.open_points if not one.cause]
        return next((one.words for one in own if one.status != Status.TREATED_UNCHECKED), "")

    @property
    def next_step(self) -> str:
        if self.awaits_second:
            return "Countersign"
        return (self._own_points or self.open_points or [self.headline])[0].asks_to

    @property
    def due_on(self) -> date | None:
        """A plan is to be checked by its first fraction."""
        return self.evidence.course.first_on if self.is_open else None

    @property
    def due_words(self) -> str:
        course = self.evidence.course
        if not self.is_open:
            return ""
        return due_words(self.due_on, course.given, course.planned, has_started=bool(course.first_treated_at))

    @property
    def hint(self) -> str:
        """The starter has never seen a measurement, so it only suggests where to begin."""
        triage, checks = self.evidence.triage, self.evidence.checks
        if not (self.is_open and triage.is_by_starter):
            return ""
        unmeasured = [slot for slot in checks.unpassed if not checks.results_of(slot)]
        flagged = (row for row in triage.rows if row.fails and row.slot in unmeasured)
        return next((f"Measure {row.name} first" for row in flagged), "")

    @property
    def was_measured(self) -> bool:
        """Whether there is any result to repeat."""
        return any(isinstance(one.subject, Measurement | PointDose) for one in self.points)

    @cached_property
    def fingerprint(self) -> str:
        """Of what the plan's page shows. Only an assignment leaves it as it is."""
        evidence = self.evidence
        return digest(
            {
                "plan": evidence.plan.key,
                "points": [[point.key, point.status, point.words] for point in self.points],
                "policy": evidence.classed and evidence.classed.policy.number,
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


def standings(plans: Sequence[Plan], policies: Sequence[Policy] | None = None) -> list[Standing]:
    sources = Sources(plans, policies)
    return [Standing(Evidence(plan, sources)) for plan in plans]
