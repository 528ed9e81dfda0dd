"""Find the beam that a logged field delivered, from small signatures that can be stored as JSON.

A signature holds the path that a beam takes through a few measures of its leaves, jaws and angles. A log's
expected values lie on its beam's path however much MU was given, and whatever the linac then really did.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, Literal, TypeVar

import numpy as np

from ml_engine.delivery.apertures import openings
from ml_engine.delivery.model import NO_JAW_MM, Delivery, LogField, MachineLog, PlanBeam, RTPlan
from ml_engine.delivery.technique import technique
from ml_engine.identifiers import name_key

Key = TypeVar("Key")

MATCH_MM = 1.0
NEAR_MM = 10.0
OTHER_MU_MM = 3.0  # a shaped field this close to a beam may be that beam, whatever their MU
_MEASURES = 16
_APERTURE, _COLLIMATOR = slice(12), [13, 15]  # of the measures
_UNKNOWN = -32768
_PATH_STEPS, _MEAN_STEPS = 16, 128
_LEAST_BEAM_POINTS, _MOST_BEAM_POINTS = 64, 1000


@dataclass(frozen=True, kw_only=True)
class _Signature:
    version: Literal[1] = 1  # of the measures
    plan_uid: str
    patient_id: str
    name: str
    path: str  # the measures along the beam, packed


@dataclass(frozen=True, kw_only=True)
class FieldSignature(_Signature):
    patient_and_plan: str
    number: int | None
    mu: float | None  # of the whole beam
    shaped: bool
    leaves_in_field: bool
    mean: str | None  # of the measures over MU, packed; None unless the log shows them all


@dataclass(frozen=True, kw_only=True)
class BeamSignature(_Signature):
    number: int
    mu: float
    other_mu: tuple[float, ...] = ()  # in its other fraction groups
    mean: str


class Fit(StrEnum):
    """How a field would compare with a beam, if it delivered it."""

    EXACT = "exact"
    TURNED = "turned"  # the same MU, leaves and jaws at another gantry or collimator angle
    NEAR = "near"
    REMOTE = "remote"  # little but a name or a patient is shared


@dataclass(frozen=True)
class Match(Generic[Key]):
    status: Literal["certain", "doubtful", "none"]
    evidence: str  # names no patient
    candidates: tuple[tuple[Key, str], ...] = ()  # best first, each with its own evidence; one when certain
    fits: tuple[Fit, ...] = ()  # of each candidate

    @property
    def key(self) -> Key | None:
        """The beam, when it is certain."""
        return self.candidates[0][0] if self.status == "certain" else None


def field_signature(log: MachineLog, field: LogField) -> FieldSignature:
    """Summarise a logged field for matching, in under 1 kB. The signature holds the patient's ID."""
    expected = field.planned if field.planned.total_mu > 0 else field.delivered
    states = expected.at_even_mu(_MEAN_STEPS)
    measures = _measures(states)
    wedged = np.ptp(states.jaws_mm[:, 2:], axis=0).max() > 5 and technique(expected) == "dynamic_wedge"
    if wedged:  # its plan holds only the jaws' first position
        measures = measures[:1]
    mu = (
        field.beam_mu or (None if field.is_partial else field.planned.total_mu)
        if field.meter == "mu"
        else None
    )
    return FieldSignature(
        plan_uid=log.plan_uid,
        patient_id=log.patient_id,
        patient_and_plan=log.patient_and_plan,
        number=field.beam_number,
        name=field.name,
        mu=mu,
        shaped=_is_shaped(states),
        leaves_in_field=_leaves_in_field(states),
        path=_pack(measures[:: _MEAN_STEPS // _PATH_STEPS]),
        mean=None if field.is_partial or wedged or field.meter == "gantry" else _pack(measures.mean(axis=0)),
    )


def beam_signature(plan: RTPlan, beam: PlanBeam) -> BeamSignature:
    """Summarise a plan's beam for matching, in about 8 kB for an arc. The signature holds the patient's ID."""
    delivery = beam.delivery
    steps = len(delivery.mu) - 1
    # The measures bend between control points where a jaw moves, so few points are filled in.
    count = min(steps * -(-_LEAST_BEAM_POINTS // steps), _MOST_BEAM_POINTS)
    path = np.round(_measures(delivery.at(np.linspace(0, steps, count + 1))), 2)
    moved = np.r_[True, (np.abs(np.diff(path, axis=0)) > 0).any(axis=1)]
    return BeamSignature(
        plan_uid=plan.uid,
        patient_id=plan.patient_id,
        number=beam.number,
        name=beam.name,
        mu=delivery.total_mu,
        other_mu=tuple(group.mu for group in beam.other_groups),
        path=_pack(path[moved]),
        mean=_pack(_measures(delivery.at_even_mu(_MEAN_STEPS)).mean(axis=0)),
    )


def _measures(d: Delivery) -> np.ndarray:
    """(samples, 16), each about in mm: four weighted means of each bank, the jaws, and both angles."""
    measures = np.full((len(d.mu), _MEASURES), np.nan)
    if d.layers:
        layer, (y1, y2) = d.layers[0], d.jaws_mm.T[2:, :, None]
        low, high = layer.boundaries_mm[:-1], layer.boundaries_mm[1:]
        height = np.maximum(np.minimum(y2, high) - np.maximum(y1, low), 1e-6)
        height /= height.sum(axis=1, keepdims=True)
        y = np.pi * (low + high)
        waves = np.column_stack([np.ones_like(y), np.cos(y / 90), np.sin(y / 90), np.sin(y / 31 + 1)])
        measures[:, :8] = np.hstack([(bank * height) @ waves for bank in (layer.x1_mm, layer.x2_mm)])
    # Jaws count half, since a Dynalog's can be a millimetre off.
    measures[:, 8:12] = np.where(np.abs(d.jaws_mm) == NO_JAW_MM, np.nan, d.jaws_mm / 2)
    angles = np.radians([d.gantry_deg, d.collimator_deg]).T
    measures[:, 12:] = np.degrees(np.hstack([np.sin(angles), np.cos(angles)]))
    return measures


def _leaves_in_field(d: Delivery) -> bool:
    left, right, height = openings(d)
    x1, x2, y1, y2 = d.jaws_mm.T
    return bool(((right - left) * height).sum() < 0.98 * ((x2 - x1) * (y2 - y1)).sum())


def _is_shaped(d: Delivery) -> bool:
    """Whether the leaves make more than a fixed rectangle, which any number of plans could share."""
    for layer in d.layers:
        inside = (layer.boundaries_mm[:-1] > d.jaws_mm[:, 2:3] - 1) & (
            layer.boundaries_mm[1:] < d.jaws_mm[:, 3:] + 1
        )
        inside &= layer.x2_mm - layer.x1_mm > 5
        if any(len(np.unique(np.rint(bank[inside] / 2))) > 4 for bank in (layer.x1_mm, layer.x2_mm)):
            return True
    return False


def _pack(measures: np.ndarray) -> str:
    tenths = np.where(np.isnan(measures), _UNKNOWN, np.rint(measures * 10))
    return base64.b64encode(tenths.astype("<i2").tobytes()).decode()


def unpack(text: str) -> np.ndarray:
    """A signature's ``path`` or ``mean`` as (points, measures), with NaN for what is unknown."""
    tenths = np.frombuffer(base64.b64decode(text), "<i2").reshape(-1, _MEASURES)
    return np.where(tenths == _UNKNOWN, np.nan, tenths / 10)


def _distance_mm(points: np.ndarray, path: np.ndarray) -> float:
    """How far the points lie from the path, in the measure that differs most; one stray point is let off."""
    known = ~(np.isnan(points).any(axis=0) | np.isnan(path).any(axis=0))
    points, path = points[:, known], path[:, known]
    outside = np.maximum(path.min(axis=0) - points, points - path.max(axis=0)).max(axis=1)
    if (least := float(np.median(outside))) > NEAR_MM:
        return least
    steps, offsets = np.diff(path, axis=0, append=path[-1:]), points[:, None] - path
    along = np.clip(np.einsum("psm,sm->ps", offsets, steps) / np.maximum((steps**2).sum(axis=1), 1e-9), 0, 1)
    apart = np.sort(np.abs(offsets - along[..., None] * steps).max(axis=2).min(axis=1))
    return float(apart[-2 if len(apart) > 1 else 0])


def mu_slack(mu: float) -> float:
    """How far two statements of one beam's MU can differ. Some linacs take whole MU."""
    return max(0.55, 0.002 * mu)


def same_geometry(one: FieldSignature, other: FieldSignature, *, both_whole: bool) -> bool:
    """Whether two logged fields delivered the same beam, for want of its plan.

    Parts of a beam share no stretch of its path, so only their MU and collimator can be compared.
    """
    if one.mu and other.mu and abs(one.mu - other.mu) > mu_slack(one.mu):
        return False
    first, second = unpack(one.path), unpack(other.path)
    if not both_whole:
        return _distance_mm(first[:1, _COLLIMATOR], second[:, _COLLIMATOR]) <= MATCH_MM
    if one.mean and other.mean and _distance_mm(unpack(one.mean), unpack(other.mean)) > MATCH_MM:
        return False
    # Both paths are coarse, so a point that a meter's lag moved along one lies a little off the other.
    return max(_distance_mm(first, second), _distance_mm(second, first)) <= 3 * MATCH_MM


@dataclass(frozen=True)
class _Evidence:
    """What a field and one beam have in common. None means that one of them does not say."""

    uid: bool | None
    patient: bool | None
    named: bool  # by number where the log has one, else by name
    mu: bool | None
    distance_mm: float
    turned: bool
    words: str

    @property
    def same_beam(self) -> bool:
        return self.distance_mm <= MATCH_MM and self.mu is not False

    @property
    def fit(self) -> Fit:
        if self.same_beam:
            return Fit.EXACT
        if self.turned:
            return Fit.TURNED
        return Fit.NEAR if self.uid or (self.uid is None and self.distance_mm < NEAR_MM) else Fit.REMOTE


def _weigh(field: FieldSignature, points: np.ndarray, beam: BeamSignature) -> _Evidence:
    uid = field.plan_uid == beam.plan_uid if field.plan_uid and beam.plan_uid else None
    ours, both, theirs = (
        name_key(text) for text in (field.patient_id, field.patient_and_plan, beam.patient_id)
    )
    patient = (
        (ours == theirs if ours else both.startswith(f"{theirs}_")) if theirs and (ours or both) else None
    )
    # A TrueBeam names a beam "<id>:<name>", and a plan may hold either part.
    names = {name_key(field.name), name_key(field.name.partition(":")[0])} - {""}
    by_number = field.number is not None
    named = field.number == beam.number if by_number else name_key(beam.name) in names
    beam_mu = min([beam.mu, *beam.other_mu], key=lambda one: abs(one - (field.mu or 0)))
    mu = abs(field.mu - beam_mu) <= mu_slack(beam_mu) if field.mu else None
    path = unpack(beam.path)
    distance_mm = _distance_mm(points, path)
    if field.leaves_in_field and np.isnan(path[0, 0]):  # and the plan has no MLC
        distance_mm = max(distance_mm, NEAR_MM)
    # A path can hold another beam's, as a field in field holds its open field. The means tell them apart.
    if mu is not False and field.mean and distance_mm <= MATCH_MM:
        distance_mm = max(distance_mm, _distance_mm(unpack(field.mean), unpack(beam.mean)) / 2)
    turned = bool(
        mu
        and field.shaped
        and not np.isnan(path[0, 0])
        and _distance_mm(points[:, _APERTURE], path[:, _APERTURE]) <= MATCH_MM
        and _distance_mm(points, path) > MATCH_MM
    )

    words = [
        f"{'same' if same else 'another'} {what}"
        for what, same in (
            ("plan UID", uid),
            ("patient", patient),
            (f"beam {'number' if by_number else 'name'}", named or None),
        )
        if same is not None
    ]
    if mu is not None:
        words.append(f"same MU ({beam_mu:.1f})" if mu else f"{field.mu:.1f} MU against {beam_mu:.1f}")
    geometry = (
        "agree" if distance_mm <= MATCH_MM else "differ slightly" if distance_mm <= NEAR_MM else "differ"
    )
    words.append(
        "leaves and jaws agree, but at other angles" if turned else f"leaves, jaws and angles {geometry}"
    )
    sentence = ", ".join(words)
    return _Evidence(uid, patient, named, mu, distance_mm, turned, f"{sentence[0].upper()}{sentence[1:]}.")


def match(field: FieldSignature, beams: Mapping[Key, BeamSignature]) -> Match[Key]:
    """Find which of the beams the field delivered, and how certain that is.

    Give the beams of the same plan UID or patient, or when the log names neither, those that ``footprint`` finds.
    """
    points = unpack(field.path)
    has_leaves, shaped = not np.isnan(points[0, 0]), field.shaped
    weighed = [(key, _weigh(field, points, beam)) for key, beam in beams.items()]
    weighed.sort(
        key=lambda pair: (not pair[1].uid, not pair[1].same_beam, not pair[1].named, pair[1].distance_mm)
    )

    def verdict(
        status: Literal["certain", "doubtful"], found: list[tuple[Key, _Evidence]], why: str = ""
    ) -> Match[Key]:
        candidates = tuple((key, evidence.words) for key, evidence in found[:10])
        return Match(status, why or candidates[0][1], candidates, tuple(one.fit for _, one in found[:10]))

    if of_plan := [(key, e) for key, e in weighed if e.uid]:
        # Identity settles it even when the geometry differs: that difference is then a finding.
        named = [(key, e) for key, e in of_plan if e.named]
        fitting = [(key, e) for key, e in named or of_plan if e.same_beam]
        found = named if len(named) == 1 else fitting
        if field.patient_id and any(e.patient is False for _, e in found):
            return verdict("doubtful", found, "The plan UID agrees, but the patient ID does not.")
        if len(found) == 1:
            return verdict("certain", found)
        return verdict(
            "doubtful", found or named or of_plan, "The plan UID agrees, but does not single out a beam."
        )

    fitting = [(key, e) for key, e in weighed if e.same_beam and e.patient is not False]
    fitting = [(key, e) for key, e in fitting if e.patient] or fitting
    if len(fitting) > 1:
        return verdict("doubtful", fitting, f"{len(fitting)} beams fit equally well.")
    # Of patient, MU and a shape of its own, two are needed.
    if fitting and has_leaves and bool(fitting[0][1].patient) + bool(fitting[0][1].mu) + shaped >= 2:
        return verdict("certain", fitting)

    def plausible(e: _Evidence) -> bool:
        if e.turned and e.uid is None and e.patient is not False:
            return True
        if e.patient:
            return e.distance_mm <= NEAR_MM or (e.uid is None and (e.named or bool(e.mu)))
        if e.patient is False:  # a verification copy, or the wrong patient
            return shaped and has_leaves and e.same_beam
        return e.distance_mm <= (NEAR_MM if e.mu else OTHER_MU_MM if shaped else MATCH_MM)

    if near := [(key, e) for key, e in weighed if plausible(e)]:
        return verdict(
            "doubtful",
            near,
            f"No beam fits beyond doubt. The nearest: {near[0][1].words[0].lower()}{near[0][1].words[1:]}",
        )
    return Match("none", "No stored beam fits this field.")
