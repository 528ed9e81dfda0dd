"""Everything known about a plan, and the points in it that a decision must answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

from apps.deliveries import selectors as deliveries
from apps.deliveries.fractions import Fraction, Slot
from apps.deliveries.models import Field, Link, Verdict
from apps.machines.selectors import clinic
from apps.measurements.models import Measurement
from apps.measurements.models import Verdict as Measured
from apps.plans.models import Plan
from apps.predictions.triage import Outcome, Triage
from apps.review.models import Status
from apps.review.sources import FAILED, Sources

NOT_STARTED = "beams_not_started"
PART_CODES = {"interrupted", "resumed", NOT_STARTED}


@dataclass(frozen=True)
class Point:
    """One thing to weigh. A key that the last decision did not cover reopens the plan."""

    key: str
    status: Status
    words: str
    field: str = ""
    page: str = ""
    urgency: float = 0
    is_failure: bool = False  # accepting it takes a second physicist
    wants_reason: bool = True  # false for good news

    @property
    def is_triage(self) -> bool:
        """It follows the models and limits in force today, as well as the plan."""
        return self.key.startswith(("predicted_fail:", "unmeasured:"))

    @property
    def keys(self) -> set[str]:
        """What a decision must have covered. Answering it while it was no failure does not answer the failure."""
        return {self.key, f"failure:{self.key}"} if self.is_failure else {self.key}


class Evidence:
    def __init__(self, plan: Plan, sources: Sources | None = None) -> None:
        self.plan, self.sources = plan, sources or Sources([plan])
        self.beams = self.sources.beams[plan.pk]
        self.delivered = self.sources.delivered[plan.pk]
        self.results = self.sources.results[plan.pk]
        self.stray_failures = (
            self.sources.stray_failures[plan.patient.key.lstrip("0")] if plan.patient else []
        )

    @cached_property
    def fractions(self) -> list[Fraction]:
        return deliveries.fractions_of(self.plan, self.beams) if self.delivered["count"] else []

    @property
    def triage(self) -> Triage:
        return self.sources.triages[self.plan.pk]

    @cached_property
    def slots(self) -> dict[Slot, str]:
        """The fields that a measurement must cover, with their names."""
        if self.plan.is_stand_in:
            return {row.name: row.name or "unnamed" for row in self.sources.field_names[self.plan.pk]}
        return {beam.pk: beam.name or str(beam) for beam in self.beams}

    @cached_property
    def points(self) -> list[Point]:
        """Worst first."""
        points = [*self._measured(), *self._delivered(), *self._in_fractions(), *self._predicted()]
        if self.plan.incomplete:
            points.append(Point("incomplete", Status.NOT_ASSESSED, f"Not read: {self.plan.incomplete}."))
        return sorted(points, key=lambda point: (point.status, point.urgency))

    def delivered_since(self, moment: datetime) -> Field | None:
        return deliveries.fields().filter(plan=self.plan, delivered_at__gt=moment).first()

    def _measured(self) -> Iterator[Point]:
        for index, result in enumerate(self.results):
            key, page = f"result:{result.pk}:{result.beam_id}", result.get_absolute_url()
            words = f"Measured {result.rate_text} at {result.criteria_text} (tolerance {result.tolerance_percent:g}%)."
            # Portal dosimetry reports several criteria at once; the ones that the limits are for decide.
            beside_a_pass = result.verdict == Measured.LOW and any(
                _makes_good(other, result)
                and (other.measured_at, other.device) == (result.measured_at, result.device)
                for other in self.results
            )
            if result.verdict not in FAILED or beside_a_pass:
                words = (
                    words
                    if result.verdict == Measured.PASSED
                    else f"{words} It cannot be judged against the limit."
                )
                yield Point(
                    key, Status.SIGNATURE_DUE, words, result.field_name, page, -result.pk, wants_reason=False
                )
            elif any(_makes_good(later, result) for later in self.results[index + 1 :]):
                yield Point(
                    key,
                    Status.SIGNATURE_DUE,
                    f"{words} A later attempt passed.",
                    result.field_name,
                    page,
                    -1e12,
                )
            else:
                yield Point(
                    key,
                    Status.FAILED_MEASUREMENT,
                    words,
                    result.field_name,
                    page,
                    result.pass_rate,
                    is_failure=True,
                )
        for result in self.stray_failures:
            words = (
                f"A result of {result.rate_text} for this patient names no known plan. It may be this one's."
            )
            yield Point(
                f"stray:{result.pk}",
                Status.FAILED_MEASUREMENT,
                words,
                result.field_name,
                result.get_absolute_url(),
                100,
                is_failure=True,
            )
        for result in self.sources.undone_failures[self.plan.pk]:
            later = result.superseded_by
            if not later.withdrawn and later.verdict in FAILED and later.plan_id == result.plan_id:
                continue  # the correction is a failure in its own right
            undone = "withdrawn" if later.withdrawn else f"corrected to {later.rate_text}"
            words = f"A failed result of {result.rate_text} was {undone}: {later.reason}"
            yield Point(
                f"undone:{result.pk}",
                Status.SIGNATURE_DUE,
                words,
                result.field_name,
                later.get_absolute_url(),
                -1e12,
            )

    @cached_property
    def _made_whole(self) -> set[int]:
        complete = (given for one in self.fractions for given in one.given.values() if given.is_complete)
        return {part.pk for given in complete for part in given.parts}

    @cached_property
    def _in_whole_fractions(self) -> set[int]:
        whole = (one for one in self.fractions if self.beams and one.is_complete)
        return {part.pk for one in whole for given in one.given.values() for part in given.parts}

    def _is_made_up(self, field: Field, code: str) -> bool:
        """An interruption is no fault once the rest was given."""
        if code == NOT_STARTED:
            return field.pk in self._in_whole_fractions
        return code in PART_CODES and field.pk in self._made_whole

    def _delivered(self) -> Iterator[Point]:
        for field in self.sources.unclean[self.plan.pk]:
            point = partial(Point, field=field.label, page=field.get_absolute_url())
            if findings := [one for one in field.findings if not self._is_made_up(field, one["code"])]:
                is_action = findings[0]["level"] == Verdict.ACTION
                # An interruption comes first, and must not hide what else went wrong.
                other = next((one for one in findings if one["code"] not in PART_CODES), findings[0])
                yield point(
                    f"field:{field.pk}:{field.revision}",
                    Status.DELIVERY_FAULT,
                    " ".join(dict.fromkeys([findings[0]["message"], other["message"]])),
                    urgency=-is_action,
                    is_failure=is_action,
                )
            if field.unchecked:
                words = f"Not assessed: {field.unchecked}."
                yield point(f"unchecked:{field.pk}:{field.revision}", Status.NOT_ASSESSED, words)
            if field.link == Link.DOUBTFUL:
                yield point(
                    f"doubt:{field.pk}", Status.NOT_ASSESSED, "Its link to a stored plan is in doubt."
                )

    def _in_fractions(self) -> Iterator[Point]:
        for fraction in self.fractions if self.beams else []:
            for beam in fraction.missing:
                words = f"No log of {beam} in the fraction of {_day(fraction.started_at)}."
                yield Point(
                    f"missing:{fraction.first.pk}:{beam.pk}",
                    Status.DELIVERY_FAULT,
                    words,
                    beam.name,
                    urgency=1,
                )
            for given in (one for one in fraction.given.values() if one.is_too_much):
                last = given.parts[-1]
                total = f"{given.mu:.1f} MU, where {given.due_mu:.1f} were due"
                words = f"Its parts of {_day(last.delivered_at)} add up to {total}."
                yield Point(
                    f"too_much:{last.pk}",
                    Status.DELIVERY_FAULT,
                    words,
                    last.label,
                    last.get_absolute_url(),
                    -3,
                    is_failure=True,
                )
            for field in fraction.repeated:
                words = f"It was delivered twice within hours on {_day(field.delivered_at)}."
                yield Point(
                    f"twice:{field.pk}",
                    Status.DELIVERY_FAULT,
                    words,
                    field.label,
                    field.get_absolute_url(),
                    1,
                )

    def _unmeasured(self) -> dict[Slot, str]:
        judged = [result for result in self.results if result.verdict != Measured.NOT_JUDGED]
        if any(result.is_whole_plan for result in judged):
            return {}
        covered = {result.beam_id or result.field_name.casefold() for result in judged}
        return {
            slot: name
            for slot, name in self.slots.items()
            if (slot.casefold() if isinstance(slot, str) else slot) not in covered
        }

    def _predicted(self) -> Iterator[Point]:
        found, unmeasured = self.triage, self._unmeasured()
        rows = {row.slot: row for row in found.rows}
        if found.outcome == Outcome.LOW_RISK:
            yield Point("low_risk", Status.SIGNATURE_DUE, found.reason, urgency=1, wants_reason=False)
            return
        for slot, name in unmeasured.items():
            row = rows.get(slot)
            margin = row.rate - row.limits.rate_tolerance_percent if row else 100
            if row and row.fails:
                yield Point(f"predicted_fail:{slot}", Status.PREDICTED_FAIL, row.words, name, urgency=margin)
            # Its own key, so that a prediction which turns for the worse reopens the plan.
            status = Status.NOT_ASSESSED if found.outcome == Outcome.NOT_ASSESSED else Status.MEASURE
            words = "Not measured." if found.outcome == Outcome.PREDICTED_FAIL else found.reason
            if len(unmeasured) < len(self.slots):
                status, words = (
                    Status.MEASURE,
                    f"{len(unmeasured)} of {len(self.slots)} fields have no result.",
                )
            yield Point(f"unmeasured:{slot}", status, words, name, urgency=margin)


def _makes_good(later: Measurement, failed: Measurement) -> bool:
    """Whether a later attempt passed on the same field, or on the whole plan when that is what failed."""
    if later.beam_id or failed.beam_id:
        return later.verdict == Measured.PASSED and later.beam_id == failed.beam_id
    return later.verdict == Measured.PASSED and later.field_name.casefold() == failed.field_name.casefold()


def _day(moment: datetime) -> str:
    return f"{moment.astimezone(clinic().zone):%Y-%m-%d}"
