"""Enter, correct and withdraw chamber point doses."""

from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.core.db import lock
from apps.machines.limit_settings import PointDoseLimits
from apps.machines.limits import LimitBook
from apps.machines.selectors import clinic
from apps.measurements import selectors
from apps.measurements.judging import point_verdict
from apps.measurements.models import PointDose
from apps.measurements.services import checked_time
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING
from apps.plans.signals import evidence_changed
from ml_engine.errors import InputError

MIN_EXPECTED_GY, MAX_DOSE_GY = 0.001, 100.0
MAX_COORDINATE_MM = 5000.0
UNIT_SLIP = (70, 140)  # the ratio of two doses of which one is in cGy


@dataclass(frozen=True)
class Reading:
    """What a person states about one chamber reading."""

    measured_gy: float
    expected_gy: float
    measured_at: datetime
    device: str
    place: str = ""
    x_mm: float | None = None
    y_mm: float | None = None
    z_mm: float | None = None
    comment: str = ""

    def __post_init__(self) -> None:
        if not (0 <= self.measured_gy <= MAX_DOSE_GY and MIN_EXPECTED_GY <= self.expected_gy <= MAX_DOSE_GY):
            raise InputError(
                f"Give both doses in Gy: at most {MAX_DOSE_GY:g}, and the expected one at least {MIN_EXPECTED_GY}."
            )
        low, high = sorted((self.measured_gy, self.expected_gy))
        if UNIT_SLIP[0] * low <= high <= UNIT_SLIP[1] * low:
            raise InputError("One dose is about 100 times the other. Give both in Gy.")
        if not self.device.strip():
            raise InputError("Name the chamber.")
        stated = [value for value in (self.x_mm, self.y_mm, self.z_mm) if value is not None]
        if len(stated) not in (0, 3) or not all(abs(value) <= MAX_COORDINATE_MM for value in stated):
            raise InputError(
                f"Give all of the point's x, y and z, each within {MAX_COORDINATE_MM:g} mm, or none of them."
            )


def reading_of(row: PointDose) -> Reading:
    return Reading(**{field.name: getattr(row, field.name) for field in fields(Reading)})


def _build(plan: Plan, beam: Beam | None, reading: Reading, **origin: Any) -> PointDose:
    if beam and beam.plan_id != plan.pk:
        raise InputError("That beam is of another plan.")
    row = PointDose(plan=plan, beam=beam, **asdict(reading), **origin)
    row.measured_at = checked_time(reading.measured_at, clinic().zone)
    return row


def _hold_to_limits_in_force(row: PointDose) -> None:
    """A whole plan's reading is held to the strictest limits among its beams' techniques."""
    beams = row.plan.beams.values_list("technique", flat=True)
    techniques, book = {row.beam.technique} if row.beam else set(beams) or {""}, LimitBook()
    limits = [book.applied(PointDoseLimits(), row.plan.machine_id, one) for one in techniques]
    row.tolerance_percent = min(one.point_dose_tolerance_percent for one in limits)
    row.action_percent = min(one.point_dose_action_percent for one in limits)


def _save(verb: str, row: PointDose, **details: Any) -> PointDose:
    row.verdict = point_verdict(row)
    row.save()
    record(
        row.recorded_by,
        f"point_dose.{verb}",
        f"{verb.capitalize()} {row}: {row.summary}",
        subject=row,
        reason=row.reason,
        patient=row.audited_patient,
        plan=row.plan_id,
        **details,
    )
    evidence_changed.send(PointDose, plan_ids=sorted({row.plan_id, row.counts_for_id}))
    return row


def _stated(row: PointDose) -> dict[str, Any]:
    return asdict(reading_of(row)) | {"beam": row.beam_id}


@transaction.atomic
def add(
    user: User | None, plan: Plan, reading: Reading, beam: Beam | None = None, key: UUID | None = None
) -> PointDose:
    """Store one reading. Sending the same one again with the same ``key`` returns the first row."""
    lock(LINKING)  # so that the plan cannot come to stand for another before that one has heard of this
    plan = Plan.objects.get(pk=plan.pk)
    row = _build(plan, beam, reading, key=key, recorded_by=user)
    if key and (known := PointDose.objects.filter(key=key).first()):
        if (known.plan_id, _stated(known)) != (plan.pk, _stated(row)):
            raise InputError("Another chamber dose was stored with this key. This one is not stored.")
        return known
    _hold_to_limits_in_force(row)
    return _save("added", row)


def _successor(
    user: User | None, row: PointDose, reason: str, changes: dict[str, Any]
) -> tuple[PointDose, PointDose]:
    """The row as it is stored now, and an unsaved one to put in its place, with the same limits."""
    require_reason(reason)
    lock(LINKING)
    if not (old := selectors.point_doses().filter(pk=row.pk).first()):
        raise InputError("That chamber dose has already been corrected or withdrawn.")
    beam = changes.pop("beam", old.beam)
    reading = replace(reading_of(old), **changes)
    new = _build(old.plan, beam, reading, supersedes=old, recorded_by=user, reason=reason)
    new.tolerance_percent, new.action_percent = old.tolerance_percent, old.action_percent
    return old, new


@transaction.atomic
def correct(user: User | None, row: PointDose, reason: str, **changes: Any) -> PointDose:
    """Put right a reading that was recorded wrongly. ``changes`` are ``beam`` and fields of ``Reading``."""
    old, new = _successor(user, row, reason, changes)
    before, after = _stated(old), _stated(new)
    changed = {
        name: {"from": before[name], "to": after[name]} for name in after if before[name] != after[name]
    }
    if not changed:
        raise InputError("The correction changes nothing.")
    if "beam" in changed:
        _hold_to_limits_in_force(new)
    return _save("corrected", new, replaces=old.pk, changes=changed)


@transaction.atomic
def withdraw(user: User | None, row: PointDose, reason: str) -> PointDose:
    """Withdraw a reading that should never have been stored. It stays visible, and counts for nothing."""
    old, new = _successor(user, row, reason, {})
    new.withdrawn = True
    return _save("withdrew", new, replaces=old.pk)
