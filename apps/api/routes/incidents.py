from datetime import date, datetime
from typing import Any

from django.http import HttpResponse
from ninja import Router
from pydantic import Field

from apps.api.auth import VIEW
from apps.api.lists import Page, documented, page
from apps.api.schemas import Id, Out, answers, at, file_answer, one_of
from apps.core.access import Request
from apps.incidents import models, selectors, views
from apps.incidents.filtersets import IncidentFilter

router = Router(tags=["Incidents"])


class IncidentOut(Out):
    id: int
    machine_id: int
    part: str = Field(
        description='Such as "leaf:1:30": the bank (0 is DICOM\'s X1) and the pair, from 0. '
        'Of failed machine tests, such as "test:leaves" or "test:output:6X".'
    )
    title: str = Field(description="The part, in its vendor's name, and its worst error.")
    state: str = one_of(models.State)
    is_open: bool = Field(description="While it is, no model clears a plan on the linac.")
    is_action: bool
    began_at: datetime
    last_seen_at: datetime
    ended_at: datetime | None
    patient_count: int
    field_count: int


class IncidentPlan(Out):
    plan_id: int = at("plan.pk")
    plan_label: str = at("plan.label")
    patient_identifier: str = at("plan.patient_identifier")
    fractions: str
    field_count: int
    worst_field_id: int = at("worst.field_id")
    worst_error: str = at("worst.error")
    dose_change: str
    is_new: bool = Field(description="The last signature did not cover all its fields.")


class IncidentService(Out):
    kind: str
    day: date
    description: str


class IncidentEntry(Out):
    kind: str = one_of(models.Entry.Kind)
    entered_at: datetime = at("at")
    by: str = at("by.username")
    text: str
    withdrawn_because: str | None = at("withdrawal.text", default=None)


class IncidentInFull(Out):
    incident: IncidentOut
    plans: list[IncidentPlan]
    services: list[IncidentService]
    entries: list[IncidentEntry]


@router.get(
    "/incidents", auth=VIEW, response=answers(Page[IncidentOut]), openapi_extra=documented(IncidentFilter)
)
def list_incidents(request: Request) -> Any:
    """The latest to be opened first."""
    return page(request, selectors.incidents(), IncidentFilter, ("-pk",))


@router.get("/incidents/{id}", auth=VIEW, response=answers(IncidentInFull))
def get_incident(request: Request, id: Id) -> IncidentInFull:
    return IncidentInFull.model_validate(views.opened(request, id))


@router.get("/incidents/{id}/report", auth=VIEW, **file_answer("application/pdf"))
def download_incident_report(request: Request, id: Id) -> HttpResponse:
    return views.incident_pdf(request, id)
