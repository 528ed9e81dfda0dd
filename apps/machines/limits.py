"""The limits in force: the defaults, then the machine's own, then the machine's for the technique."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from apps.machines.limit_settings import PLAIN_KINDS, SETTINGS, DoseLimits, RateLimits, stricter
from apps.machines.models import LimitSet
from ml_engine.criteria import TG218
from ml_engine.delivery.limits import Limits, default_limits

AnyLimits = TypeVar("AnyLimits")


# The name of each tolerance's action level, where it has one.
ACTION_OF = {name.replace("_action", "_tolerance"): name for name in SETTINGS if "_action" in name}


def label_of(name: str) -> str:
    """A limit's name for people, with its unit."""
    about = SETTINGS[name]
    return f"{about['label']} ({about['unit']})" if about["unit"] else about["label"]


class LimitBook:
    """Every machine's limits, read once: those in force now, or those that the given sets leave in force."""

    def __init__(self, sets: Iterable[LimitSet] | None = None) -> None:
        self.own: dict[tuple[int | None, str], dict[str, Any]] = {
            (one.machine_id, one.technique): one.values
            for one in (LimitSet.objects.all() if sets is None else sets)
        }

    def own_values(self, machine_id: int | None, technique: str) -> dict[str, Any]:
        """The limits that were set for this machine, with the technique's over those for all techniques."""
        return self.own.get((machine_id, ""), {}) | self.own.get((machine_id, technique), {})

    def applied(self, defaults: AnyLimits, machine_id: int | None, technique: str) -> AnyLimits:
        """The defaults with the machine's own values put in. A tolerance never lies beyond its action level."""
        own = self.own_values(machine_id, technique)
        values = {name: own.get(name, default) for name, default in vars(defaults).items()}
        for tolerance, action in ACTION_OF.items():
            if tolerance in values:
                values[tolerance] = stricter(tolerance, values[tolerance], values[action])
        return type(defaults)(**values)

    def rates(self, machine_id: int | None, technique: str = "") -> RateLimits:
        """The limits for passing rates."""
        return self.applied(RateLimits(), machine_id, technique)

    def delivery(self, machine_id: int | None, technique: str, log_format: str) -> Limits:
        """The limits for a delivery's errors, whose defaults depend on the log's format."""
        return self.applied(default_limits(technique, log_format), machine_id, technique)

    def dose(self, machine_id: int | None, techniques: Iterable[str]) -> DoseLimits:
        """The limits for a plan's dose: the strictest of those for its beams' techniques."""
        return DoseLimits.strictest([self.applied(DoseLimits(), machine_id, one) for one in techniques])

    def every_value(self, machine_id: int, technique: str, log_format: str) -> dict[str, Any]:
        """All limits in force, of every kind, by name."""
        kinds = [self.applied(kind(), machine_id, technique) for kind in PLAIN_KINDS]
        kinds.append(self.delivery(machine_id, technique, log_format))
        return {name: value for limits in kinds for name, value in asdict(limits).items()}

    def rate_criteria(self) -> set[str]:
        """The labels of all criteria that any passing rate is judged at."""
        return {TG218.label} | {
            values["rate_criteria"] for values in self.own.values() if "rate_criteria" in values
        }


@dataclass(frozen=True)
class LimitChange:
    """One saving of a machine's limits, with a line such as "MU error, action (%): default → 3" for each change."""

    limits: LimitSet
    lines: list[str]


def changes_of(sets: Iterable[LimitSet]) -> list[LimitChange]:
    """What each set changed, newest first. Give them oldest first, from each machine's first."""

    def shown(value: float | str | None) -> str:
        return f"{value:g}" if isinstance(value, int | float) else value or "default"

    in_force: dict[tuple[int, str], dict[str, Any]] = {}
    changes = []
    for one in sets:
        before = in_force.get((one.machine_id, one.technique), {})
        in_force[one.machine_id, one.technique] = one.values
        lines = [
            f"{label_of(name)}: {shown(before.get(name))} → {shown(one.values.get(name))}"
            for name in SETTINGS
            if before.get(name) != one.values.get(name)
        ]
        changes.append(LimitChange(one, lines))
    return changes[::-1]
