"""A beam's logged fields and its plan, as irradiations whose sum is the difference between them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ml_engine.beams.shipped import shipped_beam
from ml_engine.delivery.against_plan import groups_delivered, with_plan
from ml_engine.delivery.model import (
    NO_JAW_MM,
    Delivery,
    LeafLayer,
    LogField,
    PlanBeam,
    RTPlan,
    angle_difference,
)
from ml_engine.delivery.wedges import sweeping_jaw, swept_wedge
from ml_engine.dose.irradiation import Irradiation
from ml_engine.dose_check.beam_choice import BeamChoice, energy_of
from ml_engine.dose_check.recalculation import Shot, beams_in_group, shot_of
from ml_engine.errors import InputError

SET_UP_DEG = 3.0  # a couch that is turned no further than this from the plan's angle has lined the patient up
_SAME_WEDGE_DEG = 2.5  # half the step between two wedges


@dataclass(frozen=True, eq=False)
class LoggedField:
    key: str  # the caller's name for it
    beam: int  # the number of the plan's beam that it delivered
    field: LogField  # as its log was read
    alone: bool = False  # whether to work out what its beam alone did to the dose


@dataclass(eq=False)
class BeamDifference:
    shots: list[Shot] = field(default_factory=list)
    given: float = 0.0  # the share of the beam's MU
    unassessed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def groups_of(plan: RTPlan, fields: Sequence[LoggedField]) -> tuple[dict[int, list[LoggedField]], list[str]]:
    """The fields by the fraction group that they delivered, in as few groups as will do, and any doubt."""
    beams = {beam.number: beam for beam in plan.beams}
    if unknown := {each.beam for each in fields} - beams.keys():
        raise InputError(f"the plan has no beam {min(unknown)}")
    possible = {each: groups_delivered(each.field, beams[each.beam]) for each in fields}
    found: dict[int, list[LoggedField]] = {}
    doubts = []
    while possible:
        served: dict[int, list[LoggedField]] = {}
        for each, groups in possible.items():
            for group in groups:
                served.setdefault(group.fraction_group, []).append(each)
        ranks = {n: (-len(own), len(beams_in_group(plan, n))) for n, own in served.items()}
        best, *equals = (n for n in sorted(served) if ranks[n] == min(ranks.values()))
        found[best] = served[best]
        for each in served[best]:
            if len({group.mu for group in possible.pop(each) if group.fraction_group in (best, *equals)}) > 1:
                doubts.append(
                    f"The logs cannot tell which fraction group's MU were given; those of group {best} are taken."
                )
    return found, list(dict.fromkeys(doubts))


def difference(
    beam: PlanBeam,
    fields: Sequence[LogField],
    beams: BeamChoice,
    position: str,
    *,
    is_due: bool,
    began_unlogged: bool = False,
) -> BeamDifference:
    """What was delivered, less the planned beam if it was due. A beam without fields was missed.

    With ``began_unlogged``, what came before its first field was given as planned.
    """
    _, planned = shot_of(beam, beams, position, -1.0)
    fields = [with_plan(each, beam) for each in fields]
    if any(each.meter != "mu" for each in fields):
        shots = [] if is_due else [(beam.boluses, replace(planned, weight=1.0))]
        return BeamDifference(
            shots, 1.0, [f"The log of beam {beam.number} does not give the MU of the plan's arc."]
        )
    if fields:
        planned = replace(planned, delivery=_on_the_logs_head(planned.delivery, fields[0].planned))
    result, plan_mu = BeamDifference(), beam.delivery.total_mu
    irradiations = [planned] * is_due
    if began_unlogged and (start_mu := min(each.start_mu for each in fields)):
        irradiations.append(replace(planned, delivery=planned.delivery.between(0, start_mu), weight=1.0))
        result.unassessed.append(f"The start of beam {beam.number} has no log, and is taken as planned.")
    for each in fields:
        irradiations.append(_delivered(each, beam, planned, result))
        if each.truncated:  # the beam went on unrecorded, to its end or to where another log resumes it
            seen_mu = each.start_mu + each.planned.total_mu
            until_mu = min(
                (other.start_mu for other in fields if other.start_mu > each.start_mu), default=plan_mu
            )
            if until_mu > seen_mu:
                irradiations.append(
                    replace(planned, delivery=planned.delivery.between(seen_mu, until_mu), weight=1.0)
                )
            result.unassessed.append(f"The log of beam {beam.number} ends before the beam does.")
    result.shots = [(beam.boluses, each) for each in irradiations]
    result.given = sum(each.delivery.total_mu for each in irradiations if each.weight > 0) / plan_mu
    return result


def _on_the_logs_head(planned: Delivery, logged: Delivery) -> Delivery:
    """The plan without the jaws that the linac lacks. An Agility has no X jaws and a Halcyon none at all.

    Their plans may state them all the same, and where such a jaw shapes the field, the leaves stand in its place.
    """
    absent = (abs(logged.jaws_mm) == NO_JAW_MM).all(axis=0)
    if not (absent[:2].all() and logged.layers):
        return planned
    low_mm, high_mm = planned.jaws_mm[:, :1], planned.jaws_mm[:, 1:2]
    layers = []
    for layer in planned.layers:
        is_seen = (layer.x1_mm < high_mm) & (layer.x2_mm > low_mm)
        banks_mm = (
            np.where(is_seen, bank.clip(low_mm, high_mm), bank) for bank in (layer.x1_mm, layer.x2_mm)
        )
        layers.append(LeafLayer(layer.boundaries_mm, *banks_mm))
    for layer in () if layers else logged.layers:
        pairs = np.ones(len(layer.boundaries_mm) - 1)
        layers.append(LeafLayer(layer.boundaries_mm, low_mm * pairs, high_mm * pairs))
    return replace(
        planned, layers=tuple(layers), jaws_mm=np.where(absent, logged.jaws_mm[0], planned.jaws_mm)
    )


def _delivered(logged: LogField, beam: PlanBeam, planned: Irradiation, result: BeamDifference) -> Irradiation:
    """The field as it was given. Whatever its log does not record was as planned."""
    delivery, model = logged.delivered, planned.beam
    scale = logged.planned.total_mu / delivery.total_mu if delivery.total_mu > 0 else 1.0
    as_planned = planned.delivery.at(planned.delivery.index_at(logged.start_mu + delivery.mu * (scale or 1)))
    if delivery.wedge_in is not None and delivery.wedge_in.any() and not planned.wedge:
        raise InputError(
            f"beam {beam.number} was given through a wedge that its plan lacks, which is not modelled"
        )
    wedge_in = as_planned.wedge_in if delivery.wedge_in is None else delivery.wedge_in
    delivery = replace(delivery, couch_deg=_couch_deg(logged, as_planned), wedge_in=wedge_in)
    if beam.dynamic_wedge and not np.ptp(beam.delivery.jaws_mm, axis=0).any():
        delivery = replace(delivery, jaws_mm=_swept_jaws_mm(logged, beam, as_planned, result))
    if logged.energy and logged.energy != energy_of(beam):
        model = shipped_beam(logged.energy, model.mlc).model_copy(update={"leaves": model.leaves})
        result.notes.append(f"Beam {beam.number} was given at {logged.energy}, which took the shipped beam.")
    if logged.log_format == "dynalog":
        result.notes.append("A Dynalog records no MU, so an error in them would not show.")
    return replace(planned, delivery=delivery, beam=model, weight=1.0)


def _couch_deg(logged: LogField, as_planned: Delivery) -> np.ndarray | None:
    if (couch_deg := logged.delivered.couch_deg) is None:
        return as_planned.couch_deg
    planned_deg = np.zeros(len(couch_deg)) if as_planned.couch_deg is None else as_planned.couch_deg
    senses = (couch_deg,) if logged.couch_sense_known else (couch_deg, -couch_deg % 360)
    apart_deg = [float(np.median(abs(angle_difference(each, planned_deg)))) for each in senses]
    return as_planned.couch_deg if min(apart_deg) <= SET_UP_DEG else senses[int(np.argmin(apart_deg))]


def _swept_jaws_mm(
    logged: LogField, beam: PlanBeam, as_planned: Delivery, result: BeamDifference
) -> np.ndarray:
    """The jaws of a dynamic wedge, whose planned sweep is only a model of the linac's own table.

    If the linac meant to make the planned wedge, the model's small error must not count as the linac's.
    """
    assert beam.dynamic_wedge
    jaws_mm, jaw = logged.delivered.jaws_mm.copy(), sweeping_jaw(beam.dynamic_wedge)
    if logged.log_format != "trajectory":
        result.unassessed.append(
            f"The log of beam {beam.number} does not follow the jaw of its dynamic wedge."
        )
        jaws_mm[:, jaw] = as_planned.jaws_mm[:, jaw]
    elif (meant := swept_wedge(logged, beam.energy)) and not logged.is_partial:
        planned_deg = beam.dynamic_wedge.angle_deg or 0
        same_angle = abs((meant.angle_deg or planned_deg) - planned_deg) <= _SAME_WEDGE_DEG
        start_mm = logged.planned.at_even_mu(100).jaws_mm[0, jaw]
        if same_angle and meant.orientation_deg == beam.dynamic_wedge.orientation_deg:
            # An error in where the sweep starts is kept.
            off_mm = (start_mm - as_planned.jaws_mm[0, jaw]) * (
                as_planned.jaws_mm[:, jaw] == as_planned.jaws_mm[0, jaw]
            )
            jaws_mm[:, jaw] += as_planned.jaws_mm[:, jaw] + off_mm - logged.planned.jaws_mm[:, jaw]
    return jaws_mm
