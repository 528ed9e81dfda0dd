"""Runs the models. Only the ML worker imports this."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from django.db import transaction

from apps.deliveries.models import Field as Delivered
from apps.plans.models import Beam
from apps.plans.signals import evidence_changed
from apps.predictions import in_use, inputs
from apps.predictions.due import beams_due
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.registry import services as registry
from apps.registry.models import ModelVersion, Task
from apps.registry.selectors import bundle_of
from ml_engine.errors import InputError
from ml_engine.gpr.examples import ExampleField
from ml_engine.gpr.predict import Predictor

Subject = tuple[dict[str, Any], ExampleField]  # the columns that name it, and what the model is given


@lru_cache(maxsize=4)
def _predictor(version: ModelVersion) -> Predictor:
    return Predictor(bundle_of(version))


def _predicted(version: ModelVersion, subjects: Sequence[Subject]) -> list[Prediction]:
    if not subjects:
        return []
    rates = _predictor(version).predict(
        [one.input() for _, one in subjects], [one.features for _, one in subjects]
    )
    return [
        Prediction(
            version=version,
            figures=dict(one.figures) or None,
            **columns,
            **{RATE_COLUMNS[label]: rate for label, rate in found.items()},
        )
        for (columns, one), found in zip(subjects, rates, strict=True)
    ]


def _subjects(version: ModelVersion, plan_ids: set[int], delivered: Sequence[Delivered]) -> list[Subject]:
    """The delivered fields, and those of the plans' beams that are due."""
    figures = inputs.figures_for(version, plan_ids)
    subjects: list[Subject] = [
        ({"field_id": one.pk, "revision": one.revision}, inputs.of_delivery(one, figures.get(one.plan_id)))
        for one in delivered
        if version.shipped or one.planned_mu is not None  # a Dynalog without its plan has no MU
    ]
    due = beams_due(version, plan_ids, figures)
    for beam in Beam.objects.filter(pk__in=due).select_related("plan").defer("signature"):
        given = inputs.of_beam(beam, beam.plan.machine_id, figures.get(beam.plan_id))
        subjects.append(({"beam_id": beam.pk, "revision": due[beam.pk]}, given))
    return subjects


def _score(plan_ids: set[int], delivered: Sequence[Delivered]) -> None:
    if registry.is_recheck_due(Task.GPR):  # before the scheduler gets to it, or where none runs
        registry.recheck_models(Task.GPR)
    if not (versions := in_use.scoring()):
        raise InputError("No passing-rate model is in use.")
    made, broken = [], None
    for version in versions:
        try:
            made += _predicted(version, _subjects(version, plan_ids, delivered))
        except InputError as error:  # one damaged model must not silence the others
            broken = InputError(f"Model {version}: {error}")
    with transaction.atomic():
        Prediction.objects.bulk_create(made, ignore_conflicts=True)
        evidence_changed.send(Prediction, plan_ids=sorted(plan_ids))
    if broken:
        raise broken


def score_plans(plan_ids: Iterable[int]) -> None:
    _score(set(plan_ids), [])


def score_fields(field_ids: list[int]) -> None:
    rows = Delivered.objects.filter(pk__in=field_ids).select_related("detail")
    delivered = list(rows.defer("detail__signature", "detail__leaf_errors", "detail__limits"))
    _score({one.plan_id for one in delivered}, [one for one in delivered if one.detail.model_input])
