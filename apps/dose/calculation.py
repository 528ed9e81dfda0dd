"""What workers calculate and store: a predicted dose, the best angles, and a comparison with a planned dose."""

from django.db import transaction

from apps.core.records import this_release
from apps.dose import selectors
from apps.dose.equipment import InForce
from apps.dose.models import Comparison, DosePrediction, Search
from apps.dose.records import BeamUsed, MadeWith
from apps.dose.services import geometries, setups
from apps.files.services import read
from apps.imaging import volumes
from apps.registry.selectors import bundle_of
from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.formats.rtdose import read_dose
from ml_engine.patient.comparison import compare
from ml_engine.patient.dose import Dose
from ml_engine.planning.assessment import assess
from ml_engine.planning.disagreement import disagreements
from ml_engine.planning.fields import Field
from ml_engine.planning.summary import summarise
from ml_engine.progress import Progress

CRITERIA = Criteria.from_label("3%/3mm")


def predict_dose(row: DosePrediction, progress: Progress) -> None:
    """Store its dose and metrics, and queue comparisons with the plans that have the same beams."""
    from ml_engine.voltron.basis import OWN_BEAM
    from ml_engine.voltron.predict import predict

    if row.dose_id:
        return
    if not row.setup.can_predict:
        raise InputError(f"The model is {row.setup.version.status}.")
    case = selectors.planning_case(row.setup, row.isocentre_mm)
    chosen = selectors.equipment_of(row, InForce(row.setup.case))
    bundle = bundle_of(row.setup.version)
    result = predict(case, selectors.placed(row), bundle, progress, equipment=chosen.equipment)
    dose_gy, row.summary = assess(case, result.dose_gy, normalise=True)
    row.dose, row.made_with = volumes.store_volume(dose_gy), chosen.record(result.beam_names, result.notes)
    if result.beam_names == (OWN_BEAM,):
        row.made_with = MadeWith((BeamUsed(OWN_BEAM),), notes=result.notes)
    if result.spread_gy is not None:
        spread_gy = result.spread_gy * row.summary.scale_factor
        row.spread, row.disagreements = volumes.store_volume(spread_gy), disagreements(case, spread_gy)
    row.release = this_release()
    with transaction.atomic():
        current = setups.locked(row.setup.case_id)
        row.save()
        geometries.follow_plans(current)


def search_geometry(row: Search, progress: Progress) -> None:
    """Store the best angles or arc spans, and queue their prediction."""
    from ml_engine.voltron.search import suggest_geometry

    if row.found:
        return
    setup = row.setup
    chosen = InForce(setup.case).choose([Field(0)], *selectors.linac_of(setup), setup.energy)
    case = selectors.planning_case(setup, setup.isocentre_mm)
    geometries.finish_search(row, suggest_geometry(case, row.count, row.arcs, chosen.equipment, progress))


def compare_doses(row: Comparison) -> None:
    """Store its gamma map, its errors and the metrics of the planned dose."""
    if row.gamma_map_id:
        return
    case = selectors.planning_case(row.prediction.setup, row.prediction.isocentre_mm)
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
