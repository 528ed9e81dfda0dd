from datetime import datetime
from typing import Any

import django_filters
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from apps.api.auth import VIEW
from apps.api.lists import IdFilter, Page, documented, page
from apps.api.schemas import Id, Out, answers, at, one_of
from apps.audit.services import record_opened
from apps.core.access import Request
from apps.core.lists import DayFilter
from apps.dose_checks import selectors
from apps.dose_checks.filtersets import CheckFilter
from apps.dose_checks.models import CheckVerdict, DeliveredDose, DeliveredVerdict, DoseCheck
from apps.dose_checks.status import CheckState, status_of
from apps.plans.models import Plan
from ml_engine.dose_check.delivered_results import CourseDose, DeliveredLimits, DoseChange, Effect
from ml_engine.dose_check.results import PlanCheck

router = Router(tags=["Dose"])


class DoseCheckOut(Out):
    id: int
    plan_id: int
    machine_id: int | None
    checked_at: datetime = at("at")
    verdict: str = one_of(CheckVerdict)
    sentence: str
    is_commissioned: bool = Field(description="Whether its beam models were commissioned when it was made.")
    target_difference_percent: float | None = Field(
        description="The mean dose of the target that differs most."
    )
    gamma_pass_rate: float | None
    gamma_criteria: str
    gap_sensitivity_percent: float | None = Field(
        description="The target's mean, with a 0.5 mm wider leaf gap."
    )
    why: str = Field(description="What had changed since the plan's previous check.")


class DoseCheckInFull(DoseCheckOut):
    result: PlanCheck


class DeliveredDoseOut(Out):
    id: int
    plan_id: int
    machine_id: int
    fraction: int = at("number")
    delivered_at: datetime = at("at")
    field_ids: list[int]
    state: str = one_of(DeliveredDose.State)
    verdict: str = one_of(DeliveredVerdict)
    sentence: str
    in_water: bool = Field(description="Whether the water cylinder stood in for the patient.")
    is_commissioned: bool
    effect: Effect | None = Field(description="Null if it could not be calculated.")
    limits: DeliveredLimits


class DeliveredDoseInFull(DeliveredDoseOut):
    change: DoseChange | None = at("record.change", default=None)
    field_effects: dict[int, Effect] = Field(description="By id, what each field with a finding did alone.")


class PlanDoseOut(Out):
    state: str = one_of(CheckState)
    words: str
    checks: list[DoseCheckOut] = Field(description="Newest first. A failure counts even after a later pass.")
    current_check_id: int | None
    course: CourseDose | None = Field(
        description="Null before the first log, and while new logs are waiting."
    )


class CheckFilters(CheckFilter):
    plan = IdFilter(label="Plan, by id")


class DeliveredFilters(django_filters.FilterSet):
    plan = IdFilter(label="Plan, by id")
    machine = IdFilter(label="Machine, by id")
    verdict = django_filters.ChoiceFilter(label="Result", choices=DeliveredVerdict.choices)
    since = DayFilter("at", "gte")
    until = DayFilter("at", "lte")


@router.get("/plans/{id}/dose", auth=VIEW, response=answers(PlanDoseOut))
def get_plan_dose(request: Request, id: Id) -> dict[str, Any]:
    """How a plan's dose check stands now, and its course so far. Only the state `verified` is a pass."""
    plan = get_object_or_404(Plan.objects.select_related("patient"), pk=id)
    record_opened(request, plan, plan.patient_identifier)
    status = status_of(plan)
    return {
        "state": status.state,
        "words": status.words,
        "checks": selectors.checks_of(plan),
        "current_check_id": status.check and status.check.pk,
        "course": selectors.course_of(plan),
    }


@router.get(
    "/dose-checks", auth=VIEW, response=answers(Page[DoseCheckOut]), openapi_extra=documented(CheckFilters)
)
def list_dose_checks(request: Request) -> Any:
    """Each plan's latest check, newest first."""
    return page(request, selectors.current_checks(), CheckFilters)


@router.get("/dose-checks/{id}", auth=VIEW, response=answers(DoseCheckInFull))
def get_dose_check(request: Request, id: Id) -> DoseCheck:
    check = get_object_or_404(DoseCheck, pk=id)
    record_opened(request, check, check.plan.patient_identifier)
    return check


@router.get(
    "/delivered-doses",
    auth=VIEW,
    response=answers(Page[DeliveredDoseOut]),
    openapi_extra=documented(DeliveredFilters),
)
def list_delivered_doses(request: Request) -> Any:
    """Each fraction's dose as its logs now give it, the latest to be calculated first."""
    return page(request, selectors.current_doses(), DeliveredFilters)


@router.get("/delivered-doses/{id}", auth=VIEW, response=answers(DeliveredDoseInFull))
def get_delivered_dose(request: Request, id: Id) -> DeliveredDose:
    fraction = get_object_or_404(DeliveredDose, pk=id)
    record_opened(request, fraction, fraction.plan.patient_identifier)
    return fraction
