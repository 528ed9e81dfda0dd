import hashlib
import json
from typing import TYPE_CHECKING, Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import transaction
from django.db.models import Model

from apps.audit.models import Entry, Signature
from apps.core.access import Can, Request
from ml_engine.errors import InputError

if TYPE_CHECKING:
    from apps.accounts.models import User

SYSTEM = "(system)"  # no user name can hold brackets
EVIDENCE_CHANGED = "The evidence has changed since this page was shown. Read it again, then sign."


def subject_key(subject: Model) -> str:
    """How the trail names a row, such as "plans.plan:17"."""
    return f"{subject._meta.label_lower}:{subject.pk}"


def _entry(actor: "User | None", action: str, summary: str, subject: Model | None, **columns: Any) -> Entry:
    return Entry(
        actor=actor.username if actor else SYSTEM,
        action=action,
        summary=summary,
        subject=subject_key(subject) if subject else "",
        page=subject.get_absolute_url() if subject and hasattr(subject, "get_absolute_url") else "",
        **columns,
    )


def record(
    actor: "User | None",
    action: str,
    summary: str,
    *,
    subject: Model | None = None,
    reason: str = "",
    patient: str = "",
    **details: Any,
) -> Entry:
    """Add to the trail, in the caller's transaction. ``action`` reads like "plan.imported"."""
    entry = _entry(actor, action, summary, subject, reason=reason, patient=patient, details=details)
    entry.save()
    return entry


def require_reason(reason: str) -> None:
    if not reason.strip():
        raise InputError("Give a reason.")


def record_opened(request: Request, subject: Model, *patients: str) -> None:
    """Record that someone opened these patients' record. Every page or download that shows one calls this."""
    if patients:
        request.patient = patients[-1]  # for the entry that a download adds
    Entry.objects.bulk_create(
        _entry(request.user, "record.opened", f"Opened {subject}", subject, patient=one) for one in patients
    )


@transaction.atomic
def save_and_record(
    actor: "User | None", instance: Model, *, reason: str = "", hidden: tuple[str, ...] = ()
) -> None:
    """Save a row of settings, and put each value that changed, before and after, on the trail."""
    before = instance._meta.base_manager.select_for_update().filter(pk=instance.pk).first()
    instance.save()
    changes = {}
    for field in instance._meta.concrete_fields:
        old, new = (field.value_from_object(row) if row else None for row in (before, instance))
        if old != new and not field.primary_key:
            changes[field.name] = "changed" if field.name in hidden else {"from": old, "to": new}
    if changes:
        verb = "changed" if before else "added"
        summary = f"{verb.capitalize()} {instance._meta.verbose_name} {instance}"
        action = f"{instance._meta.model_name}.{verb}"
        record(actor, action, summary, subject=instance, reason=reason, changes=changes)


def digest(evidence: Any) -> str:
    """The fingerprint of what a page shows, from anything that JSON can hold."""
    return hashlib.sha256(json.dumps(evidence, sort_keys=True, cls=DjangoJSONEncoder).encode()).hexdigest()


@transaction.atomic
def sign(
    user: "User",
    action: str,
    meaning: str,
    subject: Model,
    *,
    seen: str,
    current: str,
    reason: str = "",
    patient: str = "",
    **details: Any,
) -> Signature:
    """Sign, if the evidence that was ``seen`` is still ``current``. Compute that with the subject locked.

    The password is asked by ``SignatureForm``, outside the transaction, so that a wrong one still counts.
    """
    if Can.PHYSICS not in user.abilities:
        raise InputError("Only a physicist can sign.")
    if seen != current:
        raise InputError(EVIDENCE_CHANGED)
    signed = {"name": str(user), "meaning": meaning, "evidence_sha256": current}
    entry = record(
        user,
        action,
        f"{meaning}: {subject}",
        subject=subject,
        reason=reason,
        patient=patient,
        **signed,
        **details,
    )
    return Signature.objects.create(
        entry=entry, user=user, subject=entry.subject, signed_at=entry.at, **signed
    )
