from datetime import datetime
from typing import Any

import django_filters
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce
from ninja import Router
from pydantic import Field, field_validator

from apps.api.auth import VIEW
from apps.api.lists import IdFilter, Page, documented, page
from apps.api.schemas import Out, answers, at, one_of
from apps.core.access import Request
from apps.deliveries.selectors import fields
from apps.plans.models import Beam
from apps.predictions import selectors
from apps.predictions.models import Prediction
from apps.registry.filtersets import VersionFilter
from apps.registry.models import ModelStatus, ModelVersion, Task

router = Router(tags=["Predictions"])


class PredictionOut(Out):
    id: int
    plan_id: int
    beam_id: int | None = Field(description="If it is of a plan's beam, before any delivery.")
    field_id: int | None = Field(description="If it is of one delivered field.")
    rates: dict[str, float | None] = Field(description="Percent passing by criteria: global, 10% cut-off.")
    ranges: dict[str, list[float]] = Field(
        validation_alias="with_ranges",
        description="By criteria, the low and high end of the model's interval.",
    )
    model_id: int = at("version_id")
    model_status: str = at("version.status")
    simulated: bool = at(
        "version.simulated", description="Trained on simulated data: it never clears a plan."
    )
    made_at: datetime

    @field_validator("ranges", mode="before")
    @classmethod
    def _by_criteria(cls, rows: list[tuple[str, str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
        return {label: ends for label, _, ends in rows}


class ModelOut(Out):
    id: int
    task: str = one_of(Task)
    name: str
    sha256: str
    status: str = one_of(ModelStatus)
    simulated: bool
    created_at: datetime


class Filters(django_filters.FilterSet):
    plan = IdFilter(method="of_plan", label="Plan, by id")
    beam = IdFilter(label="Beam, by id")
    field = IdFilter(label="Delivered field, by id")
    model = IdFilter("version", label="Model, by id")

    def of_plan(self, rows: QuerySet[Prediction], name: str, plan_id: int) -> QuerySet[Prediction]:
        # With the ids in hand, PostgreSQL can use an index for each half.
        beam_ids, field_ids = (
            list(own.filter(plan=plan_id).values_list("pk", flat=True)) for own in (Beam.objects, fields())
        )
        return rows.filter(Q(beam__in=beam_ids) | Q(field__in=field_ids))


@router.get(
    "/predictions", auth=VIEW, response=answers(Page[PredictionOut]), openapi_extra=documented(Filters)
)
def list_predictions(request: Request) -> Any:
    """Predicted passing rates, the latest first. Whether a plan may go unmeasured is its `triage`, not these."""
    rows = selectors.of_fields() | selectors.of_beams()
    rows = rows.annotate(plan_id=Coalesce("beam__plan", "field__plan")).prefetch_related("version")
    return page(request, rows, Filters, audited=False)


@router.get("/models", auth=VIEW, response=answers(Page[ModelOut]), openapi_extra=documented(VersionFilter))
def list_models(request: Request) -> Any:
    return page(request, ModelVersion.objects.defer("card", "files"), VersionFilter, audited=False)
