from functools import lru_cache

from django.db.models import QuerySet

from apps.audit.services import digest
from apps.files.services import read_all
from apps.registry.models import ModelVersion, Status
from ml_engine.bundles import Bundle


def versions(task: str, *statuses: str) -> QuerySet[ModelVersion]:
    """Newest first: those in the given statuses, or all that are not retired."""
    rows = ModelVersion.objects.filter(task=task)
    return rows.filter(status__in=statuses) if statuses else rows.exclude(status=Status.RETIRED)


@lru_cache(maxsize=16)
def _bundle(files: tuple[tuple[str, str], ...]) -> Bundle:
    return Bundle.from_files(read_all(dict(files)))


def bundle_of(version: ModelVersion) -> Bundle:
    return _bundle(tuple(version.files.items()))


def evidence_of(version: ModelVersion) -> str:
    """What a commissioning signature is bound to: the model, its card and its history."""
    return digest([version.sha256, list(version.transitions.values_list("pk", flat=True))])
