"""The limits that a delivery is held to. docs/logs-and-plans.md gives the defaults' basis."""

from dataclasses import dataclass, field, fields
from typing import Any

from ml_engine.criteria import Criteria
from ml_engine.errors import InputError


def _setting(default: float, label: str, unit: str, help_text: str = "") -> Any:
    return field(default=default, metadata={"label": label, "unit": unit, "help": help_text})


@dataclass(frozen=True)
class Limits:
    """Past a tolerance, look into it; past an action level, act before the next fraction."""

    leaf_rms_tolerance_mm: float = _setting(
        0.35, "Leaf RMS error, tolerance", "mm", "The worst leaf, weighted by MU, while the Y jaws expose it."
    )
    leaf_rms_action_mm: float = _setting(0.8, "Leaf RMS error, action", "mm")
    leaf_p95_tolerance_mm: float = _setting(
        0.7,
        "Leaf 95th percentile, tolerance",
        "mm",
        "The error that the worst leaf exceeds for 5% of the MU.",
    )
    leaf_p95_action_mm: float = _setting(1.5, "Leaf 95th percentile, action", "mm")
    leaf_offset_mm: float = _setting(
        0.5, "Leaf offset, tolerance", "mm", "One leaf's mean signed error, which shows through a large RMS."
    )
    bank_offset_tolerance_mm: float = _setting(
        0.25, "Bank offset, tolerance", "mm", "The mean signed error of a bank's exposed leaves."
    )
    bank_offset_action_mm: float = _setting(0.5, "Bank offset, action", "mm")
    mu_tolerance_percent: float = _setting(1.0, "MU error, tolerance", "%", "Delivered against planned MU.")
    mu_action_percent: float = _setting(2.0, "MU error, action", "%")
    mu_floor: float = _setting(0.1, "Smallest MU error", "MU", "Smaller errors are the meter's rounding.")
    jaw_tolerance_mm: float = _setting(
        1.0, "Jaw RMS error, tolerance", "mm", "The worst jaw, weighted by MU."
    )
    jaw_action_mm: float = _setting(2.0, "Jaw RMS error, action", "mm")
    angle_tolerance_deg: float = _setting(
        0.5, "Angle RMS error, tolerance", "°", "Gantry, collimator and couch, weighted by MU."
    )
    angle_action_deg: float = _setting(1.0, "Angle RMS error, action", "°")
    holds_tolerance: float = _setting(
        40.0, "Beam holds, tolerance", "", "Holds in one field, other than the moves between its segments."
    )
    gamma_dose_percent: float = _setting(2.0, "Log gamma, dose", "%", "Global, with a 10% cut-off.")
    gamma_distance_mm: float = _setting(1.0, "Log gamma, distance", "mm")
    gamma_tolerance_percent: float = _setting(
        95.0, "Log gamma, tolerance", "%", "Points passing, delivered against planned fluence."
    )
    gamma_action_percent: float = _setting(90.0, "Log gamma, action", "%")
    plan_position_mm: float = _setting(
        1.0,
        "Difference from the stored plan, leaves and jaws",
        "mm",
        "What the linac aimed for against the plan.",
    )
    plan_angle_deg: float = _setting(1.0, "Difference from the stored plan, angles", "°")
    plan_couch_deg: float = _setting(
        3.0, "Difference from the stored plan, couch", "°", "Allow for the turns that image guidance makes."
    )
    plan_area_mm2: float = _setting(
        50.0, "Difference from the stored plan, area", "mm²", "Expected fluence that fails the log gamma."
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, label = getattr(self, setting.name), setting.metadata["label"]
            if not 0 <= value <= (100 if setting.metadata["unit"] == "%" else 1000):
                raise InputError(f"{label}: {value:g} is out of range")
            action = getattr(self, setting.name.replace("_tolerance", "_action"), value)
            if action > value if setting.name.startswith("gamma") else action < value:
                raise InputError(f"{label}: it must be reached before the action level")
        if not (0.1 <= self.gamma_dose_percent <= 20 and 0.1 <= self.gamma_distance_mm <= 10):
            raise InputError("Log gamma: the criteria must be within 0.1–20% and 0.1–10 mm")

    @property
    def criteria(self) -> Criteria:
        return Criteria(self.gamma_dose_percent, self.gamma_distance_mm, 10.0, False)


def default_limits(technique: str = "static", log_format: str = "trajectory") -> Limits:
    """The limits for a machine that has none of its own."""
    changes: dict[str, float] = {}
    if log_format != "trajectory":  # these record more coarsely, and their leaves follow less closely
        changes |= {"plan_position_mm": 2.0, "gamma_dose_percent": 3.0, "gamma_distance_mm": 2.0}
        if technique in ("sliding_window", "vmat"):
            changes |= {"leaf_rms_tolerance_mm": 1.5, "leaf_rms_action_mm": 2.5}
            changes |= {"leaf_p95_tolerance_mm": 2.5, "leaf_p95_action_mm": 3.5}
            changes |= {"leaf_offset_mm": 0.8, "bank_offset_tolerance_mm": 0.5, "bank_offset_action_mm": 0.8}
    if log_format == "trf":
        changes = {"leaf_rms_tolerance_mm": 0.7, "leaf_rms_action_mm": 1.5} | changes
        changes = {"leaf_p95_tolerance_mm": 1.0, "leaf_p95_action_mm": 2.0} | changes
        changes |= {"leaf_offset_mm": 0.8, "bank_offset_tolerance_mm": 0.5, "bank_offset_action_mm": 0.8}
        changes |= {"mu_floor": 0.25, "jaw_tolerance_mm": 1.5, "jaw_action_mm": 2.5}
    return Limits(**changes)
