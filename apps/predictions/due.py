"""The beams that a model has yet to score."""

from collections.abc import Iterable, Mapping

from apps.plans.models import Beam
from apps.predictions import in_use
from apps.predictions.models import Prediction
from apps.registry.models import ModelVersion
from ml_engine.gpr.examples import FieldMetrics


def beams_due(
    version: ModelVersion, plan_ids: Iterable[int], figures: Mapping[int, FieldMetrics]
) -> dict[int, int]:
    """By beam id, the revision to make: the first, or the next if its plan's dose check has new ``figures``.

    Plans that the model learned from are left out, since it would only recall them.
    """
    new_plans = set(plan_ids) - in_use.facts(version).own_plans
    beams = Beam.objects.filter(plan__in=new_plans, model_input__isnull=False)
    if not version.shipped:  # the machine is one of its inputs, and the first log will name it
        beams = beams.filter(plan__machine__isnull=False)
    made = Prediction.objects.filter(beam__plan__in=new_plans).only("beam", "revision", "figures")
    made = made.filter(version__in=in_use.starters() if version.shipped else [version])
    latest, due = {one.beam_id: one for one in made.order_by("revision")}, {}
    for beam_id, plan_id in beams.values_list("pk", "plan_id"):
        if not (last := latest.get(beam_id)):
            due[beam_id] = 1
        elif figures.get(plan_id, last.figures) != last.figures:
            due[beam_id] = last.revision + 1
    return due
