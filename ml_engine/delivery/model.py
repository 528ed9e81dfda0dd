"""The vendor-free form of plans and logs: mm at isocentre, IEC 61217, cumulative MU."""

import hashlib
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Literal

import numpy as np

NO_JAW_MM = 200.0

LogFormat = Literal["trajectory", "dynalog", "trf"]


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

    def at(self, index: np.ndarray) -> "Delivery":
        """The states at fractional sample numbers. MU still counts from this delivery's start."""
        index = np.clip(index, 0, len(self.mu) - 1)
        low = index.astype(np.intp)
        high = np.minimum(low + 1, len(self.mu) - 1)
        part = index - low

        def mix(values: np.ndarray) -> np.ndarray:
            start = values[low]
            share = part if values.ndim == 1 else part[:, None].astype(np.result_type(values, np.float32))
            return start + (values[high] - start) * share

        def turn(angles_deg: np.ndarray) -> np.ndarray:
            return (angles_deg[low] + angle_difference(angles_deg[high], angles_deg[low]) * part) % 360

        layers = tuple(LeafLayer(one.boundaries_mm, mix(one.x1_mm), mix(one.x2_mm)) for one in self.layers)
        return Delivery(
            mix(self.mu), layers, mix(self.jaws_mm), turn(self.gantry_deg), turn(self.collimator_deg)
        )

    def index_at(self, mu: np.ndarray) -> np.ndarray:
        """The fractional sample numbers at which these MU are reached."""
        return np.interp(mu, self.mu, np.arange(len(self.mu)))

    def looks(self, count: int) -> "Delivery":
        """The states at even steps of MU, which make control points and log samples comparable."""
        return self.at(self.index_at((np.arange(count) + 0.5) / count * self.total_mu))

    def between(self, start_mu: float, end_mu: float) -> "Delivery":
        """The part delivered between two meter readings, counted from 0."""
        first, last = self.index_at(np.array([start_mu, end_mu]))
        part = self.at(np.r_[first, np.arange(np.floor(first) + 1, last), last])
        return replace(part, mu=part.mu - part.mu[0])


def angle_difference(a_deg: np.ndarray, b_deg: np.ndarray) -> np.ndarray:
    """``a − b`` the short way round."""
    difference = a_deg - b_deg
    return difference - 360 * np.rint(difference / 360)


@dataclass(frozen=True, eq=False)
class Beam:
    """A beam of a plan that treats."""

    number: int
    name: str
    delivery: Delivery  # one sample per control point
    energy: str = ""  # "6X", "10FFF", "9E", …
    machine_name: str = ""
    dose_gy: float | None = None  # per fraction
    radiation: str = "PHOTON"
    modifiers: tuple[str, ...] = ()  # what the fluence leaves out: "wedge", "dynamic wedge", "block", …
    couch_deg: float = 0.0
    isocentre_mm: tuple[float, ...] | None = None  # DICOM patient coordinates
    fraction_group: int = 1  # beams of one group are delivered in the same fractions


@dataclass(frozen=True, eq=False)
class Plan:
    uid: str
    label: str
    patient_id: str
    patient_name: str
    beams: tuple[Beam, ...]
    fractions: int | None = None  # of all fraction groups together
    # Why a beam that may treat is not among `beams`. Never clear such a plan.
    unread_beams: tuple[str, ...] = ()
    planned_on: date | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of what the plan delivers: equal for a re-export, different once a beam has changed."""
        digest = hashlib.sha256()
        for beam in sorted(self.beams, key=lambda beam: beam.number):
            d = beam.delivery
            digest.update(repr((beam.number, beam.energy, sorted(beam.modifiers), len(d.mu))).encode())
            leaves = [values for one in d.layers for values in (one.boundaries_mm, one.x1_mm, one.x2_mm)]
            setup = np.array([beam.couch_deg, *(beam.isocentre_mm or ())])
            for values in (d.mu, d.jaws_mm, d.gantry_deg, d.collimator_deg, setup, *leaves):
                digest.update(np.rint(values * 100).astype("<i8").tobytes())
        return digest.hexdigest()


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
    log_format: LogFormat = "trajectory"
    beam_mu: float | None = None  # the whole beam's MU, where the log states it
    start_mu: float = 0.0  # delivered before this log began, when it resumes an interrupted beam
    # What the `mu` arrays hold. A Dynalog has only the fraction of the beam, from 0 to 1, and for an arc
    # not even that: there they hold the fraction of the gantry's travel, and the plan must give the dose.
    meter: Literal["mu", "fraction", "gantry"] = "mu"
    interrupted: bool = False  # the log itself says that the beam stopped early
    beams_not_started: int = 0  # further beams that the log lists and never reached
    truncated: bool = False  # the recording stopped before the beam did
    mlc_known: bool = True  # false when the log cannot tell the leaf widths and nobody named the MLC


@dataclass(frozen=True, eq=False)
class Log:
    format: str  # a LogFormat
    kind: Literal["treatment", "imaging"]
    fields: tuple[LogField, ...]  # empty for imaging
    delivered_at: datetime | None = None  # naive when the file gives the linac's local time
    patient_id: str = ""
    plan_uid: str = ""
    plan_name: str = ""
    patient_name: str = ""
    machine_serial: str = ""
    version: str = ""
    mlc: str = ""  # a key of ml_engine.delivery.mlc.MLCS, or empty when the log cannot tell
    truncated: bool = False
    imaging_mu: float = 0.0
    # "<patient>_<plan>" from the file name, where underscores hide which part is the patient's ID
    patient_and_plan: str = ""
    notes: tuple[str, ...] = ()
