from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import date, timedelta
from itertools import pairwise

from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.models import Signature
from apps.audit.services import record, sign
from apps.core.db import lock
from apps.incidents.services import note_drift
from apps.jobs import clock
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.trends import leaves, rollups
from apps.trends.models import DriftWarning, LeafDay, SignedMonth, Stale, Summary, mark_stale_sql
from apps.trends.month import Month
from ml_engine.errors import InputError
from ml_engine.trends.drift import drifts

CATCH_UP_JOB = "trends.catch_up"
LOCK = "trends"
FEEDING_JOBS = r"^(intake|deliveries|dose_checks|predictions\.score_fields)"
WAIT_AT_MOST = timedelta(minutes=10)
AT_ONCE = timedelta(days=92)
DAY = timedelta(days=1)


def catch_up_if_due() -> None:
    """Queue the summaries once the fields have stopped coming, so that they take no time from a run."""
    if not (oldest := Stale.objects.order_by("pk").first()):
        return
    # One that failed shows on Today until someone retries or cancels it, and more would only fail alike.
    in_the_way = Q(kind=CATCH_UP_JOB, state__in=[*Job.UNFINISHED, Job.State.FAILED])
    if clock.age(oldest.noted_at) < WAIT_AT_MOST:
        in_the_way |= Q(kind__regex=FEEDING_JOBS, state__in=Job.UNFINISHED)
    if not Job.objects.filter(in_the_way).exists():
        enqueue(CATCH_UP_JOB)


def _stretches(spans: Iterable[tuple[date, date]]) -> Iterator[tuple[date, date]]:
    """Joins those that overlap, or have no more than a long weekend between them."""
    (first, last), *others = sorted(spans)
    for start, end in others:
        if start > last + 4 * DAY:
            yield first, last
            first = start
        last = max(last, end)
    yield first, last


@transaction.atomic
def rebuild_next_quarter() -> bool:
    """Rebuild up to three months of one machine's stale days. Returns False if there were none."""
    lock(LOCK)
    if not (oldest := Stale.objects.order_by("machine_id", "first_at").first()):
        return False
    own, zone = Stale.objects.filter(machine_id=oldest.machine_id), clinic().zone
    # Read before the fields are, so that a mark which commits meanwhile outlives this pass.
    marks = list(own.filter(first_at__lt=oldest.first_at + AT_ONCE))
    spans = {(mark.first_at.astimezone(zone).date(), mark.last_at.astimezone(zone).date()) for mark in marks}
    for first, last in _stretches(spans):
        rollups.summarise(oldest.machine_id, first, last, zone)
        rollups.summarise_leaves(oldest.machine_id, first, last, zone)
    Stale.objects.filter(pk__in=[mark.pk for mark in marks]).delete()
    if not own.filter(first_at__gte=oldest.first_at + AT_ONCE).exists():
        review_leaves(Machine.objects.get(pk=oldest.machine_id))
    return True


@transaction.atomic
def rebuild_all() -> None:
    """Drop every summary and have it rebuilt."""
    lock(LOCK)
    Summary.objects.all().delete()
    LeafDay.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute(mark_stale_sql("deliveries_field"))


def _found(machine: Machine) -> Iterator[DriftWarning]:
    State = DriftWarning.State
    # The day of a service holds fields from before and after it. It starts no baseline, but it does close the
    # old history, where one day's fields cannot raise a warning alone and a warning of that morning must stay.
    for before, after in pairwise([date.min, *leaves.mlc_services(machine), date.max]):
        for drift in drifts(leaves.histories(machine, before + DAY, after)):
            warning = DriftWarning(
                machine=machine, state=State.OVER if drift.is_over else State.OPEN, **asdict(drift)
            )
            if after != date.max and drift.ended_on in (None, after):
                warning.state, warning.ended_on = State.SERVICED, after
            yield warning


@transaction.atomic
def keep_earlier_signed_months() -> None:
    """Release 0.1.0 stored only a month's fingerprint. Store its tables too, where they still match that.

    Call it before any worker starts, since the work that follows an upgrade changes verdicts.
    """
    earlier = SignedMonth.objects.filter(sections__isnull=True)
    if not earlier.exists():
        return
    lock(LOCK)
    with timezone.override(clinic().zone):
        for signed in earlier.select_related("signature", "machine"):
            month = Month(signed.machine, signed.month)
            if month.fingerprint(month.signed_tables_now) == signed.signature.evidence_sha256:
                signed.sections = month.signed_tables_now
                signed.save()
            else:
                signed.delete()


@transaction.atomic
def review_leaves(machine: Machine) -> None:
    """Replay the machine's leaf history. The audit trail keeps each warning's start and end as they were seen."""

    def standing(warnings: Iterable[DriftWarning]) -> dict[str, DriftWarning]:
        return {one.leaf: one for one in warnings if one.state == DriftWarning.State.OPEN}

    lock(LOCK)
    found = list(_found(machine))
    before, now = standing(machine.drift_warnings.all()), standing(found)
    machine.drift_warnings.all().delete()
    DriftWarning.objects.bulk_create(found)
    for leaf in sorted(now.keys() - before.keys()):
        summary = f"{now[leaf]} is drifting: {now[leaf].what}"
        record(None, "drift.raised", summary, subject=machine, since=now[leaf].first_day)
    for leaf in sorted(before.keys() - now.keys()):
        record(None, "drift.ended", f"The drift warning for {before[leaf]} has ended", subject=machine)
    for one in now.values() if machine.in_service else ():
        note_drift(machine, one.bank, one.pair, one.pairs, one.first_day, one.what, one.get_absolute_url())


@transaction.atomic
def sign_month(user: User, machine: Machine, day: date, reason: str, *, seen: str) -> Signature:
    lock(LOCK)
    month = Month(machine, day)
    if month.unfinished:
        raise InputError(month.unfinished)
    signature = sign(
        user, "month.reviewed", month.meaning, machine, seen=seen, current=month.evidence, reason=reason
    )
    SignedMonth.objects.create(
        signature=signature, machine=machine, month=month.selection.since, sections=month.current
    )
    return signature
