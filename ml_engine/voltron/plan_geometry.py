"""The fields of an RT Plan, for which the dose model is asked to predict."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ml_engine.delivery.outline import BeamOutline, PlanOutline
from ml_engine.errors import InputError
from ml_engine.patient.dose import MAX_DOSE_GY
from ml_engine.patient.grid import Vector, vector
from ml_engine.patient.positions import signs_of
from ml_engine.patient.roles import StatedDose
from ml_engine.planning.fields import Field, Geometry, energy_named, geometry_from
from ml_engine.voltron.geometry import SOURCE_DISTANCE_MM

SAME_ISOCENTRE_MM = 1.0
LEVEL_DEG = 0.5  # within which an axis counts as not turned
MAX_TILT_DEG = 3.0  # the range of a six-axis couch, which corrects a set-up and aims no beam


@dataclass(frozen=True)
class PlanGeometry:
    """A plan's fields and isocentre, with the doses that it states."""

    label: str
    doses: tuple[StatedDose, ...] = ()
    fields: Geometry = ()  # empty when refused. Each has an isocentre only if the plan has several.
    isocentre_mm: Vector | None = None  # the first; on the couch, like the case's grid
    refusal: str = ""  # why its dose cannot be predicted
    caution: str = ""
    energy: str = ""  # of most of its beams
    mlc: str = ""  # blank if it has none, or one of no standard model
    fractions: int | None = None  # of all its groups together, if each states them

    def fields_for(self, energy: str) -> Geometry:
        """The fields as they would be typed where ``energy`` is the usual one."""
        fields = [replace(field, energy="") if field.energy == energy else field for field in self.fields]
        return geometry_from(fields) if fields else ()


def geometry_of(plan: PlanOutline, position: str) -> PlanGeometry:
    """A plan's geometry on a CT in ``position``. Beams that cannot be predicted give a ``refusal``."""
    label, doses = plan.label or "Plan", tuple(one for one in plan.doses if one.dose_gy <= MAX_DOSE_GY)
    # Before its dose is computed, all of a plan's beams may have 0 MU.
    beams = [beam for beam in plan.beams if not beam.has_zero_mu] or list(plan.beams)
    try:
        _check(plan, beams, position)
        centres_mm = _isocentres(beams, position)
        has_several = len(set(centres_mm) - {None}) > 1
        fields = geometry_from(
            _field(beam, centre_mm if has_several else None)
            for beam, centre_mm in zip(beams, centres_mm, strict=True)
        )
    except InputError as error:
        return PlanGeometry(label, doses, refusal=str(error))
    return PlanGeometry(
        label,
        doses,
        fields,
        next(filter(None, centres_mm), None),
        caution=_caution(beams),
        energy=_commonest([_energy(beam) for beam in beams]),
        mlc=_commonest([beam.mlc for beam in beams]),
        fractions=_fractions(plan),
    )


def _check(plan: PlanOutline, beams: list[BeamOutline], position: str) -> None:
    if plan.has_ion_beams:
        raise InputError("the model covers photon beams, not proton or ion beams")
    if not beams:
        raise InputError("the plan has no external treatment beam")
    if kinds := {beam.radiation.lower() for beam in beams} - {"photon"}:
        raise InputError(f"the model covers photon beams, not {' or '.join(sorted(kinds))} beams")
    if others := sorted(plan.patient_positions - {position}):
        raise InputError(f"the plan's patient position is {others[0]}, and the CT's is {position}")
    for beam in beams:
        if beam.mlc == "mridian":
            raise InputError("the MRIdian's magnetic field is not modelled")
        if not beam.gantry_deg:
            raise InputError(f"beam {beam.number} has no gantry angle")
        if _furthest_deg(beam.couch_deg, *beam.couch_deg[:1]) > LEVEL_DEG:
            raise InputError(f"the couch turns during beam {beam.number}, which the model does not cover")
        if _furthest_deg(beam.table_top_deg) > LEVEL_DEG or _furthest_deg(beam.tilts_deg) > MAX_TILT_DEG:
            raise InputError(f"beam {beam.number} has a pitched, rolled or turned table top or gantry")
        distance_mm = beam.source_distance_mm or SOURCE_DISTANCE_MM
        if abs(distance_mm - SOURCE_DISTANCE_MM) > 1:
            raise InputError(f"the model covers a source 1000 mm from the axis, not {distance_mm:g} mm")


def _furthest_deg(angles_deg: tuple[float, ...], from_deg: float = 0.0) -> float:
    return max((abs((angle - from_deg + 180) % 360 - 180) for angle in angles_deg), default=0.0)


def _field(beam: BeamOutline, isocentre_mm: Vector | None) -> Field:
    back_deg, on_deg = beam.turn_deg
    couch_deg = beam.couch_deg[0] if _furthest_deg(beam.couch_deg) > LEVEL_DEG else 0.0
    if on_deg - back_deg <= LEVEL_DEG:
        back_deg = on_deg = 0.0
    return Field(
        beam.gantry_deg[0] + back_deg, min(on_deg - back_deg, 360), couch_deg, isocentre_mm, _energy(beam)
    )


def _energy(beam: BeamOutline) -> str:
    """Varian's "SRS" mode is flattened, like every other that does not say FFF."""
    megavolts = beam.meant_energy.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ_- ")
    return energy_named(megavolts + "FFF" * ("FFF" in beam.meant_energy))


def _isocentres(beams: list[BeamOutline], position: str) -> list[Vector | None]:
    """Each beam's isocentre on the couch. One that is a rounding error from an earlier beam's is that one."""
    centres_mm: list[Vector | None] = []
    for beam in beams:
        if not beam.isocentre_mm:
            centres_mm.append(None)
            continue
        own_mm = signs_of(position) * beam.isocentre_mm[::-1]
        near = (each for each in centres_mm if each and np.abs(own_mm - each).max() <= SAME_ISOCENTRE_MM)
        centres_mm.append(next(near, vector(own_mm)))
    return centres_mm


def _fractions(plan: PlanOutline) -> int | None:
    counts = list(plan.fractions_by_group.values())
    return sum(filter(None, counts)) if counts and all(counts) else None


def _commonest(values: list[str]) -> str:
    return next((value for value, _ in Counter(values).most_common() if value), "")


def _caution(beams: list[BeamOutline]) -> str:
    left_out = sorted({name for beam in beams for name in beam.modifiers})
    if any(_furthest_deg(beam.tilts_deg) > LEVEL_DEG for beam in beams):
        left_out.append("slight pitch or roll")
    cautions = [f"the model leaves out the plan's {' and '.join(left_out)}"] if left_out else []
    if any(beam.energy != beam.meant_energy for beam in beams):
        cautions.append("its beams are taken to be FFF, going by their dose rate and the machine's name")
    return "; ".join(cautions)
