from functools import partial

import numpy as np

from apps.dose import selectors
from apps.dose.models import Comparison, DosePrediction
from apps.imaging import volumes
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.registry.models import ModelVersion, Task
from apps.registry.selectors import bundle_of
from apps.registry.training import TrainingAttempt, trainer
from ml_engine.bundles import Bundle
from ml_engine.planning.case import PlanningCase, ReferencePlan

VALIDATING_FROM = 0.9  # of fine-tuning's progress; that part keeps no checkpoint, so it does not pause


@job("dose.update", Queue.CPU, "Add plans and doses to a dose case", optional=True)
def update(context: Context, case: int) -> None:
    from apps.dose import assembly

    assembly.update(case)


@job("dose.predict", Queue.ML, "Predict a dose", optional=True)
def predict_dose(context: Context, prediction: int) -> None:
    from apps.dose import calculation

    calculation.predict_dose(DosePrediction.objects.get(pk=prediction), context.report)


@job("dose.compare", Queue.CPU, "Compare a predicted dose with a planned one", optional=True)
def compare_doses(context: Context, comparison: int) -> None:
    from apps.dose import calculation

    calculation.compare_doses(Comparison.objects.get(pk=comparison))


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
