"""Analyses stored fields again, and saves them so that no plan loses or borrows evidence."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.deliveries import analysis, selectors, stand_ins
from apps.deliveries.analysis import Rows
from apps.deliveries.fractions import sort_into_fractions
from apps.deliveries.linking import beam_of
from apps.deliveries.models import Candidate, Field, FieldVerdict, Link, Log, Removal
from apps.deliveries.services import announce
from apps.deliveries.stand_ins import Gatherer, Identity
from apps.machines.selectors import clinic
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING, lock_plans
from ml_engine.delivery import model
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import Match
from ml_engine.errors import InputError

GRAVITY = {FieldVerdict.ACTION.value: 2, FieldVerdict.TOLERANCE.value: 1}


@dataclass(frozen=True)
class Reanalysed:
    """Some fields of one log, analysed again but not yet saved."""

    identity: Identity
    rows: list[Rows]

    @classmethod
    def of(cls, log: Log, read: model.MachineLog, rows: list[Rows]) -> "Reanalysed":
        return cls(Identity.of(read, log.delivered_at, clinic().zone), rows)


def with_rows(fields: QuerySet[Field]) -> QuerySet[Field]:
    return fields.select_related("detail", "log", "machine", "plan").order_by("log_id", "index")


def analyse_again(
    field: Field, read: model.MachineLog, beam: Beam | None, limits: Limits | None = None
) -> Rows:
    rows = Rows(field, field.detail)
    analysis.fill(rows, read.fields[field.index], beam, limits or field.detail.limits)
    return rows


def link_again(field: Field, read: model.MachineLog, found: Match[int], limits: Limits | None = None) -> Rows:
    rows = analyse_again(field, read, beam_of(found), limits)
    analysis.note_link(rows, found)
    return rows


def _is_unchanged(rows: Rows, before: Field) -> bool:
    """Whether predictions and signatures that rest on the earlier analysis still hold."""

    def facts(field: Field) -> tuple[object, ...]:
        summary, scored = field.detail.summary, bytes(field.detail.model_input or b"")
        messages = [finding.message for finding in summary.findings]
        return field.beam_id, field.machine_id, messages, summary.not_assessed, scored

    return facts(rows.field) == facts(before)


def _overdoses(plans: set[Plan]) -> dict[int, str]:
    """By field id, faults that only the sum of a plan's fields shows."""
    found: dict[int, str] = {}
    for plan in plans:
        fractions = list(selectors.fractions().filter(plan=plan))
        is_surplus = any(fraction.is_surplus for fraction in fractions)
        for parts in (parts for fraction in fractions for parts in fraction.beams.values()):
            if parts.is_too_much or is_surplus:
                found |= {
                    field.pk: "It was among deliveries that add up to too much." for field in parts.fields
                }
    return found


def _removal(before: Field, overdose: str, by: User | None, reason: str) -> Removal | None:
    """What the field's plan is rid of. A stand-in's fault goes on with the field, and is not lost."""
    now = Field.objects.only("plan_id", "beam_id", "verdict").get(pk=before.pk)
    has_left = now.plan_id != before.plan_id and not before.plan.is_stand_in
    gravity = GRAVITY.get(before.verdict, 0)
    is_lost = gravity > (0 if has_left else GRAVITY.get(now.verdict, 0))
    overdose = overdose if now.beam_id != before.beam_id else ""
    if not (is_lost or overdose):
        return None
    fault = " ".join(filter(None, [before.reason if is_lost else "", overdose]))
    is_action = bool(overdose) or before.verdict == FieldVerdict.ACTION
    return Removal(plan=before.plan, field=before, fault=fault, is_action=is_action, by=by, reason=reason)


def _record(rows: Rows, before: Field, by: User | None, reason: str) -> None:
    """On the trail of the patient that the field left, too."""
    field = rows.field
    if field.beam_id == before.beam_id:
        action, summary = "field.reanalysed", f"Analysed {field} again"
    elif field.beam:
        action, summary = "field.linked", f"Linked {field} to {field.beam} of {field.plan}"
    else:
        action, summary = "field.linked", f"Left {field} without a plan"
    earlier = [asdict(finding) for finding in before.detail.summary.findings]
    details = {"evidence": rows.detail.link_evidence, "earlier_findings": earlier}
    patients = {field.plan.patient_identifier, before.plan.patient_identifier} - {""}
    for patient in sorted(patients) or [""]:
        record(
            by,
            action,
            summary,
            subject=field,
            reason=reason,
            patient=patient,
            earlier_plan=before.plan_id,
            **details,
        )


@transaction.atomic
def save(changed: Sequence[Reanalysed], by: User | None = None, reason: str = "") -> None:
    """A ``reason`` says that a person's word or setting made the change, and not new evidence."""
    lock(LINKING)
    field_ids = [rows.field.pk for log in changed for rows in log.rows]
    stored = Field.objects.select_related("plan__patient", "detail").in_bulk(field_ids)
    overdoses = _overdoses({field.plan for field in stored.values() if field.beam_id})
    doubted = set(Candidate.objects.filter(field__in=field_ids).values_list("beam__plan", flat=True))
    gatherer, moved = Gatherer(), []
    for log in changed:
        if any(_was_overtaken(rows.field, stored[rows.field.pk], by) for rows in log.rows):
            raise Overtaken("This field has just changed. Look at it again.")
        gatherer.place(log.identity, log.rows)
        for rows in log.rows:
            field, before = rows.field, stored[rows.field.pk]
            field.revision += 0 if _is_unchanged(rows, before) else 1
            field.cut_short, field.fraction_id = before.cut_short, before.fraction_id
            field.save()
            rows.detail.save()
            save_candidates(rows)
            _record(rows, before, by, reason)
            moved.append((field, before.plan))
    regrouped = stand_ins.follow(moved, on_evidence=not reason)
    # New evidence can explain a finding away, but a field that only falls into doubt explains nothing.
    unexplained = [
        stored[field.pk]
        for field, before in moved
        if reason or (field.link == Link.DOUBTFUL and not before.is_stand_in)
    ]
    if unexplained:
        lock_plans(plan_ids := sorted(regrouped | doubted | {field.plan_id for field, _ in moved}))
        sort_into_fractions(plan_ids)  # for the verdicts that the fields end with
        why = reason or "Another plan now fits the log as well."
        removals = (_removal(before, overdoses.get(before.pk, ""), by, why) for before in unexplained)
        Removal.objects.bulk_create(filter(None, removals))
    announce([field for field, _ in moved], regrouped | doubted)


class Overtaken(InputError):
    """Someone else changed a field between its analysis and its saving."""


def _was_overtaken(field: Field, stored: Field, by: User | None) -> bool:
    return stored.revision != field.revision or (stored.settled and not field.settled and not by)


def save_candidates(rows: Rows) -> None:
    if rows.candidates is not None:
        Candidate.objects.filter(field=rows.field).delete()
        Candidate.objects.bulk_create(rows.candidates)
