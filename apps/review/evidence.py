"""Everything known about a plan, and what people have done about it."""

from collections.abc import Iterable
from datetime import date, datetime
from functools import cached_property

from django.utils import timezone

from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Field, Fraction
from apps.deliveries.parts import Slot
from apps.machines.selectors import clinic
from apps.measurements.models import Measurement, ResultVerdict
from apps.measurements.selectors import FAILING_VERDICTS, history
from apps.plans.models import Plan
from apps.predictions.triage import Triage
from apps.review.models import CLOSING, ORDERING, Kind, Step
from apps.review.relatives import Relative
from apps.review.sources import Sources
from ml_engine.identifiers import name_key, unpadded


def first_entered(result: Measurement) -> datetime:
    """A correction is no new attempt."""
    return (history(result)[0] if result.supersedes_id else result).recorded_at


def slot_of(result: Measurement) -> Slot:
    """Empty for the whole plan."""
    return result.beam_id or name_key(result.field_name)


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
    def delivered(self) -> dict[str, int]:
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
        return {
            slot: name
            for slot, name in self.slots.items()
            if (name_key(slot) if isinstance(slot, str) else slot) not in covered
        }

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
