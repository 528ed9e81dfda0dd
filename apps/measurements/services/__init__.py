"""Enter, correct and withdraw passing rates. The modules here hold sheets, portal images and the rest."""

from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Prefetch, prefetch_related_objects
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.core.db import lock
from apps.imaging.models import Patient
from apps.machines.limits import LimitBook
from apps.machines.selectors import clinic
from apps.measurements import judging, linking, selectors
from apps.measurements.models import Measurement
from apps.measurements.stored_rows import latest_rates
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING
from apps.plans.signals import evidence_changed
from ml_engine.errors import InputError
from ml_engine.formats.results import Result
from ml_engine.formats.results.result import check_year
from ml_engine.identifiers import name_key

RESULT_FIELDS = [field.name for field in fields(Result)]
# Of a portal comparison's results, what no person can know better.
COMPUTED = (
    "pass_rate",
    "dose_percent",
    "distance_mm",
    "cutoff_percent",
    "normalisation",
    "relative",
    "with_uncertainty",
)


def result_of(row: Measurement) -> Result:
    return Result(**{name: getattr(row, name) for name in RESULT_FIELDS})


def checked_time(moment: datetime, zone: tzinfo) -> datetime:
    """The moment in UTC, or InputError if it is implausible. One without a zone is taken to be in ``zone``."""
    check_year(moment)
    moment = moment.replace(tzinfo=moment.tzinfo or zone)
    if moment > timezone.now() + timedelta(days=1):
        raise InputError(f"the date {moment:%Y-%m-%d} is in the future")
    return moment.astimezone(UTC)  # PostgreSQL knows fewer offsets than Python


def build(result: Result, zone: tzinfo, **origin: Any) -> Measurement:
    """An unsaved row, not yet linked or judged. ``zone`` is the clinic's."""
    row = Measurement(**vars(result), patient_key=Patient.key_for(result.patient_identifier), **origin)
    row.measured_at = result.measured_at and checked_time(result.measured_at, zone)
    return row


def announce(rows: Sequence[Measurement]) -> None:
    """Send ``evidence_changed`` for these results' plans. One without a plan bears on all of its patient's."""
    plan_ids = {row.plan_id for row in rows if row.plan_id}
    if keys := {row.patient_key for row in rows if not row.plan_id}:
        plan_ids.update(selectors.plans_of_patients(keys).values_list("pk", flat=True))
    if plan_ids:
        evidence_changed.send(Measurement, plan_ids=sorted(plan_ids))


def record_result(user: User | None, verb: str, row: Measurement, **details: Any) -> None:
    """Put a change to a result on the audit trail."""
    summary = f"{verb.capitalize()} {row}: {row.rate_text} at {row.criteria_text}"
    patient = row.audited_patient
    record(user, f"measurement.{verb}", summary, subject=row, patient=patient, plan=row.plan_id, **details)


def check_link(row: Measurement, plan: Plan, beam: Beam | None) -> None:
    """Raise InputError unless the result can belong to this plan and beam."""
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
    if key and (known := Measurement.objects.filter(key=key, sheet=None).first()):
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
    """Take the linking lock and read the result again. Raises InputError if it has been superseded."""
    lock(LINKING)
    if not (row := selectors.current().filter(pk=measurement.pk).first()):
        raise InputError("That result has already been corrected or withdrawn.")
    return row


def carry_links(pairs: Sequence[tuple[Measurement, Measurement]]) -> None:
    """Link each new row of an (old, new) pair. One that stays with its plan and beam keeps the old limits."""
    beams = Beam.objects.only("plan_id", "number", "name", "technique")
    prefetch_related_objects([old for old, _ in pairs], "plan", Prefetch("beam", beams))
    book, afresh, other_field = LimitBook(), [], []
    for old, new in pairs:
        is_same_plan = all(
            name_key(getattr(old, name)) == name_key(getattr(new, name))
            for name in ("patient_identifier", "plan_name", "plan_uid")
        )
        # Another date can put a result in another course, unless a person named its plan.
        is_same_course = old.measured_at == new.measured_at or old.link_evidence not in linking.FOUND
        if not (old.plan and is_same_plan and is_same_course):
            afresh.append(new)
        elif (name_key(old.field_name), old.beam_number) != (name_key(new.field_name), new.beam_number):
            other_field.append((new, old.named_plan or old.plan, old.link_evidence))
        else:
            new.plan, new.beam = old.plan, old.beam
    if afresh:
        linking.find_plans(afresh)
    linking.load_beams([plan for _, plan, _ in other_field])
    for new, plan, evidence in other_field:
        linking.attach(new, plan, None, evidence, book)
    for old, new in pairs:
        if old.plan_id and (old.plan_id, old.beam_id) == (new.plan_id, new.beam_id):
            for name in linking.LINK_COLUMNS:
                column = Measurement._meta.get_field(name).attname  # type: ignore[union-attr]
                setattr(new, column, getattr(old, column))
            new.verdict = judging.verdict(new)


def _changes(old: Measurement, new: Measurement) -> dict[str, Any]:
    return {
        name: {"from": getattr(old, name), "to": getattr(new, name)}
        for name in RESULT_FIELDS
        if getattr(old, name) != getattr(new, name)
    }


def save_all(user: User | None, rows: Sequence[Measurement]) -> None:
    """Store linked rows, put each one that supersedes another on the trail, and tell the plans of both."""
    Measurement.objects.bulk_create(rows, batch_size=1000)
    superseded = []
    for row in rows:
        if old := row.supersedes:
            verb = "withdrew" if row.withdrawn else "restored" if old.withdrawn else "corrected"
            record_result(user, verb, row, reason=row.reason, replaces=old.pk, changes=_changes(old, row))
            superseded.append(old)
    announce([*rows, *superseded])


def successors(
    user: User | None,
    rows: Sequence[Measurement],
    reason: str,
    changes: dict[str, Any],
    withdrawn: bool = False,
) -> list[Measurement]:
    """Unsaved and unlinked rows that a person puts in these rows' place. A comparison's rates stay its own."""
    require_reason(reason)
    zone, comparison = clinic().zone, selectors.history(rows[0])[0].comparison
    origin = {
        "source": Measurement.Source.PORTAL if comparison else Measurement.Source.ENTERED,
        "comparison": comparison,
        "recorded_by": user,
        "reason": reason,
        "withdrawn": withdrawn,
    }
    return [build(replace(result_of(old), **changes), zone, supersedes=old, **origin) for old in rows]


def _supersede(
    user: User | None, old: Measurement, reason: str, changes: dict[str, Any], withdrawn: bool
) -> Measurement:
    """The four rates of a portal comparison are one measurement, so they go together."""
    rows = [old]
    if comparison := selectors.history(old)[0].comparison:
        if changes.get("field_name") == "":
            raise InputError("A portal image is of one field, and never of the whole plan.")
        if changes.keys() & COMPUTED:
            raise InputError(
                "A portal comparison's rates and criteria are computed. Withdraw it if they are wrong."
            )
        rows = [row for row in latest_rates(comparison) if not row.withdrawn]
    new = successors(user, rows, reason, changes, withdrawn)
    own = new[rows.index(old)]
    if not (withdrawn or _changes(old, own)):
        raise InputError("The correction changes nothing.")
    carry_links(list(zip(rows, new, strict=True)))
    save_all(user, new)
    return own


@transaction.atomic
def correct(user: User | None, measurement: Measurement, reason: str, **changes: Any) -> Measurement:
    """Put right a result that was recorded wrongly; ``changes`` are fields of ``Result``.

    Measuring again is not a correction but another attempt.
    """
    old = locked_current(measurement)
    changes = {name: value for name, value in changes.items() if value != getattr(old, name)}
    if "field_name" in changes:
        changes.setdefault("beam_number", None)
    return _supersede(user, old, reason, changes, withdrawn=False)


@transaction.atomic
def withdraw(user: User | None, measurement: Measurement, reason: str) -> Measurement:
    """Withdraw a result that should never have been stored. It stays visible, and counts for nothing."""
    return _supersede(user, locked_current(measurement), reason, {}, withdrawn=True)
