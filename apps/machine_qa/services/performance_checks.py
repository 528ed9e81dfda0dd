"""Varian's Machine Performance Check, from the Results.csv in each check's folder."""

from dataclasses import asdict
from datetime import datetime

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import digest
from apps.core.db import lock
from apps.files import services as files
from apps.machine_qa import judging, linacs, selectors
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Result
from apps.machine_qa.services import results
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from ml_engine.errors import InputError


def _result(machine: Machine, series: Series, columns: judging.Columns, **origin: object) -> Result:
    key = digest([machine.pk, asdict(columns["performance_check"])])
    return Result(machine=machine, **series._asdict(), key=key, source=Result.Source.MPC, **columns, **origin)


@transaction.atomic
def receive(data: bytes, folder_name: str, given: Machine | None, by: User | None) -> tuple[Result, bool]:
    """Store one check. Gives its worst result, and whether any is new."""
    from ml_engine.machine_tests.performance_check import read_performance_check

    check = read_performance_check(data, folder_name)
    if not (check.taken_at and check.energy):
        raise InputError(
            "only its folder's name gives its time and energy; send the whole folder, zipped, under that name"
        )
    machine = linacs.linac_of(given, check.serial_number)
    taken_at = results.checked_time(datetime.fromisoformat(check.taken_at), clinic().zone)
    lock(results.LOCK)
    found, new = [], []
    for series, columns in judging.of_performance_check(check):
        result = _result(machine, series, columns, taken_at=taken_at)
        if not (known := Result.objects.filter(key=result.key).first()):
            result.original = files.store(data)
            new.append(results.store(by, result))
        found.append(known or result)
    results.announce(new)
    return max(found, key=lambda one: one.is_failed), bool(new)


def parts_of(result: Result) -> list[Result]:
    """The latest version of each result that the same check gave."""
    same = Result.objects.filter(
        original=result.original_id, taken_at=result.taken_at, machine=result.machine
    )
    return [selectors.versions(one).latest("pk") for one in same.order_by("kind", "-pk").distinct("kind")]


@transaction.atomic
def move(user: User, result: Result, machine: Machine, reason: str, seen: str = "") -> Result:
    """File a whole check under the right linac. This also brings back what was withdrawn by mistake."""
    lock(results.LOCK)
    parts = parts_of(result)
    if not (moving := [one for one in parts if not (one.counts and one.machine == machine)]):
        raise InputError("Nothing was changed.")
    ending = [one for one in moving if one.counts]
    results.end(user, ending, Result.State.CORRECTED, reason, seen, result)
    moved = []
    for old in moving:
        assert old.performance_check
        ((series, columns),) = judging.of_performance_check(old.performance_check)
        new = _result(machine, series, columns, taken_at=old.taken_at, original_id=old.original_id)
        new.first_id, new.comment = old.first_pk, reason
        moved.append(results.store(user, new))
    results.announce([*ending, *moved])
    return selectors.versions(result).latest("pk")
