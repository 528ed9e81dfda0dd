"""Measured passing rates."""

from collections.abc import Iterator
from dataclasses import replace

from apps.machines.selectors import clinic
from apps.measurements.linking import NAME_WAITS
from apps.measurements.models import Measurement, ResultVerdict
from apps.measurements.selectors import FAILING_VERDICTS
from apps.review.attempts import measured_by, slot_of
from apps.review.evidence import Evidence
from apps.review.models import Status
from apps.review.points import FIRST, Point
from ml_engine.identifiers import unpadded


def _makes_good(later: Measurement, failed: Measurement) -> bool:
    """Whether an attempt passed on the same field, or on the whole plan when that is what failed."""
    return later.verdict == ResultVerdict.PASSED and slot_of(later) == slot_of(failed)


def is_surely_after(later: Measurement, failed: Measurement) -> bool:
    if not (later.measured_at and failed.measured_at):
        return False
    return later.measured_at >= measured_by(failed, clinic().zone)


def results(evidence: Evidence) -> Iterator[Point]:
    """The newest first."""
    attempts = evidence.results
    for index, result in reversed(list(enumerate(attempts))):
        key, page, name = f"result:{result.pk}:{result.beam_id}", result.get_absolute_url(), result.field_name
        words = f"Measured {result.rate_text} at {result.criteria_text} (tolerance {result.tolerance_percent:g}%)."
        # Portal dosimetry reports several criteria at once; the ones that the limits are for decide.
        beside_a_pass = result.verdict == ResultVerdict.LOW and any(
            _makes_good(other, result)
            and (other.measured_at, other.device) == (result.measured_at, result.device)
            for other in attempts
        )
        if result.verdict == ResultVerdict.PASSED:
            point = Point(key, Status.SIGNATURE_DUE, words, name, page, wants_reason=False)
        elif result.verdict not in FAILING_VERDICTS or beside_a_pass:
            words = f"{words} It cannot be judged against the limit."
            point = Point(key, Status.SIGNATURE_DUE, words, name, page, wants_reason=False)
        elif any(_makes_good(one, result) and is_surely_after(one, result) for one in attempts[index + 1 :]):
            point = Point(key, Status.SIGNATURE_DUE, f"{words} A later attempt passed.", name, page, FIRST)
        else:
            point = Point(
                key, Status.FAILED_MEASUREMENT, words, name, page, result.pass_rate, is_failure=True
            )
        yield replace(point, subject=result)


def _failure(key: str, words: str, result: Measurement) -> Point:
    """It goes after the plan's own standing failures."""
    page = result.get_absolute_url()
    return Point(
        key, Status.FAILED_MEASUREMENT, words, result.field_name, page, 100, is_failure=True, subject=result
    )


def strays(evidence: Evidence) -> Iterator[Point]:
    for result in evidence.stray_failures:
        words = f"A result of {result.rate_text} for this patient names no known plan. It may be this one's."
        yield _failure(f"stray:{result.pk}", words, result)


def _still_fails(result: Measurement, later: Measurement) -> bool:
    """Whether the correction is a failure in its own right, of the same thing at the same time."""
    names = ("patient_key", "plan_name", "plan_uid", "field_name", "measured_at")
    is_same = all(getattr(result, name) in (getattr(later, name), None) for name in names)
    return is_same and not later.withdrawn and later.verdict in FAILING_VERDICTS


def undone(evidence: Evidence) -> Iterator[Point]:
    """Taking a failure away needs the signatures that accepting it would."""
    plan, sources = evidence.plan, evidence.sources
    of_patient = sources.undone_strays[unpadded(plan.patient_identifier)]
    of_this_course = [one for one in of_patient if plan.received_at - one.recorded_at <= NAME_WAITS]
    for result in [*sources.undone_failures[plan.pk], *of_this_course]:
        if not _still_fails(result, later := result.superseded_by):
            how = "withdrawn" if later.withdrawn else "corrected"
            if later.pass_rate != result.pass_rate:
                how += f" to {later.rate_text}"
            words = f"A failed result of {result.rate_text} was {how}: {later.reason}"
            yield replace(_failure(f"undone:{result.pk}", words, later), subject=result)
