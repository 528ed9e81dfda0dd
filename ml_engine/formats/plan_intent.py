"""What an RT Plan asks for: beam directions and prescriptions. It needs no leaves and no MU."""

import numpy as np
from pydicom.dataset import Dataset

from ml_engine.errors import InputError
from ml_engine.formats.checks import MAX_FIELDS
from ml_engine.formats.dicom import open_dicom, text
from ml_engine.formats.rtplan import NOT_TREATING
from ml_engine.voltron.anatomy import signs_of
from ml_engine.voltron.case import MAX_DOSE_GY
from ml_engine.voltron.geometry import COUCH_TOLERANCE_DEG, SOURCE_DISTANCE_MM, canonical, check_coverage
from ml_engine.voltron.grid import Vector, vector
from ml_engine.voltron.roles import Intent, StatedDose

SAME_ISOCENTRE_MM = 1.0
_ORGAN_LIMITS = ("OrganAtRiskMaximumDose", "OrganAtRiskLimitDose", "DeliveryMaximumDose")


def read_intent(data: bytes, position: str) -> Intent:
    """``position`` is the CT's. Beams that the model does not cover give a ``refusal``, not an error."""
    with open_dicom(data) as dataset:
        label = text(dataset, "RTPlanLabel") or text(dataset, "RTPlanName") or "Plan"
        references = (dataset.get("DoseReferenceSequence") or [])[:MAX_FIELDS]
        doses = tuple(filter(None, map(_stated_dose, references)))
        try:
            beams = _treating(dataset)
            gantry_deg, isocentre_mm = _geometry(dataset, beams, position)
        except InputError as error:
            return Intent(label, doses, refusal=str(error))
        energies = {float(beam.ControlPointSequence[0].get("NominalBeamEnergy") or 6) for beam in beams}
        others = " and ".join(f"{energy:g}" for energy in sorted(energies - {6}))
        caution = f"the plan has {others} MV beams, and the model's physics is 6 MV" if others else ""
        return Intent(label, doses, gantry_deg, isocentre_mm, caution=caution)


def _stated_dose(reference: Dataset) -> StatedDose | None:
    if text(reference, "DoseReferenceStructureType") in ("POINT", "COORDINATES"):
        return None  # the dose at a calculation point is no prescription
    is_target = text(reference, "DoseReferenceType") == "TARGET"
    values = (reference.get(key) for key in (("TargetPrescriptionDose",) if is_target else _ORGAN_LIMITS))
    dose_gy = float(next(filter(None, values), 0))
    if not 0 < dose_gy <= MAX_DOSE_GY:
        return None
    number = reference.get("ReferencedROINumber")
    description = text(reference, "DoseReferenceDescription")
    return StatedDose(is_target, dose_gy, None if number in (None, "") else int(number), description)


def _treating(dataset: Dataset) -> list[Dataset]:
    if dataset.get("IonBeamSequence"):
        raise InputError("the model covers photon beams, not proton or ion beams")
    if len(beams := dataset.get("BeamSequence") or []) > MAX_FIELDS:
        raise InputError(f"the plan has more than {MAX_FIELDS} beams")
    without_mu = {
        reference.ReferencedBeamNumber
        for group in dataset.get("FractionGroupSequence") or []
        for reference in group.get("ReferencedBeamSequence") or []
        if reference.get("BeamMeterset") == 0
    }
    beams = [beam for beam in beams if beam.get("TreatmentDeliveryType") not in NOT_TREATING]
    # Before its dose is computed, all of a plan's beams may have 0 MU.
    if not (beams := [beam for beam in beams if beam.BeamNumber not in without_mu] or beams):
        raise InputError("the plan has no external treatment beam")
    return beams


def _stated(beam: Dataset, keyword: str) -> list[float]:
    values = (point.get(keyword) for point in beam.ControlPointSequence)
    return [float(value) for value in values if value not in (None, "")]


def _geometry(
    dataset: Dataset, beams: list[Dataset], position: str
) -> tuple[tuple[float, ...], Vector | None]:
    directions = [canonical(_stated(beam, "GantryAngle")) for beam in beams]
    if not all(directions):
        raise InputError("a beam has no gantry angle")
    turning = (beam.ControlPointSequence[0].get("GantryRotationDirection") in ("CW", "CC") for beam in beams)
    couch = ("PatientSupportAngle", "TableTopEccentricAngle")
    gantry_deg = check_coverage(
        (angles[0] for angles in directions),
        couch_deg=[angle for beam in beams for keyword in couch for angle in _stated(beam, keyword)],
        radiation=[text(beam, "RadiationType")[:16] or "PHOTON" for beam in beams],
        arcs=any(len(angles) > 1 for angles in directions) or any(turning),
    )
    for beam in beams:
        for keyword in ("TableTopPitchAngle", "TableTopRollAngle", "GantryPitchAngle"):
            if any(abs((angle + 180) % 360 - 180) > COUCH_TOLERANCE_DEG for angle in _stated(beam, keyword)):
                raise InputError("the model covers coplanar beams, and one is pitched or rolled")
        distance_mm = float(beam.get("SourceAxisDistance") or SOURCE_DISTANCE_MM)
        if not abs(distance_mm - SOURCE_DISTANCE_MM) <= 1:
            raise InputError(f"the model covers a source 1000 mm from the axis, not {distance_mm:g} mm")
    for setup in dataset.get("PatientSetupSequence") or []:
        if (planned := text(setup, "PatientPosition").upper()[:16]) not in ("", position):
            raise InputError(f"the plan's patient position is {planned}, and the CT's is {position}")

    stated = (beam.ControlPointSequence[0].get("IsocenterPosition") for beam in beams)
    if not len(centres_mm := np.array([list(centre) for centre in stated if centre], float)):
        return gantry_deg, None
    if centres_mm.shape[1] != 3 or not (abs(centres_mm) < 1e5).all():
        raise InputError("the plan's isocentre is impossible")
    if np.ptp(centres_mm, axis=0).max() > SAME_ISOCENTRE_MM:
        raise InputError("the model covers one isocentre, and the plan has several")
    return gantry_deg, vector(centres_mm[0, ::-1] * signs_of(position))
