"""Readings that are typed in, imported from a sheet or sent to the API."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import digest, record
from apps.core.db import lock
from apps.files import services as files
from apps.machine_qa import judging, selectors
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Result, Schedule, Sheet
from apps.machine_qa.services import results
from apps.machines.models import Machine
from ml_engine.errors import InputError

LARGEST_VALUE = 1e6
JUDGED = ("verdict", "figures", "baseline")


@dataclass(frozen=True)
class Reading:
    machine: Machine
    series: Series
    taken_at: datetime  # as ``results.checked_time`` gives it
    value: float
    device: str = ""
    comment: str = ""
    has_time: bool = True

    def __post_init__(self) -> None:
        if not self.series.about.reading:
            raise InputError(f"{self.series.about.label} comes from the linac's files, and takes no reading.")
        if not (math.isfinite(self.value) and abs(self.value) < LARGEST_VALUE):
            raise InputError("The reading must be a number under a million.")

    @classmethod
    def of(cls, result: Result) -> "Reading":
        assert result.reading is not None
        return cls(
            result.machine,
            result.series,
            result.taken_at,
            result.reading,
            result.device,
            result.comment,
            result.has_time,
        )

    @property
    def key(self) -> str:
        return digest([self.machine.pk, self.series, self.taken_at.timestamp(), float(self.value)])

    def judged(self, schedules: Sequence[Schedule], **origin: object) -> Result:
        """Its result, unsaved."""
        standard = judging.standard_for(schedules, self.series, self.taken_at)
        return Result(
            machine=self.machine,
            kind=self.series.kind,
            energy=self.series.energy,
            taken_at=self.taken_at,
            has_time=self.has_time,
            key=self.key,
            device=self.device,
            comment=self.comment,
            **judging.of_reading(self.series, self.value, standard),
            **origin,
        )

    def in_place_of(self, old: Result, schedules: Sequence[Schedule]) -> Result:
        return self.judged(schedules, source=old.source, sheet_id=old.sheet_id, first_id=old.first_pk)


@transaction.atomic
def add(user: User, reading: Reading, source: Result.Source = Result.Source.TYPED) -> tuple[Result, bool]:
    """Its result, and whether that is new. A program that sends a reading again undoes no correction of it."""
    lock(results.LOCK)
    known = selectors.results() if source == Result.Source.TYPED else Result.objects.all()
    if same := known.filter(key=reading.key).first():
        return selectors.versions(same).latest("pk"), False
    result = results.store(user, reading.judged(selectors.schedules_of(reading.machine), source=source))
    results.announce([result])
    return result, True


@transaction.atomic
def correct(user: User, old: Result, reading: Reading, reason: str, seen: str = "") -> Result:
    """Put a new result in the place of the old one, which stays visible. It is judged afresh."""
    if (old := results.locked(old)).reading is None:
        raise InputError("Only a reading can be corrected in this way.")
    new = reading.in_place_of(old, selectors.schedules_of(reading.machine))
    if reading == Reading.of(old) and not is_judged_differently(old, new):
        raise InputError("Nothing was changed.")
    results.end(user, [old], Result.State.CORRECTED, reason, seen, old)
    results.announce([old, results.store(user, new)])
    return new


def is_judged_differently(old: Result, new: Result) -> bool:
    return any(getattr(old, name) != getattr(new, name) for name in JUDGED)


@transaction.atomic
def import_sheet(user: User, name: str, data: bytes, readings: Sequence[Reading]) -> list[Result]:
    """Store the readings that are new. So a sheet that grows can be imported again, and undoes no correction."""
    lock(results.LOCK)
    earlier = Result.objects.filter(key__in=[one.key for one in readings])
    earlier = earlier.exclude(sheet__is_undone=True)
    known = set(earlier.values_list("key", flat=True))
    if not (new := {one.key: one for one in readings if one.key not in known}):
        return []
    sheet = Sheet.objects.create(name=name, original=files.store(data), by=user)
    schedules_of = cache(selectors.schedules_of)
    stored = Result.objects.bulk_create(
        one.judged(schedules_of(one.machine), source=Result.Source.SHEET, sheet=sheet, recorded_by=user)
        for one in new.values()
    )
    summary = f"Imported {len(stored):,} reading(s) of machine tests"
    record(user, "machine_test.imported", summary, subject=sheet, file=name, sha256=sheet.original_id)
    results.announce(stored)
    return stored


@transaction.atomic
def undo_sheet(user: User, sheet: Sheet, reason: str, seen: str = "") -> Sheet:
    """Withdraw all that it brought. It can then be imported again."""
    lock(results.LOCK)
    if not Sheet.objects.filter(pk=sheet.pk, is_undone=False).update(is_undone=True):
        raise InputError("This import has already been undone.")
    brought = list(selectors.results().filter(sheet=sheet))
    results.end(user, brought, Result.State.WITHDRAWN, reason, seen, sheet)
    results.announce(brought)
    return sheet
