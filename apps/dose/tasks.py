from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from apps.dose import selectors
from apps.dose.equipment import InForce
from apps.dose.models import Comparison, DosePrediction, Search
from apps.imaging import volumes
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.registry.models import ModelVersion, Task
from apps.registry.selectors import bundle_of
from apps.registry.training import TrainingAttempt, trainer
from ml_engine.bundles import Bundle
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.planning.fields import Geometry

if TYPE_CHECKING:
    from ml_engine.voltron.train import DoseExample

VALIDATING_FROM = 0.9  # of fine-tuning's progress; that part keeps no checkpoint, so it does not pause


@job("dose.update", Queue.CPU, "Add plans and doses to a dose case", optional=True)
def update(context: Context, case: int) -> None:
    from apps.dose import assembly

    assembly.update(case)


@job("dose.predict", Queue.ML, "Predict a dose", optional=True)
def predict_dose(context: Context, prediction: int) -> None:
    from apps.dose import calculation

    calculation.predict_dose(DosePrediction.objects.get(pk=prediction), context.report)


@job("dose.search", Queue.ML, "Search for the best geometry", optional=True)
def search_geometry(context: Context, search: int) -> None:
    from apps.dose import calculation

    calculation.search_geometry(Search.objects.get(pk=search), context.report)


@job("dose.compare", Queue.CPU, "Compare a predicted dose with a planned one", optional=True)
def compare_doses(context: Context, comparison: int) -> None:
    from apps.dose import calculation

    calculation.compare_doses(Comparison.objects.get(pk=comparison))


def _planned(comparison: Comparison, fields: Geometry) -> tuple[PlanningCase, ReferencePlan]:
    prediction = comparison.prediction
    dose_gy = np.nan_to_num(volumes.read_volume(comparison.reference.dose_id))
    return selectors.planning_case(prediction.setup, prediction.isocentre_mm), ReferencePlan(fields, dose_gy)


def _example(comparison: Comparison) -> "DoseExample":
    """With the plan's own energies and linac, which a prediction of an earlier release did not have."""
    from ml_engine.voltron.train import DoseExample

    setup, plan = comparison.prediction.setup, selectors.plan_of(comparison.reference)
    assert plan
    fields = plan.fields_for(energy := plan.energy or setup.energy)
    chosen = InForce(setup.case).choose(fields, *selectors.linac_of(setup, plan), energy)
    return DoseExample(
        str(comparison.pk), setup.case.person, partial(_planned, comparison, fields), chosen.equipment
    )


@trainer(Task.DOSE, "dose.fine_tune", "Fine-tune the dose model")
def fine_tune_model(work: TrainingAttempt) -> Bundle:
    from ml_engine.voltron.fitting import DoseRecipe
    from ml_engine.voltron.train import fine_tune

    def progress(fraction: float, message: str) -> None:
        work.context.report(fraction, message)
        if fraction < VALIDATING_FROM:
            work.pause_if_others_wait()

    asked = work.run.options
    rows = Comparison.objects.filter(pk__in=asked.examples)
    examples = list(map(_example, rows.select_related("prediction__setup__case", "reference__case")))
    base = bundle_of(ModelVersion.objects.get(pk=asked.base))
    return fine_tune(
        examples,
        work.checkpoints,
        base,
        progress,
        name=asked.name,
        recipe=DoseRecipe(asked.steps or DoseRecipe.steps),
        simulated=asked.simulated,
    )
