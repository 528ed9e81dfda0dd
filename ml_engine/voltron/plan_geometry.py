"""What a plan asks the dose model to predict, and whether the model covers it."""

from dataclasses import dataclass

import numpy as np

from ml_engine.delivery.outline import BeamOutline, PlanOutline
from ml_engine.errors import InputError
from ml_engine.patient.dose import MAX_DOSE_GY
from ml_engine.patient.grid import Vector, vector
from ml_engine.patient.positions import signs_of
from ml_engine.patient.roles import StatedDose
from ml_engine.planning.case import is_coplanar
from ml_engine.voltron.geometry import SOURCE_DISTANCE_MM, canonical, check_coverage

SAME_ISOCENTRE_MM = 1.0


@dataclass(frozen=True)
class PlanGeometry:
    """A plan's beam directions and isocentre, with the doses that it states."""

    label: str
    doses: tuple[StatedDose, ...] = ()
    gantry_deg: tuple[float, ...] = ()  # empty when refused
    isocentre_mm: Vector | None = None  # on the couch, like the case's grid
    refusal: str = ""  # why the model does not cover its beams
    caution: str = ""


def geometry_of(plan: PlanOutline, position: str) -> PlanGeometry:
    """A plan's geometry on a CT in ``position``. Beams that the model does not cover give a ``refusal``."""
    label, doses = plan.label or "Plan", tuple(one for one in plan.doses if one.dose_gy <= MAX_DOSE_GY)
    # Before its dose is computed, all of a plan's beams may have 0 MU.
    beams = [beam for beam in plan.beams if not beam.has_zero_mu] or list(plan.beams)
    try:
        if plan.has_ion_beams:
            raise InputError("the model covers photon beams, not proton or ion beams")
        gantry_deg = _gantry_angles(beams)
        if others := sorted(plan.patient_positions - {position}):
            raise InputError(f"the plan's patient position is {others[0]}, and the CT's is {position}")
        return PlanGeometry(label, doses, gantry_deg, _isocentre(beams, position), caution=_caution(beams))
    except InputError as error:
        return PlanGeometry(label, doses, refusal=str(error))


def _gantry_angles(beams: list[BeamOutline]) -> tuple[float, ...]:
    if not beams:
        raise InputError("the plan has no external treatment beam")
    directions = [canonical(beam.gantry_deg) for beam in beams]
    if not all(directions):
        raise InputError("a beam has no gantry angle")
    gantry_deg = check_coverage(
        (angles[0] for angles in directions),
        couch_deg=[angle for beam in beams for angle in beam.couch_deg],
        radiation=[beam.radiation for beam in beams],
        arcs=any(len(angles) > 1 for angles in directions) or any(beam.gantry_turns for beam in beams),
    )
    for beam in beams:
        if not all(map(is_coplanar, beam.tilts_deg)):
            raise InputError("the model covers coplanar beams, and one is pitched or rolled")
        distance_mm = beam.source_distance_mm or SOURCE_DISTANCE_MM
        if abs(distance_mm - SOURCE_DISTANCE_MM) > 1:
            raise InputError(f"the model covers a source 1000 mm from the axis, not {distance_mm:g} mm")
    return gantry_deg


def _isocentre(beams: list[BeamOutline], position: str) -> Vector | None:
    if not len(centres_mm := np.array([beam.isocentre_mm for beam in beams if beam.isocentre_mm])):
        return None
    if np.ptp(centres_mm, axis=0).max() > SAME_ISOCENTRE_MM:
        raise InputError("the model covers one isocentre, and the plan has several")
    return vector(centres_mm[0, ::-1] * signs_of(position))


def _caution(beams: list[BeamOutline]) -> str:
    cautions = []
    if energies := sorted({beam.energy for beam in beams} - {"", "6X"}):
        named = " and ".join(energy.replace("X", " MV") for energy in energies)
        cautions.append(f"the plan has {named} beams, and the model's physics is flattened 6 MV")
    if modifiers := sorted({name for beam in beams for name in beam.modifiers}):
        cautions.append(f"the model leaves out the plan's {' and '.join(modifiers)}")
    return "; ".join(cautions)
