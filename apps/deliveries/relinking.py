"""Gives stored fields another beam, on new evidence or a physicist's word, and analyses them again."""

from collections.abc import Sequence
from itertools import groupby

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.deliveries import analysis
from apps.deliveries.analysis import Rows
from apps.deliveries.linking import Identity, Matcher, beam_of, identity_of
from apps.deliveries.models import Field, Link
from apps.deliveries.services import announce, note_machines
from apps.machines.selectors import clinic
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING, stand_in
from apps.plans.signals import evidence_changed
from ml_engine.delivery import model
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import Match
from ml_engine.errors import InputError


def _reanalyse(field: Field, found: Match[int], read: model.Log) -> Rows:
    rows = Rows(field, field.detail)
    analysis.note_link(rows, found)
    analysis.fill(rows, read.fields[field.index], beam_of(found), Limits(**field.detail.limits))
    return rows


def _turned_out_to_be(old: Plan, new: Plan) -> bool:
    """Whether a stand-in was this plan and no other, so that what was measured of it counts here."""
    if not old.is_stand_in or new.is_stand_in or not new.patient or old.patient_id != new.patient_id:
        return False
    rivals = new.patient.plans.exclude(pk=new.pk).exclude(original=None)
    if old.uid and old.uid == new.uid:
        rivals = rivals.filter(uid=new.uid)
    return not old.fields.filter(cut_short=False).exists() and not rivals.exists()


@transaction.atomic
def _store_again(
    changed: Sequence[Rows], identities: dict[int, Identity], by: User | None = None, reason: str = ""
) -> None:
    lock(LINKING)
    stored = Field.objects.select_related("plan", "detail").in_bulk([rows.field.pk for rows in changed])
    moves = set()
    for rows in changed:
        field, before = rows.field, stored[rows.field.pk]
        if before.revision != field.revision:
            if by:
                raise InputError("This field's link has just changed. Look at it again.")
            continue
        field.revision, field.cut_short = field.revision + 1, before.cut_short
        field.plan = field.beam.plan if field.beam else stand_in(field.machine, *identities[field.log_id])
        field.save()
        rows.detail.save()
        moves.add((before.plan, field.plan))
        record(
            by,
            "field.linked",
            f"Linked {field} to {field.beam} of {field.plan}"
            if field.beam
            else f"Left {field} without a plan",
            subject=field,
            reason=reason,
            patient=field.plan.patient_identifier,
            evidence=rows.detail.link_evidence,
            earlier_findings=before.detail.summary["findings"],
        )
    for old, new in moves:
        if _turned_out_to_be(old, new):
            Plan.objects.filter(pk=old.pk).update(merged_into=new)
    note_machines(rows.field for rows in changed)
    announce([rows.field.pk for rows in changed], (plan.pk for move in moves for plan in move))


def relink(field_ids: Sequence[int], *, may_unlink: bool = False, logs_at_once: int = 25) -> None:
    """Match fields again, and analyse again those that have found their beam or, if they may, lost it."""
    matcher, zone = Matcher(), clinic().zone
    unsettled = Field.objects.filter(pk__in=field_ids, settled=False).select_related(
        "detail", "log", "machine"
    )
    changed: list[Rows] = []
    identities: dict[int, Identity] = {}
    for log, fields in groupby(unsettled.order_by("log_id").iterator(500), lambda field: field.log):
        read = None
        for field in fields:
            found = matcher.match(field.detail.signature)
            if found.key != field.beam_id and (may_unlink or found.key is not None):
                read = read or analysis.reread(log)
                identities[log.pk] = identity_of(read, log.delivered_at, zone)
                changed.append(_reanalyse(field, found, read))
            elif found.status == "doubtful" and not field.beam_id:
                _note_doubt(field, found)
        if len(identities) >= logs_at_once:
            _store_again(changed, identities)
            changed, identities = [], {}
    if changed:
        _store_again(changed, identities)


@transaction.atomic
def _note_doubt(field: Field, found: Match[int]) -> None:
    if field.detail.candidates == [list(one) for one in found.candidates]:
        return
    lock(LINKING)
    if Field.objects.filter(pk=field.pk, beam=None, settled=False).update(link=Link.DOUBTFUL):
        analysis.note_link(Rows(field, field.detail), found)
        field.detail.save(update_fields=["link_evidence", "candidates"])
        evidence_changed.send(Plan, plan_ids=[field.plan_id])


def settle(user: User, field: Field, beam: Beam | None, reason: str) -> None:
    """A physicist's word on which beam a field delivered, or that it is none of the stored ones."""
    evidence = f"Settled by {user}: {reason}"
    candidates = field.detail.candidates
    found: Match[int] = (
        Match("certain", evidence, ((beam.pk, evidence),)) if beam else Match("none", evidence)
    )
    read = analysis.reread(field.log)
    field.settled = True
    rows = _reanalyse(field, found, read)
    rows.detail.candidates = candidates  # so that a slip can be put right
    _store_again(
        [rows],
        {field.log_id: identity_of(read, field.delivered_at, timezone.get_current_timezone())},
        user,
        reason,
    )
