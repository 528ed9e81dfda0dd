"""What commissioning finds. Importing this loads nothing slow."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ml_engine.beams.model import BeamModel, Calibration

FieldSize = tuple[float, float]  # crossline and inline, in mm at the isocentre
Figure = Literal[
    "depth_dose_percent",
    "in_field_percent",
    "shoulder_percent",
    "penumbra_position_mm",
    "penumbra_width_mm",
    "tail_percent",
    "output_percent",
]


class Criterion(NamedTuple):
    name: str
    unit: str
    tolerance: float


# MPPG 5.b's tolerances. It gives none for the penumbra's width, which is held to that of its position, nor for
# the shoulder, between the field's flat part and its steep edge.
CRITERIA: dict[Figure, Criterion] = {
    "depth_dose_percent": Criterion("Depth dose beyond the maximum", "%", 2.0),
    "in_field_percent": Criterion("Profile in the field", "%", 2.0),
    "shoulder_percent": Criterion("Shoulder", "%", 5.0),
    "penumbra_position_mm": Criterion("Penumbra position", "mm", 2.0),
    "penumbra_width_mm": Criterion("Penumbra width", "mm", 2.0),
    "tail_percent": Criterion("Tail", "%", 3.0),
    "output_percent": Criterion("Output factor", "%", 2.0),
}


def field_text(field_mm: FieldSize) -> str:
    return "{:g}×{:g} mm".format(*field_mm)


def calibration_text(calibration: Calibration) -> str:
    depth = f"{calibration.depth_mm:g} mm deep" if calibration.depth_mm else "at the depth of the maximum"
    field = field_text((calibration.field_mm, calibration.field_mm))
    return f"{100 * calibration.gy_per_mu:g} cGy/MU {depth}, for {field} at SSD {calibration.ssd_mm:g} mm"


@dataclass(frozen=True)
class LeftOut:
    """A scan of the beam that was not used."""

    file: str
    scan: str
    reason: str


@dataclass(frozen=True)
class CurveAgreement:
    """One measured curve against its calculation: the worst difference in each region that it has."""

    label: str
    line: str  # "depth", or a profile's axis
    depth_mm: float | None
    field_mm: FieldSize
    wedge: str
    is_held_out: bool
    errors: dict[Figure, float]


@dataclass(frozen=True)
class FactorAgreement:
    field_mm: FieldSize
    measured: float
    calculated: float
    is_held_out: bool
    is_phantom_only: bool = False  # a phantom scatter factor, which says nothing of the head's scatter

    @property
    def difference_percent(self) -> float:
        return 100 * (self.calculated / self.measured - 1)

    @property
    def errors(self) -> dict[Figure, float]:
        return {"output_percent": abs(self.difference_percent)}


@dataclass(frozen=True)
class Validation:
    """A beam against measurements. What is held out took no part in the beam's fit."""

    curves: tuple[CurveAgreement, ...] = ()
    factors: tuple[FactorAgreement, ...] = ()

    def __iter__(self) -> Iterator[CurveAgreement | FactorAgreement]:
        yield from self.curves
        yield from self.factors

    def errors(self, figure: Figure, *, held_out: bool | None = None) -> list[float]:
        """Every result for a figure: of the held-out measurements, of the fitted ones, or with None, of all."""
        return [
            one.errors[figure] for one in self if figure in one.errors and held_out in (None, one.is_held_out)
        ]

    def worst(self, figure: Figure, *, held_out: bool | None = None) -> float | None:
        return max(self.errors(figure, held_out=held_out), default=None)

    def exceeded(self, times: float = 1.0, excused: float = 0.0) -> list[Figure]:
        """The figures for which over the ``excused`` share of results are over this many times their tolerance."""
        return [
            name
            for name, one in CRITERIA.items()
            if (errors := self.errors(name)) and np.mean(np.greater(errors, times * one.tolerance)) > excused
        ]

    def in_words(self, figures: list[Figure]) -> str:
        """The worst of each of these figures, such as "tail 3.4%, penumbra width 2.1 mm"."""
        return ", ".join(
            f"{CRITERIA[name].name.lower()} {amount_text(name, self.worst(name))}" for name in figures
        )


def amount_text(figure: Figure, value: float | None) -> str:
    unit = CRITERIA[figure].unit
    return "—" if value is None else f"{value:.1f}{unit if unit == '%' else f' {unit}'}"


class Overlay(NamedTuple):
    """A calculated curve in cGy for 100 MU, and the measured one scaled to meet it."""

    position_mm: np.ndarray
    measured: np.ndarray
    calculated: np.ndarray


@dataclass(frozen=True)
class Commissioning:
    beam: BeamModel
    validation: Validation
    overlays: tuple[Overlay, ...]  # one for each of the validation's curves
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()  # what was assumed, or taken from the shipped beam


@dataclass(frozen=True)
class TunedDose:
    """One dose that the leaf gap was tuned on. Each difference is the calculation less that dose."""

    before_percent: float
    after_percent: float
    percent_per_mm: float  # how much it changes with the gap
    left_out_percent: float | None  # with the gap that the other doses alone would give


@dataclass(frozen=True)
class GapTuning:
    before_mm: float
    after_mm: float
    doses: tuple[TunedDose, ...]
