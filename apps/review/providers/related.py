"""Bad news follows the patient: it reaches every plan that it may be about."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from apps.deliveries.models import Field
from apps.measurements.models import Measurement
from apps.review.evidence import Evidence
from apps.review.models import Kind, Status
from apps.review.points import FIRST, Point
from apps.review.providers import delivered, dosed, measured, needed, point_doses
from apps.review.relatives import Relation, Relative


def bad_news(evidence: Evidence) -> Iterator[Point]:
    for relative, other in evidence.relatives:
        # A plan in doubt may be another patient's, so it is not named.
        name = "another plan" if relative.relation == Relation.DOUBT else str(other.plan)
        for point in _of(evidence, relative, other):
            yield replace(point, words=f"On {name}, {relative.relation.value}: {point.words}")


def _of(evidence: Evidence, relative: Relative, other: Evidence) -> Iterator[Point]:
    is_partly = relative.relation == Relation.SHARED_BEAM
    providers = (
        measured.results,
        measured.undone,
        needed.shortfalls,
        point_doses.readings,
        point_doses.undone,
    )
    for point in (point for provider in providers for point in provider(other)):
        result = cast(Measurement, point.subject)
        if point.is_failure and result.plan_id and (not is_partly or result.beam_id in relative.beams):
            # Its own key, since a decision that rested on "result:…" reopens when that is gone.
            yield replace(point, key=f"elsewhere:{point.key}")
    yield from dosed.of_relative(relative, other)
    if relative.relation in (Relation.COPY, Relation.SHARED_BEAM):
        yield from _unanswered_faults(other, relative.beams if is_partly else None)
    if is_partly:
        return
    if relative.relation == Relation.LOGS:
        yield from delivered.removals(other)
    page = other.plan.get_absolute_url()
    if replan := other.replan:
        reason = replan.text if relative.relation.shares_history else ""
        words = f"{replan.user} sent it for replanning. {reason}".strip()
        field = evidence.delivered_since(replan.at)
        key, status = f"replanned:{replan.pk}", Status.MEASURE
        if field:
            key, status = f"{key}:{field.pk}", Status.DELIVERY_FAULT
            words += " This was delivered since."
        yield Point(key, status, words, page=page, urgency=FIRST)
    # An order on a stand-in that turned out to be one plan is that plan's own.
    if (
        not other.plan.merged_into_id
        and (order := other.open_order)
        and evidence.still_to_measure(order) is not None
    ):
        yield Point(f"order:{order.pk}", Status.MEASURE, f"{order.user} ordered a measurement.", page=page)


def _unanswered_faults(other: Evidence, beam_ids: frozenset[int] | None) -> Iterator[Point]:
    """A fault is of one delivery, so two physicists need answer it on only one of the copies."""
    countersigned = {key for step in other.steps if step.kind == Kind.COUNTERSIGN for key in step.covers}
    for point in (*delivered.findings(other), *delivered.fractions(other)):
        is_open = point.is_failure and not point.keys <= countersigned
        if is_open and (beam_ids is None or cast(Field, point.subject).beam_id in beam_ids):
            yield replace(point, key=f"elsewhere:{point.key}")
