"""A calculated dose as a DICOM RT Dose that says what it is."""

from apps.dose_checks.models import DeliveredDose, DoseCheck
from ml_engine.formats.rtdose import write_recalculation
from ml_engine.patient.dose import Dose
from ml_engine.patient.positions import SIGNS


def rt_dose(row: DoseCheck | DeliveredDose, dose: Dose) -> bytes:
    """In the CT's frame of reference. The water cylinder's has one of its own, so that no viewer lays it on a CT."""
    plan = row.plan
    if isinstance(row, DoseCheck):
        models = ", ".join(beam.name for beam in row.beams)
        comment = f"All {row.result.fractions} fractions of plan {plan.uid}, recalculated with {models}."
    else:
        comment = f"Fraction {row.number} alone of plan {plan.uid}, as its logs say that it was delivered."
    if facts := row.basis.facts:
        return write_recalculation(dose, facts.position, facts.identity, comment)
    identity = {
        "PatientID": plan.patient_identifier,
        "PatientName": plan.patient.name if plan.patient else "",
    }
    position = plan.patient_position if plan.patient_position in SIGNS else "HFS"
    return write_recalculation(
        dose, position, identity, f"{comment} In a water cylinder, and not in the patient."
    )
