"""The vendor-free form of plans and logs: mm at isocentre, IEC 61217, cumulative MU."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class LeafLayer:
    """One layer of leaf pairs travelling along x."""

    boundaries_mm: np.ndarray  # (pairs + 1,), ascending y
    x1_mm: np.ndarray  # (samples, pairs), the bank on the negative side
    x2_mm: np.ndarray  # (samples, pairs)


@dataclass(frozen=True, eq=False)
class Delivery:
    """A beam's machine state at each sample. Between samples everything moves linearly with MU."""

    mu: np.ndarray  # (samples,), cumulative from 0
    layers: tuple[LeafLayer, ...]  # empty without an MLC
    jaws_mm: np.ndarray  # (samples, 4): x1, x2, y1, y2 as signed positions; ±200 where there is no jaw
    gantry_deg: np.ndarray  # (samples,)
    collimator_deg: np.ndarray  # (samples,)

    @property
    def total_mu(self) -> float:
        return float(self.mu[-1])


@dataclass(frozen=True, eq=False)
class Beam:
    """A beam of a plan that treats."""

    number: int
    name: str
    delivery: Delivery  # one sample per control point
    energy: str = ""  # "6X", "10FFF", …
    machine_name: str = ""
    dose_gy: float | None = None  # per fraction


@dataclass(frozen=True, eq=False)
class Plan:
    uid: str
    label: str
    patient_id: str
    patient_name: str
    beams: tuple[Beam, ...]
    fractions: int | None = None


@dataclass(frozen=True, eq=False)
class LogField:
    """One beam as a log recorded it, with the linac's expected and actual values at the same samples."""

    name: str
    planned: Delivery
    delivered: Delivery
    interval_s: float
    beam_held: np.ndarray  # (samples,), bool
    beam_number: int | None = None
    energy: str = ""


@dataclass(frozen=True, eq=False)
class Log:
    format: str
    kind: Literal["treatment", "imaging"]
    fields: tuple[LogField, ...]
    delivered_at: datetime | None = None  # naive when the file gives the linac's local time
    patient_id: str = ""
    plan_uid: str = ""
    plan_name: str = ""
