import hashlib

from django.db import transaction
from django.db.models import QuerySet

from apps.accounts.models import User
from apps.audit.models import Signature
from apps.audit.services import digest, record, sign
from apps.core.db import lock
from apps.files.services import store_all
from apps.machines.selectors import today
from apps.registry.kinds import ModelKind, kind_of
from apps.registry.models import ModelStatus, ModelVersion, Transition
from apps.registry.scopes import Scope
from apps.registry.selectors import fingerprint, versions
from apps.registry.signals import model_added, status_changed, warning_raised
from ml_engine.bundles import Bundle, shipped_folders
from ml_engine.errors import InputError

NEXT: dict[str, set[ModelStatus]] = {
    ModelStatus.TRAINED: {ModelStatus.SHADOW, ModelStatus.COMMISSIONED, ModelStatus.RETIRED},
    ModelStatus.SHADOW: {ModelStatus.COMMISSIONED, ModelStatus.RETIRED},
    ModelStatus.COMMISSIONED: {ModelStatus.COMMISSIONED, ModelStatus.SUSPENDED, ModelStatus.RETIRED},
    ModelStatus.SUSPENDED: {ModelStatus.COMMISSIONED, ModelStatus.RETIRED},
}


def next_statuses(version: ModelVersion) -> set[ModelStatus]:
    """The statuses that a model can move to. A retired one comes back unsigned, and with any doubt."""
    if version.status == ModelStatus.RETIRED:
        return {ModelStatus.SUSPENDED if version.doubt_id else ModelStatus.TRAINED}
    if not kind_of(version).runs_in_shadow:
        return NEXT[version.status] - {ModelStatus.SHADOW}
    return NEXT[version.status]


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
                card=card,
                simulated=card.simulated,
                shipped=shipped,
            )
            record(by, "model.added", f"Added model {version}", subject=version, sha256=sha256)
            model_added.send(ModelVersion, version=version)
    return version


def register_shipped() -> None:
    for folder in shipped_folders():
        register(Bundle.load(folder), shipped=True)


def lock_task(task: str) -> None:
    """Allow one change at a time to a task's models, so that none is commissioned while a doubt is raised."""
    lock(f"models:{task}")


def _lock_for(version: ModelVersion, status: ModelStatus) -> None:
    lock_task(version.task)
    version.refresh_from_db()
    if status not in next_statuses(version):
        raise InputError(
            f"A model that is {version.get_status_display().lower()} cannot be {status.label.lower()}."
        )


def _enter(
    version: ModelVersion, status: ModelStatus, user: User | None, reason: str, signature: Signature | None
) -> None:
    change = Transition.objects.create(
        version=version, status=status, reason=reason, scope=version.scope, user=user, signature=signature
    )
    version.status = status
    if signature:
        version.doubt, version.concerns = None, []
    elif status == ModelStatus.SUSPENDED and not version.doubt_id:
        version.doubt = change
    version.save(update_fields=["status", "scope", "doubt", "concerns"])
    status_changed.send(ModelVersion, version=version)


@transaction.atomic
def move(user: User | None, version: ModelVersion, status: ModelStatus, reason: str) -> None:
    """Put a model in shadow, suspend it, retire it or bring it back. None of these ends a doubt."""
    if status == ModelStatus.COMMISSIONED:
        raise InputError("Commissioning takes a physicist's signature.")
    _lock_for(version, status)
    if (version.status, status) == (ModelStatus.COMMISSIONED, ModelStatus.RETIRED):
        _recheck(version)  # or it could slip away from a doubt that a queued job is about to raise
    elif user and version.status == ModelStatus.COMMISSIONED:
        version.concerns = []  # warnings are about a model in use
    record(user, f"model.{status}", f"{status.label}: {version}", subject=version, reason=reason)
    _enter(version, status, user, reason, None)


def _check_scope(kind: ModelKind, scope: Scope) -> None:
    offered = kind.choices()
    for dimension, values in scope:
        if dimension not in offered:
            if values:
                raise InputError(f"A model of this kind is not signed for {dimension}.")
        elif not values or ((allowed := offered[dimension]) is not None and set(values) - set(allowed)):
            raise InputError(f"Choose {dimension} among those that the model can be signed for.")


@transaction.atomic
def commission(user: User, version: ModelVersion, scope: Scope, reason: str, *, seen: str) -> None:
    """Sign a model for a scope. ``seen`` is the ``evidence_of`` the version when its page was shown."""
    _lock_for(version, ModelStatus.COMMISSIONED)
    kind = kind_of(version)
    if obstacles := kind.obstacles():
        raise InputError(" ".join(obstacles))
    _check_scope(kind, scope)
    if objections := kind.objections(scope):
        raise InputError(" ".join(objections))
    signature = sign(
        user,
        "model.commissioned",
        "Commissioned for the stated scope",
        version,
        seen=seen,
        current=fingerprint(kind),
        reason=reason,
        scope=scope.model_dump(),
        evidence=kind.changing_evidence(),
    )
    version.scope = scope
    _enter(version, ModelStatus.COMMISSIONED, user, reason, signature)


def signed_models(task: str) -> QuerySet[ModelVersion]:
    return versions(task, ModelStatus.COMMISSIONED, ModelStatus.SUSPENDED)


@transaction.atomic
def recheck_models(task: str) -> None:
    """Hold each signed model against today's evidence. Call it when that changes.

    A doubt suspends the model. Evidence that is put right changes what is announced, and never the status.
    """
    lock_task(task)
    for version in signed_models(task):
        _recheck(version)


def _recheck(version: ModelVersion) -> None:
    kind, before, in_use = kind_of(version), version.concerns, version.status == ModelStatus.COMMISSIONED
    doubts = kind.doubts()
    warnings = kind.warnings() if in_use and not doubts else []
    version.concerns, version.watched_on = doubts + warnings, today()
    version.save(update_fields=["concerns", "watched_on"])
    if in_use and doubts:
        move(None, version, ModelStatus.SUSPENDED, " ".join(doubts))
    if news := " ".join(text for text in warnings if text not in before):
        record(None, "model.warned", f"Warned about {version}", subject=version, reason=news)
        warning_raised.send(ModelVersion, version=version, text=news)


def is_recheck_due(task: str) -> bool:
    """Whether a signed model has not been checked today. A booked service can raise a doubt on its day."""
    return signed_models(task).exclude(watched_on=today()).exists()
