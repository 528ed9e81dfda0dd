from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from django.db.models import QuerySet

from apps.audit.services import digest
from apps.files.services import read_all
from apps.registry.kinds import ModelKind, kind_of
from apps.registry.models import ModelStatus, ModelVersion, Run, Transition
from apps.registry.scopes import Scope, Use
from ml_engine.bundles import Bundle

TO_END_A_DOUBT = (
    "The doubt ends only when a physicist signs this model again, or another for the same scope. "
    "Retiring it does not end it."
)


def versions(task: str, *statuses: str) -> QuerySet[ModelVersion]:
    """A task's models, newest first: those in the given statuses, or else all that are not retired."""
    rows = ModelVersion.objects.filter(task=task)
    return rows.filter(status__in=statuses) if statuses else rows.exclude(status=ModelStatus.RETIRED)


@lru_cache(maxsize=16)
def _bundle(files: tuple[tuple[str, str], ...]) -> Bundle:
    return Bundle.from_files(read_all(dict(files)))


def bundle_of(version: ModelVersion) -> Bundle:
    return _bundle(tuple(version.files.items()))


def runs(task: str) -> QuerySet[Run]:
    return Run.objects.filter(task=task).select_related("job", "version").defer("curves", "version__card")


class Signed(NamedTuple):
    """One commissioning of a model. It is doubted if the model was suspended under it."""

    version: ModelVersion
    scope: Scope
    is_doubted: bool


class Signatures:
    """Which of these models may be used for what.

    The latest signature for a use decides. If its model was suspended under it, nothing is in force for that
    use, whatever became of the model: an older one is no likelier to be right. Only a newer signature ends that.
    """

    def __init__(self, among: QuerySet[ModelVersion]) -> None:
        self.latest_first: list[Signed] = []
        changes = Transition.objects.filter(version__in=among).select_related("version")
        followed_by: dict[int, str] = {}
        for change in changes.defer("version__card").order_by("-pk"):
            after = followed_by.get(change.version_id)
            if change.status == ModelStatus.COMMISSIONED and after in (None, ModelStatus.SUSPENDED):
                self.latest_first.append(Signed(change.version, change.scope, is_doubted=after is not None))
            followed_by[change.version_id] = change.status

    def covering(self, *uses: Use) -> Iterator[Signed]:
        """The signatures whose scope covers all of these uses, latest first."""
        return (one for one in self.latest_first if all(map(one.scope.covers, uses)))

    def in_force(self, use: Use) -> list[ModelVersion]:
        """The models in force for a use: the latest signed, then earlier ones, back to the first doubt."""
        return [one.version for one in takewhile(lambda one: not one.is_doubted, self.covering(use))]

    def doubted(self, uses: Iterable[Use]) -> list[ModelVersion]:
        """The models whose doubts leave any of these uses without one in force."""
        deciding = (next(self.covering(use), None) for use in uses)
        return list(dict.fromkeys(one.version for one in deciding if one and one.is_doubted))


def is_doubted_for(version: ModelVersion, use: Use) -> bool:
    """Whether what it made for this use is in doubt. Signing it again for other uses does not end that."""
    own = ModelVersion.objects.filter(pk=version.pk)
    return bool(version.doubt_id or (version.scope and Signatures(own).doubted([use])))


def open_doubts(kind: ModelKind) -> list[ModelVersion]:
    """The other models whose doubts a signature for this one could end."""
    others = ModelVersion.objects.filter(task=kind.version.task).exclude(scope={})
    rivals = [one.pk for one in others.defer("card") if kind.competes_with(one)]
    signatures = Signatures(others.filter(pk__in=rivals))
    uses = (use for one in signatures.latest_first if one.is_doubted for use in one.scope.uses())
    offered = Scope.model_validate({name: list(values) for name, values in kind.choices().items() if values})
    return [
        one
        for one in signatures.doubted(use for use in uses if not offered or offered.covers(use))
        if one != kind.version
    ]


def fingerprint(kind: ModelKind) -> str:
    """What a commissioning signature is bound to: the model, its evidence, and the history of its kind."""
    history = Transition.objects.filter(version__task=kind.version.task).values_list("pk", flat=True)
    return digest([kind.version.sha256, list(history), kind.changing_evidence()])


def evidence_of(version: ModelVersion) -> str:
    """The ``fingerprint`` of a version's evidence as it is now."""
    return fingerprint(kind_of(version))


def why_doubted(version: ModelVersion) -> str:
    """Why a model is suspended, naming no patient. A person's own reason might name one, so it is left out."""
    assert version.doubt
    if version.doubt.user_id:
        return " ".join(["A physicist suspended it.", *version.concerns])
    return " ".join(version.concerns) or "What raised the doubt has since been corrected or no longer shows."


class Announcement(NamedTuple):
    text: str
    page: str
    tone: str


def announcements() -> list[Announcement]:
    """What everyone should know about the models, for Today and for mail."""
    found = []
    signed = ModelVersion.objects.filter(status__in=[ModelStatus.COMMISSIONED, ModelStatus.SUSPENDED])
    for version in signed.select_related("doubt").defer("card"):
        page = version.get_absolute_url()
        if version.doubt and kind_of(version).is_replaced():
            continue
        if version.doubt:
            text = f"Model {version} is suspended. {why_doubted(version)} {TO_END_A_DOUBT}"
            found.append(Announcement(text, page, "bad"))
        elif version.concerns:
            text = f"Model {version} is still in use. {' '.join(version.concerns)}"
            found.append(Announcement(text, page, "warn"))
    return found
