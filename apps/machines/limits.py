"""The limits in force: the defaults, then the machine's own, then the machine's for the technique."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, TypeVar

from apps.machines.models import LimitSet
from ml_engine.criteria import TG218, Criteria
from ml_engine.delivery.limits import Limits, default_limits
from ml_engine.errors import InputError

AnyLimits = TypeVar("AnyLimits")


@dataclass(frozen=True)
class RateLimits:
    """What a measured or predicted passing rate is held to. The defaults are TG-218's."""

    rate_criteria: str = field(default=TG218.label, metadata={"label": "Passing rate, criteria", "unit": ""})
    rate_tolerance_percent: float = field(
        default=95.0, metadata={"label": "Passing rate, tolerance", "unit": "%"}
    )
    rate_action_percent: float = field(default=90.0, metadata={"label": "Passing rate, action", "unit": "%"})

    def __post_init__(self) -> None:
        if not 0 < self.rate_action_percent <= self.rate_tolerance_percent <= 100:
            raise InputError(
                "The passing rate's action limit must not lie above its tolerance, nor either above 100%."
            )

    @property
    def criteria(self) -> Criteria:
        return Criteria.from_label(self.rate_criteria)


SETTINGS = {one.name: one.metadata for one in (*fields(RateLimits), *fields(Limits))}


class LimitBook:
    """Every machine's limits, read once."""

    def __init__(self) -> None:
        rows = LimitSet.objects.values_list("machine_id", "technique", "values")
        self.own: dict[tuple[int | None, str], dict[str, Any]] = {(m, t): values for m, t, values in rows}

    def applied(self, defaults: AnyLimits, machine_id: int | None, technique: str) -> AnyLimits:
        values = self.own.get((machine_id, ""), {}) | self.own.get((machine_id, technique), {})
        names = {one.name for one in fields(defaults)}  # type: ignore[arg-type]
        own = {name: values[name] for name in names & set(values)}
        for name, value in list(own.items()):
            # A default of the pair gives way to the clinic's own value, rather than contradict it.
            for given, other in (("_tolerance", "_action"), ("_action", "_tolerance")):
                if given in name and (partner := name.replace(given, other)) in names - set(own):
                    is_rate = name.startswith(("rate", "gamma"))
                    pick = max if (given == "_tolerance") != is_rate else min
                    own[partner] = pick(value, getattr(defaults, partner))
        return replace(defaults, **own)  # type: ignore[type-var]

    def rates(self, machine_id: int | None, technique: str = "") -> RateLimits:
        return self.applied(RateLimits(), machine_id, technique)

    def delivery(self, machine_id: int | None, technique: str, log_format: str) -> Limits:
        return self.applied(default_limits(technique, log_format), machine_id, technique)

    def every_value(self, machine_id: int, technique: str, log_format: str) -> dict[str, Any]:
        return asdict(self.rates(machine_id, technique)) | asdict(
            self.delivery(machine_id, technique, log_format)
        )

    def rate_criteria(self) -> set[str]:
        """The labels of all criteria that any passing rate is judged at."""
        return {TG218.label} | {
            values["rate_criteria"] for values in self.own.values() if "rate_criteria" in values
        }
