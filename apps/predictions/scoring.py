"""Runs the model. Only the ML worker imports this."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from django.db import transaction

from apps.deliveries.models import Field, FieldDetail
from apps.plans.models import Beam, Plan
from apps.plans.signals import evidence_changed
from apps.predictions import selectors
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.registry.models import ModelVersion
from apps.registry.selectors import bundle_of
from ml_engine.errors import InputError
from ml_engine.gpr.inputs import FieldInput
from ml_engine.gpr.predict import Predictor


@lru_cache(maxsize=4)
def _predictor(version: ModelVersion) -> Predictor:
    return Predictor(bundle_of(version))


def _predicted(inputs: Sequence[bytes | memoryview], subjects: Sequence[dict[str, Any]]) -> list[Prediction]:
    if not (version := selectors.starter()):
        raise InputError("No passing-rate model is in use.")
    rates = _predictor(version).predict([FieldInput.from_bytes(bytes(one)) for one in inputs])
    return [
        Prediction(version=version, **subject, **{RATE_COLUMNS[label]: rate for label, rate in found.items()})
        for subject, found in zip(subjects, rates, strict=True)
    ]


def score_plan(plan_id: int) -> None:
    beams = list(
        Beam.objects.filter(plan_id=plan_id, model_input__isnull=False).values_list("pk", "model_input")
    )
    made = _predicted([data for _, data in beams if data], [{"beam_id": pk} for pk, _ in beams])
    with transaction.atomic():
        Prediction.objects.bulk_create(made, ignore_conflicts=True)
        evidence_changed.send(Plan, plan_ids=[plan_id])


def score_fields(field_ids: list[int]) -> None:
    details = FieldDetail.objects.filter(pk__in=field_ids, model_input__isnull=False)
    rows = list(details.values_list("pk", "field__revision", "model_input"))
    made = _predicted(
        [data for *_, data in rows if data],
        [{"field_id": pk, "revision": revision} for pk, revision, _ in rows],
    )
    with transaction.atomic():
        Prediction.objects.bulk_create(made, ignore_conflicts=True)
        plan_ids = set(Field.objects.filter(pk__in=field_ids).values_list("plan_id", flat=True))
        evidence_changed.send(Plan, plan_ids=sorted(plan_ids))
