"""The limits that a clinic can set for a machine."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ml_engine.criteria import TG218, Criteria
from ml_engine.delivery.limits import Limits
from ml_engine.errors import InputError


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


@dataclass(frozen=True)
class PointDoseLimits:
    """What a chamber's dose is held to, against the planning system's."""

    point_dose_tolerance_percent: float = field(
        default=2.0, metadata={"label": "Chamber dose, tolerance", "unit": "%"}
    )
    point_dose_action_percent: float = field(
        default=3.0, metadata={"label": "Chamber dose, action", "unit": "%"}
    )

    def __post_init__(self) -> None:
        if not 0 < self.point_dose_tolerance_percent <= self.point_dose_action_percent <= 100:
            raise InputError("A chamber dose's limits must lie above 0% and at most at 100%.")


# The kinds of limit whose defaults are the same for every technique and log format.
PLAIN_KINDS: tuple[Any, ...] = (RateLimits, PointDoseLimits)
SETTINGS = {one.name: one.metadata for kind in (*PLAIN_KINDS, Limits) for one in fields(kind)}
# Stored values are held to these names, or renaming a limit would quietly put its default back in force.
SettingName: Any = Literal[tuple(SETTINGS)]
