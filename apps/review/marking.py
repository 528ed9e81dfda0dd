"""Gives each of a plan's checks its mark. Only a check that really passed is green."""

from collections.abc import Sequence

from apps.dose_checks.selectors import awaiting_dose
from apps.dose_checks.status import CheckState
from apps.measurements.models import ResultVerdict
from apps.policy.rules import Measure
from apps.predictions.triage import Outcome
from apps.review.marks import Check, Mark, State
from apps.review.models import Status
from apps.review.needs import Checks
from apps.review.points import Point
from apps.review.providers.recorded import writes_no_log

Said = tuple[State, str]
NOT_NEEDED: Said = (State.NOT_NEEDED, "It is not needed.")


def _plan(checks: Checks) -> Said:
    if not (own := checks.evidence.own_checks):
        return (
            State.MISSING if checks.needs.dose_check else State.NOT_NEEDED
        ), "Its RT Plan has not arrived."
    worst = min(own, key=lambda one: list(State).index(one.state))
    if worst.state == State.PASSED:
        return State.PASSED, "Nothing is odd in the plan itself."
    return worst.state, worst.words


def _dose(checks: Checks) -> Said:
    states = {
        CheckState.VERIFIED: State.PASSED,
        CheckState.FAILED: State.FAILED,
        CheckState.TOLERANCE: State.WARNING,
        CheckState.RUNNING: State.WAITING,
    }
    otherwise = State.MISSING if checks.needs.dose_check else State.NOT_NEEDED
    return states.get(checks.dose.state, otherwise), checks.dose.words


def _prediction(checks: Checks) -> Said:
    triage = checks.evidence.triage
    if triage.outcome == Outcome.PREDICTED_FAIL and not triage.is_by_starter:
        return State.WARNING, triage.reason
    if checks.is_cleared:
        return State.PASSED, triage.reason
    if checks.is_predicted:
        return (State.PASSED if checks.needs.prediction else State.NOT_NEEDED), triage.reason
    return (
        State.MISSING if checks.needs.prediction else State.NOT_NEEDED
    ), "No commissioned model clears it."


def _measurement(checks: Checks) -> Said:
    evidence = checks.evidence
    if checks.unpassed:
        return State.MISSING, "Not every field has passed a measurement."
    passed = [one for one in evidence.results if one.verdict == ResultVerdict.PASSED]
    if checks.to_measure or (passed and not evidence.not_covered_by(passed)):
        return State.PASSED, "Its measurement passed."
    if checks.needs.measurement == Measure.UNLESS_CLEARED and checks.is_cleared:
        return State.NOT_NEEDED, "A commissioned model cleared it."
    return NOT_NEEDED


def _logs(checks: Checks) -> Said:
    course = checks.evidence.course
    if course.unlogged and not writes_no_log(checks.evidence):
        return State.WAITING, "A fraction has a treatment record, and no log yet."
    if course.has_logs:
        if checks.needs.logs and checks.evidence.sources.rows_of(awaiting_dose)[checks.evidence.plan.pk]:
            return State.WAITING, "The dose of its newest logs is still to be calculated."
        return State.PASSED, "Its logs show no fault."
    if writes_no_log(checks.evidence):
        return State.NOT_NEEDED, "Its machine writes no log of fields whose leaves are still."
    if checks.classed and checks.classed.is_exempt:
        return State.NOT_NEEDED, "It has no log, and needs none."
    return State.WAITING, "No fraction has a log yet."


def _of_point(point: Point) -> State:
    if point.is_failure or point.status == Status.PLAN_QUERY:
        return State.FAILED
    return State.MISSING if point.status in (Status.MEASURE, Status.NOT_ASSESSED) else State.WARNING


def marks_of(checks: Checks, points: Sequence[Point]) -> list[Mark]:
    """Bad news marks its check even once it is signed for."""
    found = []
    for check, own in zip(Check, (_plan, _dose, _prediction, _measurement, _logs), strict=True):
        state, words = own(checks)
        news = [(_of_point(one), one.words) for one in points if one.about == check and one.wants_reason]
        if (check, state) == (Check.DOSE, State.WAITING):
            news = [one for one in news if one[0] != State.MISSING]
        found.append(Mark(check, *min([*news, (state, words)], key=lambda one: list(State).index(one[0]))))
    return found
