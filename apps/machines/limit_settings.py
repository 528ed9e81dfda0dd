"""The limits that a clinic can set for a machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ml_engine.criteria import TG218, Criteria
from ml_engine.delivery.limits import Limits
from ml_engine.dose_check.delivered_results import DeliveredLimits
from ml_engine.dose_check.results import GammaOptions, PlanLimits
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


def _dose_setting(default: float, label: str, unit: str = "%", help_text: str = "") -> Any:
    return field(default=default, metadata={"label": label, "unit": unit, "help": help_text})


_PLAN, _DELIVERED = PlanLimits(), DeliveredLimits()
_DOSE_RATES = ("dose_gamma_tolerance", "dose_gamma_action")


@dataclass(frozen=True)
class DoseLimits:
    """What a plan's recalculated dose, and each fraction's delivered dose, are held to."""

    dose_target_percent: float = _dose_setting(
        _PLAN.target_percent, "Dose check, target mean", help_text="Recalculated against planned dose."
    )
    dose_target_in_lung_percent: float = _dose_setting(
        _PLAN.target_in_lung_percent, "Dose check, target mean in lung"
    )
    dose_point_percent: float = _dose_setting(_PLAN.point_percent, "Dose check, a beam's point dose")
    dose_point_in_lung_percent: float = _dose_setting(
        _PLAN.point_in_lung_percent, "Dose check, a beam's point dose in lung"
    )
    dose_gamma_dose_percent: float = _dose_setting(
        _PLAN.gamma.dose_percent, "Dose check, gamma dose", help_text="In 3D and global, with a 10% cut-off."
    )
    dose_gamma_distance_mm: float = _dose_setting(_PLAN.gamma.distance_mm, "Dose check, gamma distance", "mm")
    dose_gamma_tolerance_percent: float = _dose_setting(_PLAN.gamma_tolerance, "Dose check, gamma tolerance")
    dose_gamma_action_percent: float = _dose_setting(_PLAN.gamma_action, "Dose check, gamma action")
    dose_shift_mm: float = _dose_setting(
        _PLAN.shift_mm,
        "Dose check, shift",
        "mm",
        "How far the recalculated dose may lie from the planned one.",
    )
    delivered_tolerance_percent: float = _dose_setting(
        _DELIVERED.tolerance_percent,
        "Delivered dose, tolerance",
        help_text="A target's mean or D95, or an organ's near-maximum as a share of the prescription.",
    )
    delivered_action_percent: float = _dose_setting(_DELIVERED.action_percent, "Delivered dose, action")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, is_rate = getattr(self, setting.name), setting.name.startswith(_DOSE_RATES)
            lowest, highest = (1, 100) if is_rate else (0.5, 10) if "gamma" in setting.name else (0.1, 20)
            if not lowest <= value <= highest:
                raise InputError(f"{setting.metadata['label']}: give a value from {lowest} to {highest}.")

    @classmethod
    def strictest(cls, several: Sequence["DoseLimits"]) -> "DoseLimits":
        """For a plan whose beams are of several techniques."""
        values = [vars(one) for one in several]
        return cls(**{name: stricter(name, *(one[name] for one in values)) for name in values[0]})

    @property
    def of_plan(self) -> PlanLimits:
        return PlanLimits(
            target_percent=self.dose_target_percent,
            target_in_lung_percent=self.dose_target_in_lung_percent,
            point_percent=self.dose_point_percent,
            point_in_lung_percent=self.dose_point_in_lung_percent,
            gamma=GammaOptions(
                dose_percent=self.dose_gamma_dose_percent, distance_mm=self.dose_gamma_distance_mm
            ),
            gamma_tolerance=self.dose_gamma_tolerance_percent,
            gamma_action=self.dose_gamma_action_percent,
            shift_mm=self.dose_shift_mm,
        )

    @property
    def of_delivery(self) -> DeliveredLimits:
        return DeliveredLimits(
            tolerance_percent=self.delivered_tolerance_percent, action_percent=self.delivered_action_percent
        )


def stricter(name: str, *values: float) -> float:
    """The strictest of these values of one limit. Passing rates are held above theirs, and errors under."""
    return max(values) if name.startswith(("rate", "gamma", *_DOSE_RATES)) else min(values)


# The kinds of limit whose defaults are the same for every technique and log format.
PLAIN_KINDS: tuple[Any, ...] = (RateLimits, PointDoseLimits, DoseLimits)
SETTINGS = {one.name: one.metadata for kind in (*PLAIN_KINDS, Limits) for one in fields(kind)}
# Stored values are held to these names, or renaming a limit would quietly put its default back in force.
SettingName: Any = Literal[tuple(SETTINGS)]
