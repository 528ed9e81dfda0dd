"""One curve from a water tank or an array, whatever wrote it."""

from dataclasses import dataclass, replace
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
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0}
MAX_POSITION_MM = 2000.0
MAX_POINTS = 100_000


@dataclass(frozen=True)
class Answers:
    """What a person says about a file. It fills gaps and never overrides the file."""

    unit: str | None = None  # of positions: a key of MM_PER_UNIT
    axis: str | None = None  # one of AXES; for RFA300, the direction of its X


class NeedsAnswer(InputError):
    """The file cannot be read until a person gives ``facts``, which are fields of ``Answers``."""

    def __init__(self, message: str, facts: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.facts = facts


@dataclass(frozen=True, eq=False)
class Scan:
    """Positions ascend and never repeat. ``None`` is something that the file does not say."""

    kind: str
    position_mm: np.ndarray
    signal: np.ndarray
    axis: str | None = None
    mirrored: bool = False  # positions grow toward the left or the target, against IEC 61217
    falling: bool = False  # a diagonal from (−x, +y) to (+x, −y)
    depth_mm: float | None = None
    offset_mm: float = 0.0  # how far the scanned line passes from the beam's axis
    field_mm: tuple[float, float] | None = None  # crossline, inline
    ssd_mm: float | None = None
    radiation: str | None = None
    energy: float | None = None  # MV or MeV
    fff: bool | None = None  # as stated; metrics go by the shape too
    wedge_deg: float = 0.0
    detector: str | None = None
    detector_class: str | None = None
    measured_at: datetime | None = None  # on the scanner's clock
    processing: tuple[str, ...] = ()  # what the scanning software has already done to it
    corrected: str | None = None  # how it was deconvolved, if it was

    @classmethod
    def from_points(cls, kind: str, position_mm: ArrayLike, signal: ArrayLike, **facts: Any) -> "Scan":
        """Sort the points and average repeated positions."""
        position_mm, signal = np.asarray(position_mm, float), np.asarray(signal, float)
        if not 0 < signal.size <= MAX_POINTS:
            raise InputError(f"a scan has {signal.size:,} points; 1 to {MAX_POINTS:,} are accepted")
        if not (np.abs(position_mm) <= MAX_POSITION_MM).all():
            raise InputError(f"a scan has a position beyond {MAX_POSITION_MM:.0f} mm")
        if not (np.abs(signal) < 1e30).all():
            raise InputError("a scan has a reading that is not a finite number")
        numbers = [facts.get(name) for name in ("depth_mm", "offset_mm", "ssd_mm", "energy", "wedge_deg")]
        if not all(abs(value or 0) < 1e4 for value in (*numbers, *(facts.get("field_mm") or ()))):
            raise InputError("a scan's depth, field size, distance or energy is impossible")
        if kind == DEPTH_DOSE:
            facts |= {"axis": DEPTH, "depth_mm": None}
        for name in ("detector", "corrected"):
            facts[name] = "".join(filter(str.isprintable, facts.get(name) or ""))[:200].strip() or None
        unique_mm, index = np.unique(position_mm.round(4), return_inverse=True)
        return cls(kind, unique_mm + 0.0, np.bincount(index, signal) / np.bincount(index), **facts)

    def oriented(self) -> "Scan":
        """The same curve with positions growing toward the right or the gun."""
        if not self.mirrored:
            return self
        return replace(
            self, position_mm=0.0 - self.position_mm[::-1], signal=self.signal[::-1], mirrored=False
        )

    @property
    def beam(self) -> str:
        if not self.energy:
            return ""
        return f"{self.energy:g} {'MeV' if self.radiation == ELECTRONS else 'MV'}{' FFF' * bool(self.fff)}"

    @property
    def label(self) -> str:
        parts = [
            self.beam,
            "{:g}×{:g} mm".format(*self.field_mm) if self.field_mm else "",
            f"{self.wedge_deg:g}° wedge" if self.wedge_deg else "",
            "depth dose" if self.kind == DEPTH_DOSE else self.axis or "profile",
            "" if self.depth_mm is None else f"{self.depth_mm:g} mm deep",
            f"{self.offset_mm:g} mm off axis" if abs(self.offset_mm) >= 1 else "",
        ]
        return ", ".join(filter(None, parts))
