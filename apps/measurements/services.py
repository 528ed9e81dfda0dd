"""Enter, correct and withdraw results. Sheets are in importing.py, and portal images in comparing.py."""

from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.machines.limits import LimitBook
from apps.machines.selectors import clinic
from apps.measurements import judging, linking, selectors
from apps.measurements.models import Measurement
from apps.plans.models import Beam, Patient, Plan
from apps.plans.services import LINKING
from apps.plans.signals import evidence_changed
from ml_engine.errors import InputError
from ml_engine.formats.results import Result

FACTS = [field.name for field in fields(Result)]


def result_of(row: Measurement) -> Result:
    return Result(**{name: getattr(row, name) for name in FACTS})


def build(result: Result, zone: Any, **origin: Any) -> Measurement:
    """An unsaved row, not yet linked or judged. ``zone`` is the clinic's."""
    row = Measurement(**vars(result), patient_key=Patient.key_for(result.patient_identifier), **origin)
    if row.measured_at and timezone.is_naive(row.measured_at):
        row.measured_at = row.measured_at.replace(tzinfo=zone)
    if row.measured_at and row.measured_at > timezone.now() + timedelta(days=1):
        raise InputError(f"the date {row.measured_at:%Y-%m-%d} is in the future")
    return row


def announce(rows: Sequence[Measurement]) -> None:
    """A result without a plan bears on every plan of its patient."""
    plan_ids = {row.plan_id for row in rows if row.plan_id}
    if keys := {row.patient_key for row in rows if not row.plan_id}:
        plan_ids.update(selectors.plans_of_patients(keys).values_list("pk", flat=True))
    if plan_ids:
        evidence_changed.send(Measurement, plan_ids=sorted(plan_ids))


def record_result(user: User | None, verb: str, row: Measurement, **details: Any) -> None:
    summary = f"{verb.capitalize()} {row}: {row.rate_text} at {row.criteria_text}"
    patient = row.patient_identifier or (row.plan.patient_identifier if row.plan else "")
    record(user, f"measurement.{verb}", summary, subject=row, patient=patient, plan=row.plan_id, **details)


def check_link(row: Measurement, plan: Plan, beam: Beam | None) -> None:
    if not linking.same_patient(row, plan):
        raise InputError("That plan is another patient's.")
    if beam and (beam.plan_id != plan.pk or row.is_whole_plan):
        raise InputError("That beam is of another plan, or the result is of a whole plan.")


@transaction.atomic
def add(
    user: User | None,
    result: Result,
    *,
    plan: Plan | None = None,
    beam: Beam | None = None,
    key: UUID | None = None,
    **origin: Any,
) -> Measurement:
    """Store one attempt. Without ``plan`` or ``beam`` it is linked by what it names, now or later.

    A second call with the same ``key`` returns the first call's row.
    """
    if plan := plan or (beam.plan if beam else None):
        plan = plan.merged_into or plan
        result = replace(
            result,
            patient_identifier=result.patient_identifier or plan.patient_identifier,
            plan_name=result.plan_name or plan.label,
            field_name=result.field_name or (beam.name or str(beam.number) if beam else ""),
        )
    origin.setdefault("source", Measurement.Source.ENTERED)
    row = build(result, clinic().zone, key=key, recorded_by=user, **origin)
    lock(LINKING)
    if key and (known := Measurement.objects.filter(key=key).first()):
        return known
    if plan:
        check_link(row, plan, beam)
        linking.attach(row, plan, beam, "entered for this plan", LimitBook())
    else:
        linking.find_plans([row])
    row.save()
    record_result(user, "added", row)
    announce([row])
    return row


def locked_current(measurement: Measurement) -> Measurement:
    lock(LINKING)
    if not (row := selectors.current().filter(pk=measurement.pk).first()):
        raise InputError("That result has already been corrected or withdrawn.")
    return row


def keep_link(old: Measurement, new: Measurement) -> bool:
    """If the new row names the same plan and field, give it the old one's link and limits."""
    names = ("patient_key", "plan_name", "plan_uid")
    if not old.plan or any(getattr(old, name) != getattr(new, name) for name in names):
        return False
    if (old.field_name, old.beam_number) != (new.field_name, new.beam_number):
        linking.attach(new, old.plan, None, old.link_evidence, LimitBook())
        return True
    for name in linking.LINK_COLUMNS:
        setattr(new, name, getattr(old, name))
    new.verdict = judging.verdict(new)
    return True


def _supersede(
    user: User | None, old: Measurement, result: Result, reason: str, withdrawn: bool
) -> Measurement:
    if not reason.strip():
        raise InputError("Give the reason.")
    origin = {"source": Measurement.Source.ENTERED, "recorded_by": user, "withdrawn": withdrawn}
    new = build(result, clinic().zone, supersedes=old, reason=reason, **origin)
    changes = {
        name: {"from": getattr(old, name), "to": getattr(new, name)}
        for name in FACTS
        if getattr(old, name) != getattr(new, name)
    }
    if not (changes or withdrawn):
        raise InputError("The correction changes nothing.")
    if not keep_link(old, new):
        linking.find_plans([new])
    new.save()
    record_result(
        user, "withdrew" if withdrawn else "corrected", new, reason=reason, replaces=old.pk, changes=changes
    )
    announce([old, new])
    return new


@transaction.atomic
def correct(user: User | None, measurement: Measurement, reason: str, **changes: Any) -> Measurement:
    """Put right a result that was recorded wrongly; ``changes`` are fields of ``Result``.

    Measuring again is not a correction but another attempt.
    """
    old = locked_current(measurement)
    if changes.get("field_name", old.field_name) != old.field_name:
        changes.setdefault("beam_number", None)
    return _supersede(user, old, replace(result_of(old), **changes), reason, withdrawn=False)


@transaction.atomic
def withdraw(user: User | None, measurement: Measurement, reason: str) -> Measurement:
    """For a result that should never have been stored. It stays visible, and counts for nothing."""
    old = locked_current(measurement)
    return _supersede(user, old, result_of(old), reason, withdrawn=True)
