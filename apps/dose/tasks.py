from functools import partial

import numpy as np
from django.db import transaction

from apps.core.records import this_release
from apps.dose import selectors
from apps.dose.models import Comparison, DosePrediction
from apps.dose.services import geometries
from apps.files.services import read
from apps.imaging import volumes
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.registry.models import ModelVersion, Task
from apps.registry.selectors import bundle_of
from apps.registry.training import TrainingAttempt, trainer
from ml_engine.bundles import Bundle
from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.patient.dose import Dose
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.planning.summary import summarise

CRITERIA = Criteria.from_label("3%/3mm")
VALIDATING_FROM = 0.9  # of fine-tuning's progress; that part keeps no checkpoint, so it does not pause


@job("dose.update", Queue.CPU, "Add plans and doses to a dose case", optional=True)
def update(context: Context, case: int) -> None:
    from apps.dose import assembly

    assembly.update(case)


@job("dose.predict", Queue.ML, "Predict a dose", optional=True)
def predict_dose(context: Context, prediction: int) -> None:
    from ml_engine.voltron.predict import predict

    row = DosePrediction.objects.get(pk=prediction)
    if row.dose_id:
        return
    if not row.setup.can_predict:
        raise InputError(f"The model is {row.setup.version.status}.")
    case = selectors.planning_case(row)
    result = predict(case, row.gantry_deg, bundle_of(row.setup.version), context.report)
    row.dose = volumes.store_volume(result.dose_gy)
    row.summary = summarise(case, Dose(result.dose_gy, case.grid), result.goal_costs)
    row.release = this_release()
    with transaction.atomic():
        current = geometries.locked(row.setup.case_id)
        row.save()
        geometries.follow_plans(current)


@job("dose.compare", Queue.CPU, "Compare a predicted dose with a planned one", optional=True)
def compare_doses(context: Context, comparison: int) -> None:
    from ml_engine.formats.rtdose import read_dose
    from ml_engine.patient.comparison import compare

    row = Comparison.objects.get(pk=comparison)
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


def _example(comparison: Comparison) -> tuple[PlanningCase, ReferencePlan]:
    prediction = comparison.prediction
    dose_gy = np.nan_to_num(volumes.read_volume(comparison.reference.dose_id))
    return selectors.planning_case(prediction), ReferencePlan(prediction.gantry_deg, dose_gy)


@trainer(Task.DOSE, "dose.fine_tune", "Fine-tune the dose model")
def fine_tune_model(work: TrainingAttempt) -> Bundle:
    from ml_engine.voltron.fitting import DoseRecipe
    from ml_engine.voltron.train import DoseExample, fine_tune

    def progress(fraction: float, message: str) -> None:
        work.context.report(fraction, message)
        if fraction < VALIDATING_FROM:
            work.pause_if_others_wait()

    asked = work.run.options
    rows = Comparison.objects.filter(pk__in=asked.examples)
    examples = [
        DoseExample(str(each.pk), each.reference.case.person, partial(_example, each))
        for each in rows.select_related("prediction__setup__case", "reference__case__structure_set")
    ]
    base = bundle_of(ModelVersion.objects.get(pk=asked.base))
    return fine_tune(
        examples,
        work.checkpoints,
        base,
        progress,
        name=asked.name,
        recipe=DoseRecipe(asked.steps),
        simulated=asked.simulated,
    )
