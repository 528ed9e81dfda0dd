"""One curve from a water tank or an array, whatever wrote it."""

from dataclasses import KW_ONLY, dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ml_engine.errors import InputError

PROFILE, DEPTH_DOSE = "profile", "depth_dose"
CROSSLINE, INLINE, DIAGONAL, DEPTH = "crossline", "inline", "diagonal", "depth"
AXES = (CROSSLINE, INLINE, DIAGONAL, DEPTH)
CHAMBER, DIODE, DIAMOND, ARRAY = "chamber", "diode", "diamond", "array"
PHOTONS, ELECTRONS = "photons", "electrons"
WATER, RECTANGULAR = "water", "rectangular"
# Where a wedge's thin end can point, each with the axis that its slope runs along.
WEDGE_DIRECTIONS = {"left": CROSSLINE, "right": CROSSLINE, "target": INLINE, "gun": INLINE}
# The curve types of w2CAD that say no more than a scan's other facts do.
PLAIN_W2CAD_TYPES = (
    *("OPD", "OPP", "DPR", "WDD", "WDD_SSD80", "WDD_SSD120", "WDP", "WLP"),
    "MeasuredDepthDosesForApplicator",
)
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0}
TANK_REACH_MM = 2000.0
MAX_SCAN_POINTS = 100_000


@dataclass(frozen=True)
class Answers:
    """What a person says about a file. It fills gaps and never overrides the file."""

    unit: str | None = None  # of positions: a key of MM_PER_UNIT
    axis: str | None = None  # one of AXES
    x_is_crossline: bool = False  # of an RFA300 file, whose X is usually inline


class NeedsAnswer(InputError):
    """The file cannot be read until a person gives ``facts``, which are fields of ``Answers``."""

    def __init__(self, message: str, facts: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.facts = facts


@dataclass(frozen=True, eq=False)
class ScanFacts:
    """A scan's set-up, without its points and its time. ``None`` means that the file does not say.

    Offsets and the field's centre are in IEC 61217's sense, even where the positions are ``mirrored``.
    """

    kind: str
    _: KW_ONLY
    axis: str | None = None
    mirrored: bool = False  # positions grow toward the left or the target, against IEC 61217
    falling: bool = False  # a diagonal from (−x, +y) to (+x, −y)
    diagonal_deg: float | None = None  # its acute angle to the crossline; None: from corner to corner
    depth_mm: float | None = None
    offset_mm: float = 0.0  # of the scanned line from the beam's axis; for a depth dose, crossline
    offset_inline_mm: float = 0.0  # of a depth dose
    fan_line: bool = False  # a depth dose that leans, with its offsets given half way down
    field_mm: tuple[float, float] | None = None  # crossline, inline
    field_centre_mm: tuple[float, float] = (0.0, 0.0)  # crossline, inline, at the isocentre
    field_shape: str = RECTANGULAR
    ssd_mm: float | None = None
    isocentre_mm: float | None = None  # from the source
    gantry_deg: float | None = None
    collimator_deg: float | None = None
    medium: str = WATER
    radiation: str | None = None
    energy: float | None = None  # MV or MeV
    fff: bool | None = None  # as stated; metrics go by the shape too
    wedge_deg: float = 0.0
    wedge_direction: str | None = None  # one of WEDGE_DIRECTIONS
    accessories: tuple[str, ...] = ()  # what else was in the beam, as a kind and the file's word: "block 1"
    w2cad_type: str | None = None  # %TYPE, as read
    w2cad_tags: tuple[str, ...] = ()  # tags that only the planning system understands, as read
    detector: str | None = None
    detector_class: str | None = None
    processing: tuple[str, ...] = ()  # what the scanning software, or a preparation, has done to it
    corrected: str | None = None  # how it was deconvolved, if it was


@dataclass(frozen=True, eq=False)
class BeamScan(ScanFacts):
    """A profile or depth dose with its set-up. Its positions ascend and never repeat."""

    position_mm: np.ndarray
    signal: np.ndarray
    measured_at: datetime | None = None  # on the scanner's clock

    @classmethod
    def from_points(cls, kind: str, position_mm: ArrayLike, signal: ArrayLike, **facts: Any) -> "BeamScan":
        """Sort the points and average repeated positions."""
        position_mm, signal = np.asarray(position_mm, float), np.asarray(signal, float)
        if not 0 < signal.size <= MAX_SCAN_POINTS:
            raise InputError(f"a scan has {signal.size:,} points; 1 to {MAX_SCAN_POINTS:,} are accepted")
        if not (np.abs(position_mm) <= TANK_REACH_MM).all():
            raise InputError(f"a scan has a position beyond {TANK_REACH_MM:.0f} mm")
        if not (np.abs(signal) < 1e30).all():
            raise InputError("a scan has a reading that is not a finite number")
        numbers = [value for fact in facts.values() for value in (fact if type(fact) is tuple else (fact,))]
        if not all(abs(value) < 1e4 for value in numbers if isinstance(value, int | float)):
            raise InputError("a scan's depth, field size, distance, angle or energy is impossible")
        if kind == DEPTH_DOSE:
            facts |= {"axis": DEPTH, "depth_mm": None}
        for name, fact in facts.items():
            if isinstance(fact, str):
                facts[name] = _one_line(fact) or getattr(cls, name)
            elif name in ("processing", "w2cad_tags", "accessories"):
                facts[name] = tuple(filter(None, map(_one_line, fact[:20])))
        unique_mm, index = np.unique(position_mm.round(4), return_inverse=True)
        return cls(kind, unique_mm + 0.0, np.bincount(index, signal) / np.bincount(index), **facts)

    def oriented(self) -> "BeamScan":
        """The same curve with positions growing toward the right or the gun."""
        if not self.mirrored:
            return self
        return replace(
            self, position_mm=0.0 - self.position_mm[::-1], signal=self.signal[::-1], mirrored=False
        )

    @property
    def beam(self) -> str:
        """The beam's name, such as "6 MV FFF", or "" if its energy is unknown."""
        if not self.energy:
            return ""
        energy = f"{self.energy:g} {'MeV' if self.radiation == ELECTRONS else 'MV'}"
        return f"{energy} FFF" if self.fff else energy

    @property
    def wedged(self) -> bool:
        return bool(self.wedge_deg or self.wedge_direction) or (self.w2cad_type or "").startswith("W")

    @property
    def wedge_name(self) -> str:
        return f"{self.wedge_deg:g}° wedge" if self.wedge_deg else "wedge" if self.wedged else ""

    @property
    def angle_deg(self) -> float:
        """A diagonal's angle from the crossline toward the gun, so a falling diagonal's is negative."""
        crossline_mm, inline_mm = self.field_mm or (1.0, 1.0)
        acute_deg = self.diagonal_deg or round(float(np.degrees(np.arctan2(inline_mm, crossline_mm))), 1)
        return -acute_deg if self.falling else acute_deg

    @property
    def turned(self) -> bool:
        """Whether the collimator leaves the field's edges oblique to the tank's axes."""
        return abs(((self.collimator_deg or 0.0) + 45) % 90 - 45) > 1

    @property
    def passes_maximum(self) -> bool:
        """Whether a depth dose holds its maximum, and so can be put as a percentage of it."""
        lower, higher = np.sort(self.signal[[0, -1]])
        peak = self.signal.max()
        return bool(self.position_mm[0] <= 40 and lower <= 0.97 * peak and higher <= 0.99 * peak)

    @property
    def label(self) -> str:
        """The set-up in a few words, leaving out what is usual."""
        line = self.axis or "profile"
        if self.kind == DEPTH_DOSE:
            line = "fan line" if self.fan_line else "depth dose"
        elif self.axis == DIAGONAL and self.diagonal_deg:
            line = f"diagonal at {self.angle_deg:g}°"
        elif self.falling:
            line = "falling diagonal"
        off_axis = f"{self.offset_mm:g} mm off axis" if abs(self.offset_mm) >= 1 else ""
        if abs(self.offset_inline_mm) >= 1:
            off_axis = f"({self.offset_mm:g}, {self.offset_inline_mm:g}) mm off axis"
        parts = [
            self.beam,
            "{:g}×{:g} mm".format(*self.field_mm) if self.field_mm else "",
            "" if self.field_shape == RECTANGULAR else self.field_shape,
            "centred at ({:g}, {:g}) mm".format(*self.field_centre_mm) if any(self.field_centre_mm) else "",
            f"collimator {self.collimator_deg:g}°" if self.turned else "",
            self.wedge_name,
            *self.accessories,
            line,
            "" if self.depth_mm is None else f"{self.depth_mm:g} mm deep",
            off_axis,
            "" if self.medium == WATER else f"in {self.medium}",
            "" if self.w2cad_type in (None, *PLAIN_W2CAD_TYPES) else self.w2cad_type,
        ]
        return ", ".join(filter(None, parts))[:200]


def _one_line(words: str) -> str:
    """A file's text as one printable line, since in an export a line break would start a tag."""
    return "".join(filter(str.isprintable, words))[:200].strip()
