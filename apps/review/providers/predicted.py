"""What the passing-rate model says of the fields that have no result."""

from collections.abc import Iterator
from functools import partial

from apps.predictions.triage import Outcome
from apps.review.evidence import Evidence
from apps.review.marks import Check
from apps.review.models import Status
from apps.review.points import Point


def triage(evidence: Evidence) -> Iterator[Point]:
    """These rules hold until a policy is signed. See ``needed`` for a policy's."""
    if evidence.classed:
        return
    if evidence.plan.verifies_id:
        return  # the plan that it verifies is the one to measure
    found = evidence.triage
    if found.outcome == Outcome.LOW_RISK:
        yield Point("low_risk", Status.SIGNATURE_DUE, found.reason, urgency=1, wants_reason=False)
        return
    unmeasured = evidence.unmeasured
    status = Status.NOT_ASSESSED if found.outcome == Outcome.NOT_ASSESSED else Status.MEASURE
    words = found.reason if found.outcome == Outcome.NOT_ASSESSED else found.why_measure
    if len(unmeasured) < len(evidence.slots):
        status, words = Status.MEASURE, f"{len(unmeasured)} of {len(evidence.slots)} fields have no result."
    rows = {row.slot: row for row in found.rows}
    for slot, name in unmeasured.items():
        row = rows.get(slot)
        point = partial(
            Point, field=name, urgency=row.margin if row else 100, is_triage=True, next_step="Measure"
        )
        # Its own key, so that a prediction which turns for the worse reopens the plan.
        if row and row.fails:
            yield point(f"predicted_fail:{slot}", Status.PREDICTED_FAIL, row.words)
        yield point(f"unmeasured:{slot}", status, words, check=Check.MEASUREMENT)


def unread_beams(evidence: Evidence) -> Iterator[Point]:
    if evidence.plan.incomplete:
        yield Point(
            "incomplete", Status.NOT_ASSESSED, f"Not read: {evidence.plan.incomplete}.", check=Check.PLAN
        )
