"""Runs the models. Only the ML worker imports this."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from django.db import transaction

from apps.deliveries.models import Field as Delivered
from apps.plans.models import Beam, Plan
from apps.plans.signals import evidence_changed
from apps.predictions import in_use, inputs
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
        Prediction(version=version, **columns, **{RATE_COLUMNS[label]: rate for label, rate in found.items()})
        for (columns, _), found in zip(subjects, rates, strict=True)
    ]


def _unscored_beams(version: ModelVersion, plan_ids: set[int]) -> list[Subject]:
    """The beams that a model has yet to score, leaving out plans that it learned from and would only recall."""
    beams = Beam.objects.filter(
        plan__in=plan_ids - in_use.facts(version).own_plans, model_input__isnull=False
    )
    if not version.shipped:  # the machine is one of its inputs, and the first log will name it
        beams = beams.filter(plan__machine__isnull=False)
    beams = beams.exclude(predictions__version=version).select_related("plan").defer("signature")
    return [({"beam_id": beam.pk}, inputs.of_beam(beam, beam.plan.machine_id)) for beam in beams]


def _score(plan_ids: set[int], delivered: Sequence[Delivered]) -> None:
    if registry.is_recheck_due(Task.GPR):  # before the scheduler gets to it, or where none runs
        registry.recheck_models(Task.GPR)
    if not (versions := in_use.scoring()):
        raise InputError("No passing-rate model is in use.")
    made, broken = [], None
    for version in versions:
        # A Dynalog without its plan has no MU.
        subjects = [
            ({"field_id": one.pk, "revision": one.revision}, inputs.of_delivery(one))
            for one in delivered
            if version.shipped or one.planned_mu is not None
        ]
        try:
            made += _predicted(version, subjects + _unscored_beams(version, plan_ids))
        except InputError as error:  # one damaged model must not silence the others
            broken = InputError(f"Model {version}: {error}")
    with transaction.atomic():
        Prediction.objects.bulk_create(made, ignore_conflicts=True)
        evidence_changed.send(Plan, plan_ids=sorted(plan_ids))
    if broken:
        raise broken


def score_plans(plan_ids: Iterable[int]) -> None:
    _score(set(plan_ids), [])


def score_fields(field_ids: list[int]) -> None:
    rows = Delivered.objects.filter(pk__in=field_ids).select_related("detail")
    delivered = list(rows.defer("detail__signature", "detail__leaf_errors", "detail__limits"))
    _score({one.plan_id for one in delivered}, [one for one in delivered if one.detail.model_input])
