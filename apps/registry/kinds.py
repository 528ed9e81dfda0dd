"""What differs between kinds of model. An app adds a kind by subclassing ModelKind in its ``model_kind.py``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from apps.core.charts import Figure
from apps.registry.scopes import Scope

if TYPE_CHECKING:
    from apps.core.pdf import Report
    from apps.registry.models import ModelVersion

KINDS: dict[str, type["ModelKind"]] = {}
Facts = list[tuple[str, Any]]


class PatientLink(NamedTuple):
    """A table cell that leads to a patient's record. A PDF is filed, so it prints ``anonymous`` instead."""

    text: str
    url: str
    anonymous: str


class Link(NamedTuple):
    """A table cell that leads to another page."""

    text: str
    url: str

    def __str__(self) -> str:
        return self.text


class Marked(NamedTuple):
    """A table cell that is shown as a badge."""

    text: str
    tone: str
    remark: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.remark})" if self.remark else self.text


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    is_detail: bool = False  # its page shows it folded up


class RunOptions(BaseModel):
    """What a training run was asked to do. A field that is added later needs a default."""

    model_config = ConfigDict(frozen=True)

    def facts(self) -> Facts:
        raise NotImplementedError

    def __str__(self) -> str:
        return "; ".join(str(value) for _, value in self.facts())


class ModelKind:
    """One version's evidence, read once. Texts name no patient, since Today and mail repeat them."""

    options: ClassVar[type[RunOptions]]
    title: ClassVar[str]  # "a dose model"
    signing_allows: ClassVar[str]
    template: ClassVar[str] = ""  # for evidence that tables cannot show; it is given ``kind``
    runs_in_shadow: ClassVar[bool] = False  # whether it can predict on trial, with nothing relying on it
    made: ClassVar[str] = "Trained"  # how one comes to be, which is also its first status
    run_name: ClassVar[str] = "training run"

    def __init_subclass__(cls, task: str = "") -> None:
        if task:
            KINDS[task] = cls

    @classmethod
    def of(cls, version: "ModelVersion") -> "ModelKind":
        """The object for one version. A kind may override this to choose a subclass."""
        return cls(version)

    def __init__(self, version: "ModelVersion") -> None:
        self.version = version

    def retiring_means(self) -> str:
        """What retiring this model would do, in sentences for whoever confirms it."""
        raise NotImplementedError

    def uses_by_status(self) -> dict[str, str]:
        """What the model does in each status in which it matters."""
        raise NotImplementedError

    def choices(self) -> dict[str, dict[Any, str] | None]:
        """The dimensions of its scope, each with the values on offer and their labels, or None for any text."""
        return {}

    def suggested_scope(self) -> Scope:
        """What the signature form starts with, if the model was never signed."""
        return Scope()

    def competes_with(self, other: "ModelVersion") -> bool:
        """Whether the two would be asked the same questions, if their scopes overlap."""
        return True

    def is_replaced(self) -> bool:
        """Whether newer signatures decide everything that it was signed for, so that its doubts are no news."""
        return False

    def obstacles(self) -> list[str]:
        """Why it cannot be signed for any scope."""
        return []

    def objections(self, scope: Scope | None = None) -> list[str]:
        """Why it cannot be signed for this scope, or with None, for all that is on offer."""
        return []

    def doubts(self) -> list[str]:
        """Why its last signature no longer holds. Any of them suspends it."""
        return []

    def warnings(self) -> list[str]:
        """Bad news since its last signature that is announced, but does not suspend it."""
        return []

    def cautions(self) -> list[str]:
        """What else a signer should weigh."""
        return []

    def changing_evidence(self) -> dict[str, Any]:
        """What its page shows that is not on its card, as JSON. A signature is bound to it."""
        return {}

    def facts(self) -> Facts:
        """The names and values that head its page and PDF."""
        return []

    def actions(self) -> list[tuple[str, str]]:
        """What a physicist can do with it besides the lifecycle's steps, as labels and addresses."""
        return []

    def tables(self) -> list[Table]:
        """Its validation tables, for its page and PDF."""
        return []

    def write(self, report: "Report") -> None:
        """Add to the PDF what ``template`` shows on the page."""

    @staticmethod
    def loss_chart(curves: Any) -> Figure | None:
        """A chart of the ``curves`` that a training run has saved, if this kind has one."""
        return None


def kind_of(version: "ModelVersion") -> ModelKind:
    return KINDS[version.task].of(version)
