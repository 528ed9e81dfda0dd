"""Gives stored fields another beam, on new evidence or a physicist's word."""

from collections.abc import Sequence
from itertools import groupby

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.models import User
from apps.core.db import lock
from apps.deliveries import analysis
from apps.deliveries.analysis import Rows
from apps.deliveries.linking import Matcher
from apps.deliveries.models import Candidate, Field, Link
from apps.deliveries.services import announce
from apps.deliveries.services.reanalysis import (
    Overtaken,
    Reanalysed,
    analyse_again,
    link_again,
    save,
    save_candidates,
    with_rows,
)
from apps.plans.models import Beam
from apps.plans.services import LINKING
from ml_engine.delivery.matching import Fit, Match

LOGS_AT_ONCE = 25


def relink(field_ids: Sequence[int]) -> None:
    """Match fields against the plans stored now, whatever came first."""
    logs = Field.objects.filter(pk__in=field_ids).order_by("log_id").values_list("log_id", flat=True)
    log_ids, matcher = list(logs.distinct()), Matcher()
    for start in range(0, len(log_ids), LOGS_AT_ONCE):
        some = Field.objects.filter(log__in=log_ids[start : start + LOGS_AT_ONCE], settled=False)
        try:
            _relink(some.filter(pk__in=field_ids), matcher)
        except Overtaken:
            with transaction.atomic():  # nobody can overtake it now
                lock(LINKING)
                _relink(some.filter(pk__in=field_ids), Matcher())


def _relink(fields: QuerySet[Field], matcher: Matcher) -> None:
    changed = []
    for log, own in groupby(with_rows(fields), lambda field: field.log):
        matches = [(one, matcher.match(one.detail.signature, one.delivered_at, one.beam_id)) for one in own]
        for field, found in matches:
            if found.status == "doubtful" and not field.beam_id:
                _note_doubt(field, found)
        if moving := [(field, found) for field, found in matches if _must_move(field, found)]:
            read = analysis.reread(log)
            changed.append(
                Reanalysed.of(log, read, [link_again(field, read, found) for field, found in moving])
            )
    if changed:
        save(changed)


def _must_move(field: Field, found: Match[int]) -> bool:
    """A re-export of a patient's plan does not take its deliveries away. Their faults reach the copy anyway."""
    rivals = [pk for (pk, _), fit in zip(found.candidates, found.fits, strict=True) if fit == Fit.EXACT]
    if found.status == "doubtful" and field.beam_id in rivals and len(rivals) > 1 and field.plan.patient_id:
        return Beam.objects.filter(pk__in=rivals).exclude(plan__patient=field.plan.patient_id).exists()
    return found.key != field.beam_id


@transaction.atomic
def _note_doubt(field: Field, found: Match[int]) -> None:
    known = list(field.candidates.values_list("beam_id", "evidence", "beam__plan"))
    if tuple(one[:2] for one in known) == found.candidates:
        return
    lock(LINKING)
    if Field.objects.filter(pk=field.pk, beam=None, settled=False).update(link=Link.DOUBTFUL):
        rows = Rows(field, field.detail)
        analysis.note_link(rows, found)
        field.detail.save(update_fields=["link_evidence"])
        save_candidates(rows)
        announce(
            [],
            {
                field.plan_id,
                *(one[2] for one in known),
                *field.candidates.values_list("beam__plan", flat=True),
            },
        )


@transaction.atomic
def settle(user: User, fields: Sequence[Field], beam: Beam | None, reason: str) -> None:
    """A physicist's word on which beam some fields delivered, or that it is none of the stored ones."""
    changed = []
    for field in fields:
        read, earlier = analysis.reread(field.log), field.beam
        rows = analyse_again(field, read, beam)
        field.settled, field.link = True, Link.LINKED if beam else Link.NONE
        rows.detail.link_evidence = f"Settled by {user}: {reason}"
        if earlier:  # so that a slip can be put right
            defaults = {"evidence": "It was linked to this beam before.", "fit": Fit.REMOTE}
            Candidate.objects.get_or_create(field=field, beam=earlier, defaults=defaults)
        changed.append(Reanalysed.of(field.log, read, [rows]))
    save(changed, user, reason)
