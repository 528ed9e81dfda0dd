from datetime import date, datetime
from typing import Any

from django.http import Http404
from django.shortcuts import get_object_or_404
from ninja import Router, Status
from pydantic import Field

from apps.api.auth import PHYSICS, VIEW
from apps.api.schemas import Id, In, Out, answers, at, one_of
from apps.core.access import Request
from apps.core.forms import PLAUSIBLE_DAYS
from apps.plans.models import Plan
from apps.policy import selectors, services
from apps.policy.rules import Measure
from apps.review.selectors import shared_causes

router = Router(tags=["Policy"])


class NeedsOut(Out):
    dose_check: bool
    logs: bool
    prediction: bool
    measurement: str = one_of(Measure)
    criteria: str = Field(description="Empty where the machine's limits alone apply.")
    tolerance_percent: float | None
    signature: bool


class PlanClassOut(Out):
    name: str
    techniques: list[str] = Field(description="An empty condition holds for any plan.")
    machine_ids: list[int]
    from_dose_gy: float | None
    patient_patterns: list[str]
    needs: NeedsOut


class PolicyOut(Out):
    number: int
    signed_by: str = at("signature.name")
    signed_at: datetime
    reason: str
    classes: list[PlanClassOut] = at("rules.classes", description="The first that fits decides.")
    test_patterns: list[str] = at("rules.test_patterns", description="The IDs of machine-test patients.")
    go_live_on: date | None = at("rules.go_live_on")
    overdue_tests_stop_clearance: bool = at("rules.overdue_tests_stop_clearance")


class SharedCauseOut(Out):
    key: str = Field(description="Give it as `cause` to /worklist for its plans.")
    status: int
    words: str
    next_step: str
    plan_count: int
    due_on: date | None
    due_words: str


class FirstTreatmentIn(In):
    day: date | None = Field(
        ge=PLAUSIBLE_DAYS[0].limit_value, description="Null leaves the date to the plan's logs and records."
    )
    reason: str = Field("", description="Needed if the plan has a date already.")


class FirstTreatmentOut(Out):
    plan_id: int
    day: date | None
    sets_aside_until: datetime | None = Field(description="Deliveries until then are not the patient's.")


@router.get("/policy", auth=VIEW, response=answers(PolicyOut))
def get_policy(request: Request) -> Any:
    """The policy in force; 404 until one is signed."""
    if not (policy := selectors.in_force()):
        raise Http404
    return policy


@router.get("/policies", auth=VIEW, response=answers(list[PolicyOut]))
def list_policies(request: Request) -> Any:
    """Every signed policy, oldest first."""
    return list(selectors.history())


@router.get("/shared-causes", auth=VIEW, response=answers(list[SharedCauseOut]))
def list_shared_causes(request: Request) -> Any:
    """The rows of Today that several plans share, the gravest first."""
    return shared_causes()


@router.post("/plans/{id}/first-treatment", auth=PHYSICS, response=answers(FirstTreatmentOut, 201))
def set_first_treatment(request: Request, id: Id, body: FirstTreatmentIn) -> Any:
    """Book or correct a plan's first treatment, such as from the department's schedule."""
    plan = get_object_or_404(Plan.objects.select_related("patient"), pk=id)
    return Status(201, services.set_first_treatment(request.user, plan, body.day, body.reason))
