from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from apps.api.auth import VIEW
from apps.api.lists import IdFilter, Page, documented, page
from apps.api.schemas import Id, Out, answers, at, one_of
from apps.audit.services import record_opened
from apps.core.access import Request
from apps.deliveries import models, selectors
from apps.deliveries.filtersets import FieldFilter
from apps.intake.models import Arrival

router = Router(tags=["Delivered fields"])


class FieldOut(Out):
    id: int
    name: str
    delivered_at: datetime
    machine_id: int
    patient_identifier: str = at("plan.patient_identifier")
    plan_id: int
    plan_label: str = at("plan.label")
    beam_id: int | None
    link: str = one_of(models.Link)
    technique: str
    energy: str
    planned_mu: float | None
    delivered_mu: float | None
    whole: bool = Field(description="Neither interrupted nor resumed.")
    mu_error_percent: float | None
    log_gamma: float | None = Field(description="Percent passing, of delivered against planned fluence.")
    leaf_rms_mm: float | None = Field(description="The worst leaf's.")
    leaf_p95_mm: float | None
    holds: int
    mcs: float | None
    verdict: str = one_of(models.FieldVerdict)
    reason: str = Field(description="Its first finding, or why it was not assessed.")


class Finding(Out):
    code: str
    level: str
    message: str
    value: float | None
    limit: float | None


class FieldInFull(FieldOut):
    cut_short: bool = Field(description="Its file was still growing, so it does not count as a delivery.")
    link_evidence: str = at("detail.link_evidence")
    findings: list[Finding] = at("detail.summary.findings")
    complexity: dict[str, float | None] = at("detail.summary.complexity")
    limits: dict[str, Any] = at("detail.limits_applied", description="Those in force when it was analysed.")


class Filters(FieldFilter):
    plan = IdFilter(label="Plan, by id")
    run = IdFilter(label="Upload or run that brought its log, by id", method="brought_by")

    def brought_by(self, fields: QuerySet[models.Field], name: str, run_id: int) -> QuerySet[models.Field]:
        return fields.filter(log__in=Arrival.objects.filter(run=run_id).values("log"))


@router.get("/fields", auth=VIEW, response=answers(Page[FieldOut]), openapi_extra=documented(Filters))
def list_fields(request: Request) -> Any:
    """The latest delivery first."""
    return page(
        request, selectors.fields().select_related("plan__patient"), Filters, ("-delivered_at", "-pk")
    )


@router.get("/fields/{id}", auth=VIEW, response=answers(FieldInFull))
def get_field(request: Request, id: Id) -> models.Field:
    field = get_object_or_404(models.Field.objects.select_related("plan__patient", "detail"), pk=id)
    record_opened(request, field, field.plan.patient_identifier)
    return field
