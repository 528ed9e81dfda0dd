"""The numbers that describe one photon beam. Lengths across the beam are at the isocentre."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ml_engine.errors import InputError

BEAM_FILE = "beam.json"
SOURCE_AXIS_MM = 1000.0
# Where a beam states its fluence off the axis. The primary collimator ends the beam at about 250 mm.
RADII_MM = (0, 15, 30, 50, 75, 100, 125, 150, 175, 200, 220, 235, 245, 255, 265, 280, 300)
_ENERGY = r"^([4-9]|1\d|2[0-5])(X|FFF)$"
_MAX_FILE_BYTES = 1_000_000

Offset = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=2)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Spectrum(_Part):
    """The energy fluence is a bell curve in the logarithm of energy, cut off at the nominal energy."""

    attenuation_per_mm: float = Field(
        ge=0.002, le=0.008, description="Of a narrow beam over 200 mm of water. It places the bell's peak."
    )
    width: float = Field(ge=0.1, le=2.5, description="Its standard deviation, in the natural logarithm.")
    softening: float = Field(
        ge=-0.2, le=0.5, description="The share by which attenuation rises 200 mm off axis."
    )


class Kernel(_Part):
    """Corrections to the published point kernels, which assume a parallel beam in endless water."""

    electron_range: float = Field(default=1.0, ge=0.4, le=2, description="A factor on the electrons' range.")
    far_scatter: float = Field(
        default=1.0, ge=0.4, le=2, description="A factor on the scattered photons' energy."
    )
    near_scatter: float = Field(
        default=0.0, ge=-0.1, le=0.1, description="A share added to the short-range scatter."
    )
    forwardness: float = Field(
        default=0.0, ge=-0.3, le=0.15, description="Added to the scatter's mean cosine."
    )


class Head(_Part):
    """Where the photons come from: the focal spot, and two wide Gaussians of scatter in the linac's head."""

    source_sigma_mm: tuple[Annotated[float, Field(ge=0, le=5)], Annotated[float, Field(ge=0, le=5)]]  # x, y
    jaw_offset_mm: tuple[Offset, Offset] = Field(
        default=(0, 0), description="How far out each X and Y jaw's edge acts."
    )
    narrow_share: Share
    narrow_sigma_mm: float = Field(ge=3, le=60)
    wide_share: Share
    backscatter: float = Field(
        ge=-0.1, le=0.1, description="The output's rise from shut to open jaws, as less reaches the monitor."
    )
    contamination: Share = Field(
        description="Electrons' dose at the skin in an endless field, over the kerma."
    )
    contamination_range_mm: float = Field(ge=1, le=40)
    contamination_sigma_mm: float = Field(default=60.0, ge=10, le=120)

    def monitor_factor(self, y_jaws_mm: np.ndarray) -> np.ndarray:
        """What an MU is worth with the Y jaws so far apart."""
        return 1 + self.backscatter * y_jaws_mm / 400


class Leaves(_Part):
    transmission: float = Field(ge=0, le=0.1, description="Through one layer, between leaves included.")
    gap_mm: float = Field(ge=-3, le=5, description="How much wider than it is set a pair's opening acts.")
    tongue_mm: float = Field(ge=0, le=1, description="How far a leaf's exposed side shades its neighbour.")


class Calibration(_Part):
    """The dose that one MU gives on the axis of a square field in water."""

    gy_per_mu: float = Field(default=0.01, ge=0.004, le=0.02)
    depth_mm: float | None = Field(
        default=None, ge=5, le=300, description="None is the depth of the maximum."
    )
    ssd_mm: float = Field(default=1000.0, ge=700, le=1200)
    field_mm: float = Field(default=100.0, ge=40, le=400)


class WedgeModel(_Part):
    """A metal wedge. Positions grow toward its thin edge."""

    name: str = Field(max_length=64, description='The ID that plans give it, or "motorised".')
    angle_deg: float = Field(ge=0, le=90)
    positions_mm: tuple[float, ...] = Field(min_length=2, max_length=100)
    transmission: tuple[Annotated[float, Field(gt=0, le=1.5)], ...]
    hardening: float = Field(
        default=0.0, ge=-0.2, le=0.4, description="The share by which it lowers the attenuation."
    )
    scatter_share: Share = Field(default=0.0, description="Added to the head's wide scatter.")

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        if len(self.transmission) != len(self.positions_mm) or list(self.positions_mm) != sorted(
            self.positions_mm
        ):
            raise ValueError("needs one transmission for each position, in rising order")
        return self


class BeamModel(_Part):
    """One energy on one MLC."""

    format: Literal[1] = 1
    name: str = Field(max_length=200)
    source: str = Field(max_length=2000, description="Where its numbers come from.")
    energy: str = Field(pattern=_ENERGY)
    mlc: str = Field(description="A key of `MLCS`.")
    spectrum: Spectrum
    kernel: Kernel = Kernel()
    head: Head
    radial_fluence: tuple[Share, ...] = Field(min_length=len(RADII_MM), max_length=len(RADII_MM))
    leaves: Leaves
    calibration: Calibration = Calibration()
    wedges: tuple[WedgeModel, ...] = Field(default=(), max_length=50)

    def with_leaves(self, **changes: float) -> "BeamModel":
        return self.model_copy(update={"leaves": Leaves(**(self.leaves.model_dump() | changes))})

    def wedge_named(self, name: str) -> WedgeModel | None:
        return next((wedge for wedge in self.wedges if wedge.name.casefold() == name.casefold()), None)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / BEAM_FILE).write_text(self.model_dump_json(indent=1) + "\n", "utf-8")

    @classmethod
    def load(cls, folder: Path) -> "BeamModel":
        try:
            with (folder / BEAM_FILE).open("rb") as file:
                return cls.model_validate_json(file.read(_MAX_FILE_BYTES))
        except OSError as error:
            raise InputError(f"it is not a beam model's folder: {BEAM_FILE} cannot be read") from error
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "its text"
            raise InputError(f"{BEAM_FILE} cannot be used: {where}: {first['msg']}") from error


def nominal_mv(energy: str) -> int:
    """The megavolts of an energy such as "10FFF". One that cannot be modelled raises InputError."""
    if not (match := re.match(_ENERGY, energy)):
        raise InputError(
            f"the energy is {energy or 'not stated'}; only photons of 4 to 25 MV, such as 6X or 10FFF, are modelled"
        )
    return int(match[1])
