"""What this app's JSON columns hold, beside the engine's own records, and how their earlier forms are read."""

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


@dataclass(frozen=True)
class Disagreement:
    """The standard deviation among the networks' doses, over a structure's voxels."""

    mean_gy: float
    near_max_gy: float  # only 2% of the voxels have more


def fields_from_angles(gantry_deg: list[float]) -> list[dict[str, float]]:
    """Releases up to 0.3.0 knew only fixed coplanar beams, and stored their gantry angles."""
    return [{"gantry_deg": angle} for angle in gantry_deg]


def plan_with_fields(plan: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in plan.items() if key != "gantry_deg"}
    return rest | {"fields": fields_from_angles(plan.get("gantry_deg", []))}
