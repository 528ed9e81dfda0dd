"""The pages' own PDFs."""

from datetime import date, datetime
from typing import Annotated, Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.text import slugify
from ninja import Router
from pydantic import Field

from apps.api.auth import VIEW
from apps.api.lists import Page, documented, page, refuse
from apps.api.schemas import Id, Out, answers, file_answer
from apps.core.access import Request
from apps.machines.models import Machine
from apps.registry.views import model_report
from apps.review.views import plan_report
from apps.scans.filtersets import SetFilter
from apps.scans.selectors import scan_sets
from apps.scans.views.sets import set_report
from apps.trends.forms import MonthForm
from apps.trends.month import Month

router = Router(tags=["Reports"])
YearAndMonth = Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}$", examples=["2026-03"])]
PDF = file_answer("application/pdf")


class ScanSetOut(Out):
    id: int
    name: str
    machine_id: int | None
    source: str
    day: date | None
    status: str
    created_at: datetime


@router.get("/plans/{id}/report", auth=VIEW, **PDF)
def download_plan_report(request: Request, id: Id) -> HttpResponse:
    return plan_report(request, id)


@router.get("/scan-sets", auth=VIEW, response=answers(Page[ScanSetOut]), openapi_extra=documented(SetFilter))
def list_scan_sets(request: Request) -> Any:
    return page(request, scan_sets(), SetFilter, audited=False)


@router.get("/scan-sets/{id}/report", auth=VIEW, **PDF)
def download_scan_set_report(request: Request, id: Id) -> HttpResponse:
    return set_report(request, id)


@router.get("/models/{id}/report", auth=VIEW, **PDF)
def download_validation_report(request: Request, id: Id) -> HttpResponse:
    return model_report(request, id)


@router.get("/machines/{id}/report", auth=VIEW, **PDF)
def download_month_report(request: Request, id: Id, month: YearAndMonth) -> HttpResponse:
    """A machine's month."""
    from apps.audit.reports import finish
    from apps.trends.reports import month_report

    machine = get_object_or_404(Machine, pk=id)
    if not (form := MonthForm({"month": month})).is_valid():
        raise refuse("query", form.errors)
    found = Month(machine, form.cleaned_data["month"])
    return finish(request, month_report(found), found.signatures, slugify(f"{machine} {month}"))
