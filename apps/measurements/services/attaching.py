"""Files kept with a result. They are never opened, only stored and handed back."""

from collections.abc import Sequence
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.core.db import lock
from apps.files.services import store
from apps.measurements import selectors
from apps.measurements.models import Attachment, PointDose
from apps.measurements.selectors import AnyResult
from ml_engine.errors import InputError

MAX_ATTACHMENT_BYTES = 100 * 2**20
MAX_ATTACHMENTS = 20  # on one result
LIMITS = f"A result holds up to {MAX_ATTACHMENTS} files of up to {MAX_ATTACHMENT_BYTES >> 20} MB each."


def _record(user: User, verb: str, attachment: Attachment, **details: Any) -> None:
    record(
        user,
        f"attachment.{verb}",
        f"{verb.capitalize()} {attachment} of {attachment.result}",
        subject=attachment,
        patient=attachment.result.audited_patient,
        sha256=attachment.original_id,
        **details,
    )


@transaction.atomic
def attach(user: User, result: AnyResult, files: Sequence[UploadedFile]) -> list[Attachment]:
    """Keep all of these files with the result, or none. One that it already has is not added again."""
    versions = selectors.history(type(result).objects.get(pk=result.pk))
    lock(f"attachments of {versions[0]}")
    if versions[-1].withdrawn:
        raise InputError("That result has been withdrawn, so nothing can be attached to it.")
    held = {one.original_id: one for one in selectors.attachments(versions).filter(withdrawn_at=None)}
    if len(held) + len(files) > MAX_ATTACHMENTS or any(
        (file.size or 0) > MAX_ATTACHMENT_BYTES for file in files
    ):
        raise InputError(f"Nothing was attached. {LIMITS}")
    if not all(file.size for file in files):
        raise InputError("Nothing was attached, because a file is empty.")
    owner = {"point_dose" if isinstance(result, PointDose) else "measurement": versions[-1]}
    attached = []
    for file in files:
        original = store(file.read())
        if original.pk not in held:
            name = "".join(filter(str.isprintable, file.name or "")) or "attachment"
            held[original.pk] = Attachment.objects.create(
                original=original, name=name, attached_by=user, **owner
            )
            _record(user, "added", held[original.pk], name=name)
        attached.append(held[original.pk])
    return attached


@transaction.atomic
def withdraw(user: User, attachment: Attachment, reason: str) -> Attachment:
    """Mark a file as attached by mistake. It stays on record."""
    require_reason(reason)
    attachment = Attachment.objects.select_for_update().get(pk=attachment.pk)
    if attachment.withdrawn_at:
        raise InputError("That attachment has already been withdrawn.")
    attachment.withdrawn_by, attachment.withdrawn_at, attachment.reason = user, timezone.now(), reason
    attachment.save()
    _record(user, "withdrew", attachment, reason=reason)
    return attachment
