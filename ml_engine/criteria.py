"""Gamma criteria. Light enough for the web process to import."""

import math
from dataclasses import dataclass

from ml_engine.errors import InputError


@dataclass(frozen=True)
class Criteria:
    """What a passing rate means. Rates at different criteria are never comparable."""

    dose_percent: float
    distance_mm: float
    cutoff_percent: float = 10.0
    local: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.dose_percent < math.inf and 0 < self.distance_mm < math.inf):
            raise InputError("the dose and distance criteria must be numbers above zero")
        if not 0 <= self.cutoff_percent < 100:
            raise InputError("the low-dose cut-off must be at least 0% and under 100%")

    @property
    def label(self) -> str:
        """The short name, and the key in JSON: ``3%/2mm``."""
        return f"{self.dose_percent:g}%/{self.distance_mm:g}mm"

    def __str__(self) -> str:
        """The full criteria, for people: ``3%/2 mm, global, 10% cut-off``."""
        mode = "local" if self.local else "global"
        return f"{self.dose_percent:g}%/{self.distance_mm:g} mm, {mode}, {self.cutoff_percent:g}% cut-off"

    @classmethod
    def from_label(cls, label: str) -> "Criteria":
        """Global criteria with a 10% cut-off, from ``3%/2mm``, ``3%/2 mm`` or ``3/2``."""
        try:
            dose, distance = label.strip().lower().removesuffix("mm").split("/")
            return cls(float(dose.strip().removesuffix("%")), float(distance))
        except ValueError as error:
            raise InputError(f"criteria are written like 3%/2mm, not {label!r}") from error


def floored(rate: float) -> str:
    """A passing rate rounded down to one decimal, so that it never seems to reach a limit that it is under."""
    return f"{math.floor(rate * 10 + 1e-9) / 10:.1f}"


# The order is that of the passing-rate network's outputs.
STANDARD = (Criteria(3.0, 3.0), Criteria(3.0, 2.0), Criteria(2.0, 3.0), Criteria(2.0, 2.0))
LABELS = tuple(criteria.label for criteria in STANDARD)
TG218 = STANDARD[1]
