import hashlib
from dataclasses import asdict
from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.models import Signature
from apps.audit.services import digest, record, sign
from apps.core.db import lock
from apps.files.services import store_all
from apps.registry.models import ModelVersion, Status, Task, Transition
from apps.registry.selectors import evidence_of
from apps.registry.signals import status_changed
from ml_engine.bundles import Bundle, shipped_folders
from ml_engine.errors import InputError

NEXT: dict[str, set[Status]] = {
    Status.TRAINED: {Status.SHADOW, Status.COMMISSIONED, Status.RETIRED},
    Status.SHADOW: {Status.COMMISSIONED, Status.RETIRED},
    Status.COMMISSIONED: {Status.SUSPENDED, Status.RETIRED},
    Status.SUSPENDED: {Status.SHADOW, Status.COMMISSIONED, Status.RETIRED},
    Status.RETIRED: set(),
}


def register(bundle: Bundle, by: User | None = None, *, shipped: bool = False) -> ModelVersion:
    """Keep a trained model. Registering the same one again returns its row."""
    files, card = bundle.to_files(), bundle.card
    sha256 = digest({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})
    with transaction.atomic():
        lock(f"model:{sha256}")
        if not (version := ModelVersion.objects.filter(sha256=sha256).first()):
            version = ModelVersion.objects.create(
                task=card.task,
                name=card.name,
                sha256=sha256,
                files=store_all(files),
                card=asdict(card),
                simulated=card.simulated,
                shipped=shipped,
            )
            record(by, "model.added", f"Added model {version}", subject=version, sha256=sha256)
    return version


def register_shipped() -> None:
    for folder in shipped_folders():
        register(Bundle.load(folder), shipped=True)


def _locked(version: ModelVersion, status: Status) -> ModelVersion:
    version.refresh_from_db(from_queryset=ModelVersion.objects.select_for_update(no_key=True))
    if status not in NEXT[version.status]:
        raise InputError(
            f"A model that is {version.get_status_display().lower()} cannot be {status.label.lower()}."
        )
    return version


def _enter(
    version: ModelVersion, status: Status, user: User | None, reason: str, signature: Signature | None
) -> None:
    version.status = status
    version.save(update_fields=["status", "scope"])
    Transition.objects.create(
        version=version, status=status, reason=reason, scope=version.scope, user=user, signature=signature
    )
    status_changed.send(ModelVersion, version=version)


@transaction.atomic
def move(user: User | None, version: ModelVersion, status: Status, reason: str) -> None:
    """Put a model in shadow, suspend it or retire it. None of these lets it clear anything."""
    if status == Status.COMMISSIONED:
        raise InputError("Commissioning takes a physicist's signature.")
    _locked(version, status)
    record(user, f"model.{status}", f"{status.label}: {version}", subject=version, reason=reason)
    _enter(version, status, user, reason, None)


@transaction.atomic
def commission(user: User, version: ModelVersion, scope: dict[str, Any], reason: str, *, seen: str) -> None:
    """``seen`` is the ``evidence_of`` the version when its validation page was shown."""
    _locked(version, Status.COMMISSIONED)
    if version.simulated and version.task == Task.GPR:
        raise InputError("A model trained on simulated results may flag plans, but is never commissioned.")
    meaning, current = "Commissioned for the stated scope", evidence_of(version)
    signature = sign(
        user, "model.commissioned", meaning, version, seen=seen, current=current, reason=reason, scope=scope
    )
    version.scope = scope
    _enter(version, Status.COMMISSIONED, user, reason, signature)
