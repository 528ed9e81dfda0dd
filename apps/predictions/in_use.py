"""The passing-rate models in use, with what each may be asked."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from django.db.models import Q, QuerySet

from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.scopes import Use
from apps.registry.selectors import versions
from ml_engine.gpr.calibration import Interval
from ml_engine.gpr.examples import ExampleField
from ml_engine.gpr.sensitivity import SensitivityClaim, intervals


@dataclass(frozen=True)
class CardFacts:
    """The parts of a passing-rate model's card that scoring and triage need."""

    labels: list[str]
    intervals: dict[str, Interval]
    claim: SensitivityClaim | None
    uses_figures: bool  # those of the plan's dose check
    own_plans: frozenset[int]  # those it was trained or tested on
    test_plans: frozenset[int]
    learned_from: datetime | None  # when its oldest result was measured


@lru_cache(maxsize=32)
def _facts(sha256: str) -> CardFacts:
    """Cached, since a card never changes and is too large to read for every plan."""
    card = ModelVersion.objects.get(sha256=sha256).card
    config = card.config
    training, test = (card.data.get(part, {}) for part in ("training", "test"))
    test_plans = frozenset(map(int, test.get("plans", ())))
    return CardFacts(
        config["labels"],
        intervals(config),
        SensitivityClaim.from_card(config, card.input_ranges),
        bool(config.get("figures")),
        test_plans.union(map(int, training.get("plans", ()))),
        test_plans,
        datetime.fromisoformat(training["from"]) if training else None,
    )


def facts(version: ModelVersion) -> CardFacts:
    return _facts(version.sha256)


def scoring() -> list[ModelVersion]:
    """The models that score new plans: the clinic's, newest first, and then the starter."""
    wanted = Q(shipped=True) | Q(
        status__in=[ModelStatus.SHADOW, ModelStatus.COMMISSIONED, ModelStatus.SUSPENDED]
    )
    found = list(versions(Task.GPR).filter(wanted).defer("card"))
    return [one for one in found if not one.shipped] + [one for one in found if one.shipped][:1]


def starters() -> QuerySet[ModelVersion]:
    """This release's starter, then earlier ones. They count as one, so an upgrade changes no plan's standing."""
    return versions(Task.GPR).filter(shipped=True).defer("card")


def use_of(field: ExampleField) -> Use:
    """The machine, technique and energy of a field, to look up in a model's scope."""
    return Use(int(field.machine) if field.machine else None, field.technique, field.energy)
