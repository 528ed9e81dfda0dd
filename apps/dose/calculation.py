"""What workers calculate and store: a predicted dose, and its comparison with a planned one."""

from django.db import transaction

from apps.core.records import this_release
from apps.dose import selectors
from apps.dose.models import Comparison, DosePrediction
from apps.dose.services import geometries
from apps.files.services import read
from apps.imaging import volumes
from apps.registry.selectors import bundle_of
from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.formats.rtdose import read_dose
from ml_engine.patient.comparison import compare
from ml_engine.patient.dose import Dose
from ml_engine.planning.summary import summarise
from ml_engine.progress import Progress

CRITERIA = Criteria.from_label("3%/3mm")


def predict_dose(row: DosePrediction, progress: Progress) -> None:
    """Store its dose and metrics, and queue comparisons with the plans that have the same beams."""
    from ml_engine.voltron.predict import predict

    if row.dose_id:
        return
    if not row.setup.can_predict:
        raise InputError(f"The model is {row.setup.version.status}.")
    case = selectors.planning_case(row)
    result = predict(case, row.gantry_deg, bundle_of(row.setup.version), progress)
    row.dose = volumes.store_volume(result.dose_gy)
    row.summary = summarise(case, Dose(result.dose_gy, case.grid), result.goal_costs)
    row.release = this_release()
    with transaction.atomic():
        current = geometries.locked(row.setup.case_id)
        row.save()
        geometries.follow_plans(current)


def compare_doses(row: Comparison) -> None:
    """Store its gamma map, its errors and the metrics of the planned dose."""
    if row.gamma_map_id:
        return
    case = selectors.planning_case(row.prediction)
    reference_gy = volumes.read_volume(row.reference.dose_id)
    result = compare(
        reference_gy,
        volumes.read_volume(row.prediction.dose_id),
        case.patient_mask,
        case.spacing_mm,
        CRITERIA,
    )
    row.criteria, row.pass_rate, row.clipped = str(CRITERIA), result.pass_rate, result.clipped
    row.mae_gy, row.bias_gy = result.mae_gy, result.bias_gy
    planned, imaging = Dose(reference_gy, case.grid), row.reference.case.structure_set
    if imaging.file_id:  # its own grid can be finer than the case's; that it is the whole course is settled
        planned = read_dose(read(row.reference.original_id), imaging.known.position, fraction_groups=1)
    row.gamma_map, row.summary = volumes.store_volume(result.gamma_map), summarise(case, planned)
    row.release = this_release()
    row.save()
