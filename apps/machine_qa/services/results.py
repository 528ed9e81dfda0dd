"""What is done with a result of any kind: storing, signing, replacing and withdrawing it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from django.db import transaction
from django.db.models import Model
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.models import Signature
from apps.audit.services import record, require_reason, sign
from apps.core.db import lock, same_clock_time
from apps.jobs import clock
from apps.machine_qa import failures, selectors
from apps.machine_qa.models import Entry, Image, Result, Verdict
from apps.machine_qa.signals import results_changed
from ml_engine.errors import InputError

LOCK = "machine tests"
EARLIEST_YEAR = 1990
ENDED = "This result has already been replaced or withdrawn."


def checked_time(moment: datetime, zone: ZoneInfo) -> datetime:
    """In UTC. A pass from the future would answer failures that had not yet happened."""
    if moment.year < EARLIEST_YEAR:
        raise InputError(f"the year {moment.year} cannot be that of a test")
    if (moment := moment.replace(tzinfo=moment.tzinfo or zone)) > clock.horizon():
        raise InputError(
            f"its time, {moment:%Y-%m-%d %H:%M}, has not come yet in the clinic's time zone, {zone}"
        )
    return moment.astimezone(UTC)


def announce(results: Sequence[Result]) -> None:
    """They are new, or no longer count. Call it last, since it takes the incidents' lock."""
    if results:
        failures.tell_incidents(results)
        results_changed.send(Result, results=results)


def store(user: User | None, result: Result) -> Result:
    """Hold LOCK, and ``announce`` it afterwards."""
    result.recorded_by, result.recorded_at = user, timezone.now()
    result.save()
    summary = f"{result.machine}, {result.name}: {result.status.lower()}. {result.summary}"
    record(user, "machine_test.recorded", summary, subject=result, reason=result.comment)
    return result


def end(
    user: User | None, results: Sequence[Result], state: Result.State, reason: str, seen: str, subject: Model
) -> None:
    """Have these count no longer. Hold LOCK, and ``announce`` them afterwards.

    If any has failed, this is signed: ``seen`` is the failures' fingerprint, from a form that asked for the password.
    """
    require_reason(reason)
    signature = None
    if failed := [one for one in results if one.is_failed]:
        if not (user and seen):
            raise InputError("A failed test is changed or withdrawn only with a signature, on its page.")
        meaning, current = "Set a failed machine test aside", selectors.fingerprint(failed)
        signature = sign(
            user, "machine_test.set_aside", meaning, subject, seen=seen, current=current, reason=reason
        )
    mark_ended(user, results, state, reason, signature)


def mark_ended(
    user: User | None,
    results: Sequence[Result],
    state: Result.State,
    reason: str,
    signature: Signature | None = None,
) -> None:
    """The platform itself calls this only where no bad news is lost."""
    if not (ids := [one.pk for one in results]):
        return
    Result.objects.filter(pk__in=ids).update(state=state)
    for result in results:
        result.state = state
    Entry.objects.bulk_create(
        Entry(result=one, kind=state, text=reason, by=user, signature=signature) for one in results
    )
    summary = f"{state.label} {results[0]}" + (f" and {len(ids) - 1:,} more" if ids[1:] else "")
    record(user, f"machine_test.{state}", summary, subject=results[0], reason=reason, results=ids)


def locked(result: Result) -> Result:
    """As it is now, if it still counts."""
    lock(LOCK)
    if not (found := selectors.results().filter(pk=result.pk).first()):
        raise InputError(ENDED)
    return found


@transaction.atomic
def withdraw(user: User, result: Result, reason: str, seen: str = "") -> Result:
    """It stays visible, and counts for nothing. Its images are dismissed, unless another result has them."""
    result = locked(result)
    end(user, [result], Result.State.WITHDRAWN, reason, seen, result)
    unused = result.images.exclude(results__state=Result.State.CURRENT)
    unused.update(state=Image.State.DISMISSED, problem=f"Its result was withdrawn by {user}: {reason}")
    announce([result])
    return result


@transaction.atomic
def sign_results(user: User, results: Sequence[Result], text: str, *, seen: str) -> None:
    """Sign one result, or several passes of one linac at once. That changes no verdict, and ends no incident."""
    lock(LOCK)
    results = list(selectors.for_lists(Result.objects.filter(pk__in=[one.pk for one in results])))
    if not results or any(one.is_signed or not one.counts for one in results):
        raise InputError("Nothing was signed, because this has been signed, replaced or withdrawn meanwhile.")
    if any(one.verdict != Verdict.PASSED for one in results) and not text.strip():
        raise InputError("Say what was done about it.")
    signature = sign(
        user,
        "machine_test.signed",
        "Reviewed" if len(results) == 1 else f"Reviewed {len(results)} machine tests",
        results[0] if len(results) == 1 else results[0].machine,
        seen=seen,
        current=selectors.fingerprint(results),
        reason=text,
        results=[one.pk for one in results],
    )
    Result.objects.filter(pk__in=[one.pk for one in results]).update(is_signed=True)
    Entry.objects.bulk_create(
        Entry(result=one, kind=Entry.Kind.SIGNED, text=text, by=user, signature=signature) for one in results
    )


@transaction.atomic
def withdraw_signature(user: User, result: Result, reason: str) -> Result:
    require_reason(reason)
    if not (result := locked(result)).is_signed:
        raise InputError("This result is not signed.")
    Result.objects.filter(pk=result.pk).update(is_signed=False)
    Entry.objects.create(result=result, kind=Entry.Kind.UNSIGNED, text=reason, by=user)
    record(
        user, "machine_test.unsigned", f"Withdrew the signature of {result}", subject=result, reason=reason
    )
    return result


@transaction.atomic
def keep_clock_times(old: ZoneInfo, new: ZoneInfo) -> None:
    """Linacs and sheets give times without a zone, so those keep their time of day when the zone is corrected."""
    lock(LOCK)
    moved = same_clock_time("taken_at", old, new)
    Image.objects.update(taken_at=moved)
    Result.objects.exclude(source__in=[Result.Source.TYPED, Result.Source.API]).update(taken_at=moved)
    failures.tell_incidents(list(selectors.results().filter(verdict=Verdict.FAILED)))
