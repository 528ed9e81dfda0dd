"""What a physicist gives a fit, besides the scans. Importing this loads nothing slow."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ml_engine.beams.model import Calibration
from ml_engine.commissioning.results import FieldSize
from ml_engine.errors import InputError


def energy_key(text: str) -> str:
    """An energy as plans have it, "6X" or "10FFF", from the ways in which people write it, such as "10 MV FFF"."""
    match = re.fullmatch(r"0?(\d+)(?:X|MV)?(FFF)?", re.sub(r"[\s_-]", "", text.upper()))
    return f"{match[1]}{match[2] or 'X'}" if match else text


class _Input(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


class GivenFactors(_Input):
    """A table of factors by field size. Where they were measured is assumed if it is not given."""

    values: tuple[tuple[FieldSize, float], ...]
    kind: Literal["total", "phantom"] = "total"
    is_certain: bool = False  # whether to use them even if they do not look like that kind
    depth_mm: float | None = Field(default=None, ge=5, le=300)
    ssd_mm: float | None = Field(default=None, ge=500, le=1500)


class WedgeFactor(_Input):
    """A wedge's dose over the open field's, on the axis of a 100 × 100 mm field, 100 mm deep in its scans' set-up."""

    name: str = Field(min_length=1, max_length=64)
    angle_deg: float = Field(ge=5, le=75)
    factor: float = Field(ge=0.1, le=1)

    @classmethod
    def parse(cls, text: str) -> "WedgeFactor":
        """Read its ID in plans, its angle and its factor, as in "W30, 30, 0.62"."""
        try:
            return cls.model_validate(dict(zip(cls.model_fields, text.rsplit(",", 2), strict=False)))
        except ValidationError:
            raise InputError(
                f"“{text[:80]}” is not a wedge's ID, its angle of 5 to 75 and its factor of 0.1 to 1, "
                "as in “W30, 30, 0.62”"
            ) from None


class FitInputs(_Input):
    """Whatever is None takes the shipped beam's value, and the result's notes name it."""

    name: str = Field(max_length=200)
    energy: str
    mlc: str
    ssd_mm: float | None = None  # for scans that state none
    by_leaves: bool = False  # whether the leaves, and not the jaws, shaped the scanned fields
    calibration: Calibration | None = None
    transmission: float | None = None
    gap_mm: float | None = None
    factors: GivenFactors | None = None
    wedges: tuple[WedgeFactor, ...] = ()
    keeps_shipped_wedges: bool = True
    held_out_mm: tuple[float, ...] | None = ()  # sides of square fields; None chooses them
