"""The vendor-free form of plans and logs: mm at isocentre, IEC 61217, cumulative MU."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import date, datetime
from typing import Literal

import numpy as np

from ml_engine.patient.roles import StatedDose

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
    couch_deg: np.ndarray | None = None  # (samples,); None where the file does not state it
    # (samples,), bool: whether a wedge is in the beam from each sample to the next; None where nothing says
    wedge_in: np.ndarray | None = None

    @property
    def total_mu(self) -> float:
        return float(self.mu[-1])

    @property
    def banks_mm(self) -> list[np.ndarray]:
        """The leaf positions of each bank of each layer."""
        return [bank for layer in self.layers for bank in (layer.x1_mm, layer.x2_mm)]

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
        angles_deg = turn(self.gantry_deg), turn(self.collimator_deg)
        couch_deg = None if self.couch_deg is None else turn(self.couch_deg)
        wedge_in = None if self.wedge_in is None else self.wedge_in[low]
        return Delivery(mix(self.mu), layers, mix(self.jaws_mm), *angles_deg, couch_deg, wedge_in)

    def scaled_to(self, total_mu: float) -> "Delivery":
        """The same motion with another total of MU."""
        if total_mu <= 0 or math.isclose(total_mu, self.total_mu, rel_tol=1e-6):
            return self
        return replace(self, mu=self.mu * (total_mu / self.total_mu))

    def index_at(self, mu: np.ndarray) -> np.ndarray:
        """The fractional sample numbers at which these MU are reached."""
        return np.interp(mu, self.mu, np.arange(len(self.mu)))

    def at_even_mu(self, count: int) -> "Delivery":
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


def rotation_deg(angles_deg: np.ndarray) -> np.ndarray:
    """How far an axis has turned since its first sample, counted on past 360°."""
    return np.r_[0, np.cumsum(angle_difference(angles_deg[1:], angles_deg[:-1]))]


@dataclass(frozen=True)
class BeamInGroup:
    """What a beam gives in each fraction of one fraction group."""

    fraction_group: int  # the group's place in the plan, from 1
    mu: float
    dose_gy: float | None = None


@dataclass(frozen=True)
class DosePoint:
    """A point at which the plan states a beam's dose."""

    position_mm: tuple[float, ...]  # DICOM patient coordinates
    share: float = 1.0  # of the beam's `dose_gy`


@dataclass(frozen=True)
class Wedge:
    """A wedge of metal. A motorised one is in the beam for only part of its MU: see ``Delivery.wedge_in``."""

    kind: Literal["physical", "motorised"]
    name: str = ""  # its ID
    angle_deg: float | None = None
    orientation_deg: float | None = None  # IEC 61217: at 0 its thin edge points along the collimator's +y


@dataclass(frozen=True)
class DynamicWedge:
    angle_deg: float | None = None
    orientation_deg: float | None = None  # IEC 61217: at 0 its thin edge points along the collimator's +y


@dataclass(frozen=True, eq=False)
class PlanBeam:
    """A treatment beam of a plan. Its MU and dose are those of the first fraction group that gives it."""

    number: int
    name: str
    delivery: Delivery  # one sample per control point
    energy: str = ""  # "6X", "10FFF", "9E", …
    machine_name: str = ""
    dose_gy: float | None = None  # per fraction
    radiation: str = "PHOTON"
    modifiers: tuple[str, ...] = ()  # what the fluence leaves out: "wedge", "dynamic wedge", "block", …
    isocentre_mm: tuple[float, ...] | None = None  # DICOM patient coordinates
    fraction_group: int = 1  # beams of one group are delivered in the same fractions
    other_groups: tuple[BeamInGroup, ...] = ()
    dynamic_wedge: DynamicWedge | None = None
    patient_position: str = ""  # "HFS", "FFP", …
    other_settings: str = ""  # a hash of the rest that the plan sets, such as accessories and the dose rate
    wedge: Wedge | None = None
    dose_point: DosePoint | None = None
    boluses: tuple[int, ...] = ()  # the numbers of their structures; 0 for a bolus that names none
    states_fluence_mode: bool = True  # if not, `energy` takes the beam to be flattened
    dose_rate_mu_per_min: float | None = None  # at the first control point
    # What else shapes its dose and has no place here, such as "a tilted couch". No dose may be calculated.
    unmodelled: tuple[str, ...] = ()

    @property
    def groups(self) -> tuple[BeamInGroup, ...]:
        """Every fraction group that gives this beam, with its MU there."""
        return (BeamInGroup(self.fraction_group, self.delivery.total_mu, self.dose_gy), *self.other_groups)

    def in_group(self, fraction_group: int) -> "PlanBeam":
        """The beam as that one group gives it."""
        (group,) = (one for one in self.groups if one.fraction_group == fraction_group)
        delivery = self.delivery.scaled_to(group.mu)
        return replace(
            self, delivery=delivery, dose_gy=group.dose_gy, fraction_group=fraction_group, other_groups=()
        )


@dataclass(frozen=True, eq=False)
class PlanHeader:
    """What an RT Plan states apart from its beams."""

    uid: str
    label: str
    patient_id: str
    patient_name: str
    _: KW_ONLY
    intent: str = ""  # as DICOM has it: "CURATIVE", "VERIFICATION", "MACHINE_QA", …
    approval: str = ""  # "APPROVED", "UNAPPROVED" or "REJECTED"
    frame_of_reference_uid: str = ""
    structure_set_uid: str = ""
    doses: tuple[StatedDose, ...] = ()  # its prescriptions and organ limits


@dataclass(frozen=True, eq=False)
class RTPlan(PlanHeader):
    beams: tuple[PlanBeam, ...]
    # The fractions planned for each group that has a treatment beam; None where the plan does not say.
    fractions_by_group: Mapping[int, int | None] = field(default_factory=dict)
    # Why a beam that may treat is not among `beams`. Never clear such a plan.
    unread_beams: tuple[str, ...] = ()
    planned_on: date | None = None
    verifies: tuple[str, ...] = ()  # the UIDs of the plans that this one is a verification copy of
    group_numbers: Mapping[int, int] = field(
        default_factory=dict
    )  # by which a dose names each fraction group

    @property
    def fractions(self) -> int | None:
        """The fractions of all groups together, or None unless each states its own."""
        counts = self.fractions_by_group.values()
        return sum(filter(None, counts)) if counts and all(counts) else None

    @property
    def is_verification(self) -> bool:
        """Whether it is a copy made to measure a plan. Not every such copy names its plan."""
        return self.intent == "VERIFICATION" or bool(self.verifies)

    @property
    def fingerprint(self) -> str:
        """A hash of what the plan delivers: equal for a re-export, different once any of it has changed."""
        digest = hashlib.sha256(repr(sorted(self.fractions_by_group.items())).encode())
        for beam in sorted(self.beams, key=lambda beam: beam.number):
            d = beam.delivery
            names = beam.energy, beam.radiation, beam.machine_name, beam.patient_position, beam.other_settings
            digest.update(repr((beam.number, names, sorted(beam.modifiers), beam.dynamic_wedge)).encode())
            groups = np.array([(group.fraction_group, group.mu) for group in beam.groups])
            leaves = [values for one in d.layers for values in (one.boundaries_mm, one.x1_mm, one.x2_mm)]
            for values in (groups, d.mu, d.jaws_mm, np.array(beam.isocentre_mm or ()), *leaves):
                digest.update(repr(values.shape).encode() + _hundredths(values).tobytes())
            for angles_deg in (d.gantry_deg, d.collimator_deg, d.couch_deg):
                digest.update(b"-" if angles_deg is None else (_hundredths(angles_deg) % 36000).tobytes())
        return digest.hexdigest()


def _hundredths(values: np.ndarray) -> np.ndarray:
    return np.rint(values * 100).astype("<i8")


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
    couch_sense_known: bool = True  # false where the log's scale may count couch angles the other way round

    @property
    def stops_early(self) -> bool:
        """Whether the delivery, or the recording of it, ends before the beam does."""
        return self.interrupted or self.truncated

    @property
    def is_partial(self) -> bool:
        """Whether it covers only part of its beam, because it stops early or resumes one."""
        return self.stops_early or bool(self.start_mu)


@dataclass(frozen=True, eq=False)
class MachineLog:
    """A delivery log as read from a linac's files, whatever their format."""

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
