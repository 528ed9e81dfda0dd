"""Everything known about a plan, and what people have done about it."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any

from django.utils import timezone

from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field, Fraction
from apps.deliveries.parts import Slot
from apps.machines.selectors import clinic
from apps.measurements.models import Measurement, ResultVerdict
from apps.measurements.selectors import FAILING_VERDICTS
from apps.plans.models import Plan
from apps.policy.classifying import Classed, PlanFacts
from apps.policy.models import Policy
from apps.predictions.triage import Triage
from apps.review import plan_checks
from apps.review.attempts import as_results_name, first_entered, slot_of
from apps.review.course import Course
from apps.review.models import CLOSING, ORDERING, SIGNED, Kind, Step
from apps.review.needs import Checks
from apps.review.plan_checks import PlanCheck
from apps.review.relatives import Relative
from apps.review.sources import Sources
from ml_engine.identifiers import unpadded

# A plan that was made this long before go-live, and was never delivered since, is of an earlier course.
STARTS_WITHIN = timedelta(days=30)
A_COURSE = timedelta(days=90)  # the longest that one lasts


class Evidence:
    def __init__(self, plan: Plan, sources: Sources | None = None) -> None:
        self.plan, self.sources = plan, sources or Sources([plan])
        self.beams = self.sources.beams[plan.pk]
        self.results = self.sources.results[plan.pk]
        self.steps = self.sources.steps[plan.pk]

    @classmethod
    def among(cls, sources: Sources, plan_id: int) -> "Evidence":
        """One for all who ask, since many copies of a plan may each need it."""
        if plan_id not in sources.evidence:
            sources.evidence[plan_id] = cls(sources.by_id[plan_id], sources)
        return sources.evidence[plan_id]

    @cached_property
    def delivery_days(self) -> set[date]:
        began = self.plan.delivered_fractions.values_list("started_at", flat=True)
        zone = clinic().zone
        return {moment.astimezone(zone).date() for moment in began}

    @property
    def delivered(self) -> dict[str, Any]:
        return self.sources.delivered[self.plan.pk]

    @property
    def stray_failures(self) -> list[Measurement]:
        """Failed results of this patient that name no known plan."""
        return self.sources.stray_failures[unpadded(self.plan.patient_identifier)]

    @cached_property
    def relatives(self) -> list[tuple[Relative, "Evidence"]]:
        """The other plans whose bad news may be this one's."""
        theirs = self.sources.of_relatives
        return [(one, Evidence.among(theirs, one.source)) for one in self.sources.relatives[self.plan.pk]]

    @cached_property
    def fractions(self) -> list[Fraction]:
        return list(deliveries.fractions().filter(plan=self.plan))

    @property
    def triage(self) -> Triage:
        return self.sources.triages[self.plan.pk]

    @cached_property
    def slots(self) -> dict[Slot, str]:
        """The fields that a measurement must cover, with their names."""
        if self.plan.is_stand_in:
            return {shape.name: shape.name or "unnamed" for shape in self.sources.shapes[self.plan.pk]}
        return {beam.pk: beam.name or str(beam) for beam in self.beams}

    def not_covered_by(self, results: Iterable[Measurement]) -> dict[Slot, str]:
        covered = {slot_of(result) for result in results}
        if "" in covered:
            return {}
        return {slot: name for slot, name in self.slots.items() if as_results_name(slot) not in covered}

    @cached_property
    def unmeasured(self) -> dict[Slot, str]:
        """The fields without a result that could be judged."""
        return self.not_covered_by(one for one in self.results if one.verdict != ResultVerdict.NOT_JUDGED)

    @cached_property
    def course(self) -> Course:
        plan, sources = self.plan, self.sources
        records = [one for one in sources.records[plan.uid] if one.patient_id == plan.patient_id]
        on_this_plan = [one for one in self.results if one.named_plan_id is None or plan.is_stand_in]
        return Course(
            plan,
            self.beams,
            sources.zone,
            sources.logged[plan.pk],
            [one for one in sources.logged_by_uid[plan.uid] if one.plan_id != plan.pk] if records else [],
            records,
            next(reversed(sources.first_treatments[plan.pk]), None),
            [(one.measured_at, first_entered(one)) for one in on_this_plan if one.measured_at],
        )

    @cached_property
    def facts(self) -> PlanFacts:
        plan, delivered = self.plan, self.delivered
        techniques = {beam.technique for beam in self.beams} | ({""} if plan.incomplete else set())
        if plan.is_stand_in:
            techniques = techniques.union(*self.sources.techniques_by_name[plan.pk].values())
        return PlanFacts(
            plan.patient_identifier,
            frozenset(techniques),
            frozenset({plan.machine_id, *delivered["machines"]}),
            () if plan.incomplete else plan_checks.doses_per_fraction_gy(plan, self.beams),
        )

    def classed_by(self, policy: Policy) -> Classed:
        go_live_on = policy.rules.go_live_on
        is_earlier = bool(go_live_on and self._is_from_before(go_live_on) and not self._began_live(policy))
        return Classed(policy, self.facts, is_earlier=is_earlier)

    def _began_live(self, policy: Policy) -> bool:
        """Whether it began while an earlier policy relied on the platform, which a later date cannot undo."""
        if not (began_at := self.course.first_treated_at):
            return False
        signed = [
            one for one in self.sources.policies if one.number < policy.number and one.signed_at <= began_at
        ]
        return bool(signed) and (signed[-1].rules.go_live_on or date.min) <= self.course.day(began_at)

    def _could_begin_on(self, day: date) -> bool:
        """Only a log shows which beams were given. A record names a UID, and a person can mistype the year."""
        plan, course = self.plan, self.course
        if course.starts_with_a_log:
            return True
        if plan.planned_on and plan.planned_on > day:
            return False
        if course.stated and course.stated.day == day:
            return bool(plan.planned_on or plan.is_stand_in) or day >= course.day(plan.received_at) - A_COURSE
        return self.sources.first_of_uid.get(plan.uid, plan.pk) == plan.pk

    def _is_from_before(self, go_live_on: date) -> bool:
        course, planned_on = self.course, self.plan.planned_on
        if course.first_on:
            is_begun = bool(course.first_treated_at) and course.first_on < go_live_on
            return is_begun and self._could_begin_on(course.first_on)
        was_here = course.day(self.plan.received_at) <= go_live_on
        return bool(was_here and planned_on and planned_on < go_live_on - STARTS_WITHIN)

    @cached_property
    def classed(self) -> Classed | None:
        """None until a policy is signed."""
        return self.classed_by(policy) if (policy := self.sources.policy_for(self.plan.pk)) else None

    @cached_property
    def checks(self) -> Checks:
        return Checks(self)

    @cached_property
    def own_checks(self) -> list[PlanCheck]:
        return plan_checks.of_the_plan(self.plan, self.beams)

    @cached_property
    def plan_checks(self) -> list[PlanCheck]:
        """With those that compare it to other plans."""
        rules = self.classed.policy.rules if self.classed else None
        return self.own_checks + plan_checks.beside_the_clinic(self.plan, self.beams, rules)

    @property
    def has_been_decided(self) -> bool:
        return bool(self.last_step(*SIGNED))

    def delivered_since(self, moment: datetime) -> Field | None:
        return deliveries.fields().filter(plan=self.plan, delivered_at__gt=moment).first()

    def last_step(self, *kinds: str) -> Step | None:
        return next((step for step in reversed(self.steps) if step.kind in kinds), None)

    @property
    def replan(self) -> Step | None:
        """It stays in force until the plan is accepted, whatever is measured meanwhile."""
        step = self.last_step(*CLOSING)
        return step if step and step.kind == Kind.REPLAN else None

    @cached_property
    def open_order(self) -> Step | None:
        orders: dict[int, Step] = {}  # the latest on this plan, and on each stand-in that it replaced
        for step in self.steps:
            if step.kind in ORDERING:
                orders[step.plan_id] = step
            elif step.kind in (Kind.WITHDRAW, Kind.REPLAN):
                # One here ends this plan's own order; or, if it has none, those of its stand-ins.
                ends_all = step.plan_id == self.plan.pk and step.plan_id not in orders
                orders = {} if ends_all else {pk: one for pk, one in orders.items() if pk != step.plan_id}
        unanswered = (one for one in reversed(orders.values()) if self.still_to_measure(one) is not None)
        return next(unanswered, None)

    def still_to_measure(self, order: Step) -> list[str] | None:
        """The fields without a result since the order, or None once it is answered.

        A decision to remeasure asks only for what had failed, if anything had.
        """
        day_began = timezone.localtime(order.at, clinic().zone).replace(
            hour=0, minute=0, second=0, microsecond=0
        )
        earlier = [one for one in self.results if first_entered(one) <= order.at]
        since = [
            one
            for one in self.results
            if one not in earlier
            and (one.measured_at or order.at) >= day_began
            and not (one.leniencies or one.course_in_doubt)
        ]
        latest = {slot_of(one): one for one in earlier if one.verdict != ResultVerdict.NOT_JUDGED}
        failed = [one for one in latest.values() if one.verdict in FAILING_VERDICTS]
        lacking = self.not_covered_by(since)
        if order.kind == Kind.REMEASURE and failed:
            sound = self.not_covered_by(failed)
            lacking = {slot: name for slot, name in lacking.items() if slot not in sound}
        return None if since and not lacking else list(lacking.values())
