"""What this app's JSON columns hold, beside the engine's own records, and how their earlier forms are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BeamUsed:
    name: str
    version_id: int | None = None  # of a linac's own signed beam


@dataclass(frozen=True)
class MadeWith:
    """What a prediction was calculated with, besides its set-up."""

    beams: tuple[BeamUsed, ...]
    # These are blank for a model that brings its own physics, as those of releases up to 0.3.0 do.
    calibration: str = ""
    key: str = ""  # differs whenever a signed beam's numbers or the calibration's do
    notes: tuple[str, ...] = ()

    @classmethod
    def of_all(cls, alike: Sequence["MadeWith"]) -> "MadeWith":
        """Every beam of doses that are ranked together, and their one calibration."""
        beams = {beam for each in alike for beam in each.beams}
        return cls(tuple(sorted(beams, key=lambda beam: beam.name)), alike[0].calibration)


def fields_from_angles(gantry_deg: list[float]) -> list[dict[str, float]]:
    """Releases up to 0.3.0 knew only fixed coplanar beams, and stored their gantry angles."""
    return [{"gantry_deg": angle} for angle in gantry_deg]


def plan_with_fields(plan: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in plan.items() if key != "gantry_deg"}
    return rest | {"fields": fields_from_angles(plan.get("gantry_deg", []))}
