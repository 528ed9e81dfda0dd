"""A linac's schedule, baselines and limits."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import digest, require_reason, sign
from apps.core.db import lock
from apps.machine_qa import selectors
from apps.machine_qa.kinds import KINDS, Interval, Series
from apps.machine_qa.models import Item, Result, Schedule, Verdict
from apps.machine_qa.services import results
from apps.machine_qa.services.readings import Reading, is_judged_differently
from apps.machines.models import Machine
from apps.machines.selectors import today
from ml_engine.errors import InputError
from ml_engine.machine_tests.verdicts import LEAF_UNCERTAINTY_MM

USUAL_ENERGY = "6X"


def offered(machine: Machine) -> list[Item]:
    """A first schedule: the usual tests, at the energies of the linac's results, and the others that it has had."""
    done = selectors.series_of(machine)
    energies = {one.energy for one in done if one.about.part == "output"} or {USUAL_ENERGY}
    usual = [
        Series(key, energy)
        for key, kind in KINDS.items()
        if kind.interval
        for energy in (energies if kind.has_energy else [""])
    ]
    return [
        Item(*one, Interval.DAILY if one.about.is_performance_check else one.about.interval)
        for one in sorted({*usual, *done}, key=lambda one: one.place)
    ]


def to_edit(machine: Machine) -> list[Item]:
    """The schedule in force with the other tests that the linac has had, or else the offered one."""
    if not (schedule := machine.test_schedules.last()):
        return offered(machine)
    listed = {*selectors.series_of(machine), *(one.series for one in schedule.items)}
    return [schedule.item(one) for one in sorted(listed, key=lambda one: one.place)]


def check(item: Item) -> None:
    """Refuse a value that would have no effect."""
    kind = item.series.about
    if item.baseline is not None and not (kind.has_baseline or kind.is_fence):
        raise InputError(f"{kind.label} has no baseline.")
    if item.baseline is not None and item.baseline <= 0 and (kind.reading == "ratio" or kind.is_fence):
        raise InputError(f"The baseline of {item.series} is the reading that you expect, so it is above 0.")
    if item.limit is not None and kind.is_performance_check:
        raise InputError(f"{kind.label} is judged by the thresholds in Varian's own file.")
    if item.segment_limit is not None and not kind.segment_limit:
        raise InputError(f"{kind.label} has no segments.")
    if item.kind == "picket_fence" and item.limit is not None and item.limit <= 2 * LEAF_UNCERTAINTY_MM:
        raise InputError(f"A fence cannot tell sound leaves from a limit of {item.limit:g} mm.")


def fingerprint(machine: Machine) -> str:
    """It changes when a colleague signs a schedule."""
    return digest([machine.pk, machine.test_schedules.count()])


@transaction.atomic
def set_schedule(
    user: User,
    machine: Machine,
    items: Sequence[Item],
    reason: str,
    *,
    seen: str,
    applies_from: datetime | None = None,
) -> Schedule:
    """Sign a linac's whole schedule. Its baselines and limits are for tests done from ``applies_from``, or now."""
    require_reason(reason)
    lock(results.LOCK)
    earlier = selectors.schedules_of(machine)
    before = earlier[-1] if earlier else Schedule(items=[])
    kept: dict[Series, Item] = {}
    for item in sorted(items, key=lambda one: one.series.place):
        check(item)
        if item.series in kept:
            raise InputError(f"{item.series} is listed twice.")
        since = before.item(item.series).scheduled_on or today()
        kept[item.series] = replace(item, scheduled_on=since if item.interval else None)
    schedule = Schedule(
        machine=machine, items=list(kept.values()), applies_from=applies_from or timezone.now(), reason=reason
    )
    *_, (_, changes) = selectors.schedule_changes([*earlier, schedule])
    if not (changes or applies_from):
        raise InputError("Nothing was changed.")
    schedule.signature = sign(
        user,
        "machine_test.scheduled",
        "Set the schedule of machine tests",
        machine,
        seen=seen,
        current=fingerprint(machine),
        reason=reason,
        changes=changes,
        applies_from=schedule.applies_from,
    )
    schedule.save()
    _judge_again(user, [*earlier, schedule])
    return schedule


def _judge_again(user: User, schedules: Sequence[Schedule]) -> None:
    """The readings that had no verdict, and the passes of the time that it reaches back to. Never a failure."""
    newest, changed = schedules[-1], []
    reached = Q(verdict=Verdict.NOT_ASSESSED) | Q(verdict=Verdict.PASSED, taken_at__gte=newest.applies_from)
    readings = selectors.results().filter(reached, machine=newest.machine, reading__isnull=False)
    for old in readings.select_related("machine"):
        if is_judged_differently(old, new := Reading.of(old).in_place_of(old, schedules)):
            results.mark_ended(
                user, [old], Result.State.CORRECTED, "It was judged by a new baseline or limit."
            )
            changed += [old, results.store(user, new)]
    results.announce(changed)
