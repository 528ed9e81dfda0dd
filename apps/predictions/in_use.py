"""The passing-rate models in use, with what each may be asked."""

from dataclasses import dataclass
from functools import lru_cache

from django.db.models import Q

from apps.registry.models import ModelVersion, Status, Task
from apps.registry.selectors import versions
from ml_engine.gpr.calibration import Interval
from ml_engine.gpr.examples import Field
from ml_engine.gpr.promise import Promise, intervals

SCOPE_KEYS = ("machines", "techniques", "energies")


@dataclass(frozen=True)
class Facts:
    labels: list[str]
    intervals: dict[str, Interval]
    promise: Promise | None
    own_plans: frozenset[int]  # those it was trained or tested on


@lru_cache(maxsize=32)
def _facts(sha256: str) -> Facts:
    """A card never changes, and is too large to read for every plan."""
    card = ModelVersion.objects.get(sha256=sha256).card
    config = card["config"]
    own = (int(plan) for part in ("training", "test") for plan in card["data"].get(part, {}).get("plans", ()))
    return Facts(
        config["labels"], intervals(config), Promise.from_card(config, card["input_ranges"]), frozenset(own)
    )


def facts(version: ModelVersion) -> Facts:
    return _facts(version.sha256)


def scoring() -> list[ModelVersion]:
    """Those that predict: the clinic's, newest first, and then the starter."""
    wanted = Q(shipped=True) | Q(status__in=[Status.SHADOW, Status.COMMISSIONED, Status.SUSPENDED])
    found = list(versions(Task.GPR).filter(wanted).defer("card"))
    return [one for one in found if not one.shipped] + [one for one in found if one.shipped][:1]


def in_scope(version: ModelVersion, field: Field) -> bool:
    values = (field.machine, field.technique, field.energy)
    return all(value in version.scope.get(key, ()) for key, value in zip(SCOPE_KEYS, values, strict=True))
