"""One beam as the engine takes it, and what the engine refuses."""

from dataclasses import dataclass, replace

import numpy as np

from ml_engine.beams.model import BeamModel, WedgeModel
from ml_engine.delivery.mlc import MLCS, identify_mlc
from ml_engine.delivery.model import Delivery, PlanBeam
from ml_engine.delivery.wedges import with_sweep
from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector, vector
from ml_engine.patient.positions import signs_of

MOTORISED = "motorised"  # the name of a beam model's motorised wedge
_MODELLED = {"wedge", "dynamic wedge", "bolus"}  # a bolus is part of the medium


@dataclass(frozen=True)
class PlacedWedge:
    model: WedgeModel
    orientation_deg: float = 0.0  # IEC 61217: at 0 its thin edge points along the collimator's +y


@dataclass(frozen=True, eq=False)
class Irradiation:
    delivery: Delivery
    beam: BeamModel
    isocentre_mm: Vector  # (z, y, x), as the patient lies on the couch
    weight: float = 1.0  # a factor on its MU; a negative one takes dose away
    wedge: PlacedWedge | None = None  # in the beam throughout, unless the delivery says when


def irradiation_of(
    plan_beam: PlanBeam,
    beam: BeamModel,
    position: str,
    *,
    delivery: Delivery | None = None,
    weight: float = 1.0,
) -> Irradiation:
    """A plan's beam, or a log's ``delivery`` of it. What cannot be modelled raises InputError."""
    if reason := refusal(plan_beam, beam):
        raise InputError(reason)
    planned = plan_beam.delivery
    if delivery is None or delivery is planned:
        delivery = planned
        if plan_beam.dynamic_wedge:
            delivery = with_sweep(planned, plan_beam.dynamic_wedge, plan_beam.energy)
    else:
        delivery = _completed(delivery, planned)
    isocentre_mm = vector(np.array(plan_beam.isocentre_mm or (0.0, 0.0, 0.0))[::-1] * signs_of(position))
    wedge = None
    if plan_beam.wedge and (model := _wedge_model(plan_beam, beam)):
        wedge = PlacedWedge(model, plan_beam.wedge.orientation_deg or 0.0)
    return Irradiation(delivery, beam, isocentre_mm, weight, wedge)


def _completed(logged: Delivery, planned: Delivery) -> Delivery:
    """What a log does not record is taken to have been as planned."""
    if logged.couch_deg is None or (logged.wedge_in is None and planned.wedge_in is not None):
        as_planned = planned.at(planned.index_at(logged.mu))
        if logged.couch_deg is None:
            logged = replace(logged, couch_deg=as_planned.couch_deg)
        if logged.wedge_in is None:
            logged = replace(logged, wedge_in=as_planned.wedge_in)
    return logged


def refusal(plan_beam: PlanBeam, beam: BeamModel) -> str:
    """Why this beam cannot be calculated with this model, or "" if it can."""
    reason = _reason(plan_beam, beam)
    return f"beam {plan_beam.number} {reason}" if reason else ""


def _reason(plan_beam: PlanBeam, beam: BeamModel) -> str:
    if plan_beam.radiation != "PHOTON":
        return f"is of {plan_beam.radiation.lower()}s, and only photons are modelled"
    if plan_beam.energy != beam.energy:
        return f"has the energy {plan_beam.energy or 'unstated'}, and the beam model is for {beam.energy}"
    if unmodelled := sorted(set(plan_beam.modifiers) - _MODELLED):
        return f"has {' and '.join(f'a {each}' for each in unmodelled)}, which is not modelled"
    if layers := plan_beam.delivery.layers:
        mlc = identify_mlc([layer.boundaries_mm for layer in layers])
        if mlc != beam.mlc:
            has = f"the {MLCS[mlc].label} MLC" if mlc else "an unknown MLC"
            return f"has {has}, and the beam model is for the {MLCS[beam.mlc].label}"
    if "dynamic wedge" in plan_beam.modifiers:
        dynamic = plan_beam.dynamic_wedge
        if not dynamic or dynamic.angle_deg is None or dynamic.orientation_deg is None:
            return "has a dynamic wedge whose angle or direction is not stated"
    if "wedge" in plan_beam.modifiers or plan_beam.wedge:
        wedge = plan_beam.wedge
        if not wedge or wedge.orientation_deg is None:
            return "has a wedge whose kind or direction is not stated"
        if not _wedge_model(plan_beam, beam):
            named = (
                "a motorised wedge"
                if wedge.kind == MOTORISED
                else f"the wedge {wedge.name or 'without an ID'}"
            )
            return f"has {named}, and the beam model was not fitted to its scans"
    return ""


def _wedge_model(plan_beam: PlanBeam, beam: BeamModel) -> WedgeModel | None:
    wedge = plan_beam.wedge
    return beam.wedge_named(MOTORISED if wedge.kind == MOTORISED else wedge.name) if wedge else None
