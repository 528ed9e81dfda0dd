"""What the passing-rate model says of the fields that have no result."""

from collections.abc import Iterator
from functools import partial

from apps.measurements.models import ResultVerdict
from apps.predictions.triage import Outcome
from apps.review.evidence import Evidence
from apps.review.models import Status
from apps.review.points import Point


def triage(evidence: Evidence) -> Iterator[Point]:
    if evidence.plan.verifies_id:
        return  # the plan that it verifies is the one to measure
    found = evidence.triage
    if found.outcome == Outcome.LOW_RISK:
        yield Point("low_risk", Status.SIGNATURE_DUE, found.reason, urgency=1, wants_reason=False)
        return
    unmeasured = evidence.not_covered_by(
        one for one in evidence.results if one.verdict != ResultVerdict.NOT_JUDGED
    )
    status = Status.NOT_ASSESSED if found.outcome == Outcome.NOT_ASSESSED else Status.MEASURE
    words = "Not measured." if found.outcome == Outcome.PREDICTED_FAIL else found.reason
    if len(unmeasured) < len(evidence.slots):
        status, words = Status.MEASURE, f"{len(unmeasured)} of {len(evidence.slots)} fields have no result."
    rows = {row.slot: row for row in found.rows}
    for slot, name in unmeasured.items():
        row = rows.get(slot)
        margin = row.rate - row.limits.rate_tolerance_percent if row else 100
        point = partial(Point, field=name, urgency=margin, is_triage=True)
        # Its own key, so that a prediction which turns for the worse reopens the plan.
        if row and row.fails:
            yield point(f"predicted_fail:{slot}", Status.PREDICTED_FAIL, row.words)
        yield point(f"unmeasured:{slot}", status, words)


def unread_beams(evidence: Evidence) -> Iterator[Point]:
    if evidence.plan.incomplete:
        yield Point("incomplete", Status.NOT_ASSESSED, f"Not read: {evidence.plan.incomplete}.")
