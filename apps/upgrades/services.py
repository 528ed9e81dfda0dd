from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.plans.models import Plan
from apps.plans.signals import evidence_changed
from apps.upgrades.checks import CHECKS, Found
from apps.upgrades.models import Rereading
from apps.upgrades.selectors import open_rereadings
from ml_engine.errors import InputError
from ml_engine.progress import Progress


def reread_everything(progress: Progress) -> None:
    """Note each stored file that now reads differently. One that is already noted in the same words is left."""
    for kind, check in CHECKS.items():
        total = check.stored().count()
        for done, row in enumerate(check.stored().order_by("pk").iterator(200)):
            progress(done / total, f"Reading {kind} {done + 1:,} of {total:,} again")
            if (found := check.compare(row)).differences:
                _note(kind, row.pk, row.get_absolute_url(), found)


@transaction.atomic
def _note(kind: str, subject_id: int, page: str, found: Found) -> None:
    known = Rereading.objects.filter(kind=kind, subject_id=subject_id)
    if known.filter(closed_at=None).exists() or known.filter(differences=found.differences).exists():
        return
    row = known.create(
        kind=kind, subject_id=subject_id, title=found.title, page=page, differences=found.differences
    )
    row.plans.set(found.plan_ids)
    record(None, "rereading.found", f"A stored {kind} is now read differently", subject=row)
    evidence_changed.send(Plan, plan_ids=sorted(found.plan_ids))


def differences_now(row: Rereading) -> list[str]:
    check = CHECKS[row.kind]
    return list(check.compare(check.stored().get(pk=row.subject_id)).differences)


@transaction.atomic
def close(user: User, row: Rereading, reason: str) -> None:
    if (
        not open_rereadings()
        .filter(pk=row.pk)
        .update(closed_by=user, closed_at=timezone.now(), reason=reason)
    ):
        raise InputError("A colleague has already closed this.")
    record(user, "rereading.closed", f"Closed {row}", subject=row, reason=reason, still=differences_now(row))
    evidence_changed.send(Plan, plan_ids=sorted(row.plans.values_list("pk", flat=True)))
