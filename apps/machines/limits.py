"""The limits in force: the defaults, then the machine's own, then the machine's for the technique."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from apps.machines.models import LimitSet
from ml_engine.criteria import TG218, Criteria
from ml_engine.errors import InputError

AnyLimits = TypeVar("AnyLimits")


@dataclass(frozen=True)
class RateLimits:
    """What a measured or predicted passing rate is held to. The defaults are TG-218's."""

    rate_criteria: str = field(default=TG218.label, metadata={"label": "Passing rate: criteria"})
    rate_tolerance_percent: float = field(default=95.0, metadata={"label": "Passing rate: tolerance (%)"})
    rate_action_percent: float = field(default=90.0, metadata={"label": "Passing rate: action (%)"})

    def __post_init__(self) -> None:
        if not 0 < self.rate_action_percent <= self.rate_tolerance_percent <= 100:
            raise InputError(
                "The passing rate's action limit must not lie above its tolerance, nor either above 100%."
            )

    @property
    def criteria(self) -> Criteria:
        return Criteria.from_label(self.rate_criteria)


class LimitBook:
    """Every machine's limits, read once."""

    def __init__(self) -> None:
        rows = LimitSet.objects.values_list("machine_id", "technique", "values")
        self.own: dict[tuple[int | None, str], dict[str, Any]] = {(m, t): values for m, t, values in rows}

    def applied(self, defaults: AnyLimits, machine_id: int | None, technique: str) -> AnyLimits:
        values = self.own.get((machine_id, ""), {}) | self.own.get((machine_id, technique), {})
        names = {one.name for one in fields(defaults)}  # type: ignore[arg-type]
        return replace(defaults, **{name: values[name] for name in names & set(values)})  # type: ignore[type-var]

    def rates(self, machine_id: int | None, technique: str = "") -> RateLimits:
        return self.applied(RateLimits(), machine_id, technique)
