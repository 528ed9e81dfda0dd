"""Which pass answers a failed test, and what its incident is told of both."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone
from django.utils.text import get_text_list

from apps.incidents import selectors as incidents
from apps.incidents.models import Incident, Sighting
from apps.incidents.services import FailedTest, gather_tests
from apps.machine_qa import judging, selectors
from apps.machine_qa.kinds import GUARDING_KINDS
from apps.machine_qa.models import Result, Verdict
from apps.machines.selectors import clinic
from ml_engine.delivery.faults import leaf_numbers
from ml_engine.machine_tests.results import PicketFence
from ml_engine.machine_tests.verdicts import DEFAULT_LIMITS, judge

MOST_PAIRS_NAMED = 4


def _done_by(failure: Result) -> datetime:
    """The latest moment at which it may have been done."""
    if failure.has_time:
        return failure.taken_at
    return min(failure.taken_at + timedelta(days=1, seconds=-1), failure.recorded_at)


def _is_other_fence(later: Result, failure: Result) -> bool:
    """Whether a fence that failed at no known right angle is followed by one of another field."""
    if failure.setup or not all(isinstance(one.measured, PicketFence) for one in (later, failure)):
        return False
    return not later.images.get().as_sorted.header.is_same_field(failure.images.get().as_sorted.header)


def _answers(later: Result, failure: Result) -> bool:
    """Whether a pass looked at what failed, and found it within the limits that it failed."""
    if failure.performance_check and later.performance_check:
        values = {one.name: abs(one.value) for one in later.performance_check.readings}
        failed = (one for one in failure.performance_check.readings if not one.passed)
        return all(one.name in values and values[one.name] <= one.threshold for one in failed)
    first, *others = failure.figures
    assert first.limit
    if not later.measured:
        # A typed figure names no pair or angle, so it answers only another typed one.
        return not failure.measured and abs(later.figures[0].value) <= first.limit
    if failure.setup not in ("", later.setup):
        return False
    if later.taken_at - failure.taken_at < selectors.ROUND_OF_FENCES and _is_other_fence(later, failure):
        return False
    shown = {one.pair for one in later.measured.leaves} if isinstance(later.measured, PicketFence) else set()
    if not shown.issuperset(failure.failed_pairs):
        return False
    segment_limit = (others and others[0].limit) or DEFAULT_LIMITS.segment_percent
    return bool(
        judge(
            later.measured, judging.Standard(failure.baseline, first.limit, segment_limit).for_images
        ).passed
    )


def passes_after(failure: Result) -> Iterator[Result]:
    """The passes that answer a failure, earliest first: of the same linac, test and energy, and surely later."""
    passed = selectors.results().filter(verdict=Verdict.PASSED, taken_at__gt=_done_by(failure))
    # A clock that is a little ahead must not put a pass after a failure that had not yet happened.
    passed = passed.filter(recorded_at__gte=min(failure.taken_at, failure.recorded_at))
    own = selectors.of_series(passed, failure.machine_id, failure.series).order_by("taken_at", "pk")
    return (later for later in own.iterator(20) if _answers(later, failure))


def _error(failure: Result) -> str:
    label = failure.series.about.label
    said = f"{label if label.startswith('MPC') else label.lower()} failed"
    if label.startswith(failure.series.part_name):  # the incident's title begins with that
        said = "VMAT test failed"
    fence = failure.measured
    numbers = (
        sorted(leaf_numbers(fence.pairs)[one] for one in failure.failed_pairs)
        if isinstance(fence, PicketFence)
        else []
    )
    if len(numbers) > MOST_PAIRS_NAMED:
        return f"{said} at {len(numbers)} pairs"
    if numbers:
        return f"{said} at pair{'s' * (len(numbers) > 1)} {get_text_list(list(map(str, numbers)), 'and')}"
    beyond = (one for one in failure.figures if one.is_beyond)
    return f"{said} at {figure.text}" if (figure := next(beyond, None)) else said


def _answer(failure: Result, later: Result | None) -> str:
    if not later:
        needs = ["within the limits that this one failed"]
        needs += ["from an image that shows the failed pairs"] if failure.failed_pairs else []
        return f"A later test must pass ({failure.name}), {get_text_list(list(needs), 'and')}."
    said = f"Done on {later.when}. {later.summary}"
    if later.baseline != failure.baseline:
        now, then = ("not set" if one.baseline is None else f"{one.baseline:g}" for one in (later, failure))
        said += f" Its baseline is {now}, but the failed test's was {then}."
    if _is_other_fence(later, failure):
        said += " It is of another field than the one that failed, and may be at another gantry angle."
    if later.first_id:
        said += " It has been corrected or judged again."
    if any(one.is_retimed for one in later.images.all()):
        said += " Its time is a person's word, and not the image's."
    return said


def _as_told(failure: Result, answered_by: int | None) -> FailedTest:
    """The pass that answered it so far is kept while it does, so that nothing moves from under a signature."""
    kept = selectors.now_of([answered_by]).first()
    if not (kept and kept.verdict == Verdict.PASSED and kept in passes_after(failure)):
        kept = next(passes_after(failure), None)
    figure = failure.figures[0]
    return FailedTest(
        machine_id=failure.machine_id,
        part=failure.series.part,
        name=failure.series.part_name,
        seen_at=failure.taken_at,
        error=_error(failure),
        size=abs(figure.value) / (figure.limit or 1),
        page=failure.get_absolute_url(),
        passed_test=kept.first_pk if kept else None,
        answer=_answer(failure, kept),
    )


def tell_incidents(changed: Sequence[Result]) -> None:
    """Of these results, which are new or no longer count, and of the failures that they may answer."""
    if not (changed := [one for one in changed if one.series.part]):
        return
    ids, seen = {one.first_pk for one in changed}, incidents.sightings().filter(source=Sighting.Source.TEST)
    unanswered = Q(passed_test=None, incident__machine__in={one.machine_id for one in changed})
    touched = seen.filter(unanswered | Q(failed_test__in=ids) | Q(passed_test__in=ids))
    answered_by = dict(touched.values_list("failed_test", "passed_test"))
    wanted = {*filter(None, answered_by), *(one.first_pk for one in changed if one.is_failed)}
    if not wanted:
        return
    failures = selectors.now_of(wanted).filter(verdict=Verdict.FAILED, kind__in=GUARDING_KINDS)
    with timezone.override(clinic().zone):
        told = {one.first_pk: _as_told(one, answered_by.get(one.first_pk)) for one in failures.reverse()}
    gather_tests(told | dict.fromkeys(wanted - told.keys()))


def sighting_of(result: Result) -> Sighting | None:
    """What its incident knows of a failure."""
    return (
        incidents.sightings().filter(failed_test=result.first_pk).select_related("incident__machine").first()
    )


def waiting_for_signature(result: Result) -> list[Incident]:
    """The open incidents in which this pass answers a failure."""
    answered = incidents.sightings().filter(passed_test=result.first_pk).values("incident")
    return list(incidents.open_incidents().filter(pk__in=answered))
