from datetime import date, datetime
from types import SimpleNamespace
from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field, field_validator

from apps.api.auth import VIEW
from apps.api.lists import Page, documented, page
from apps.api.schemas import Id, Out, answers, at, one_of
from apps.audit.services import record_opened
from apps.core.access import Request
from apps.dashboard.completeness import Completeness
from apps.plans.models import Plan
from apps.predictions.triage import Outcome
from apps.review import selectors
from apps.review.evidence import Evidence
from apps.review.filtersets import ReviewFilter
from apps.review.marks import Check, State
from apps.review.models import Review, Status
from apps.review.services import review_of
from apps.review.standing import Standing

router = Router(tags=["Worklist and plans"])
STATUSES = ", ".join(f"{status.value} {status.label}" for status in Status)


class MarkOut(Out):
    check: str = one_of(Check)
    state: str = one_of(State)
    words: str


class PlanFacts(Out):
    id: int = at("plan.pk")
    label: str = at("plan.label")
    uid: str = at("plan.uid")
    patient_identifier: str = at("plan.patient_identifier")
    patient_name: str | None = at("plan.patient.name", default=None)
    machine_id: int | None = at("plan.machine_id")
    received_at: datetime = at("plan.received_at")
    is_stand_in: bool = at("plan.is_stand_in", description="Known from its logs alone, with no RT Plan.")
    status: int = Field(description=STATUSES)
    status_text: str
    reason: str
    assignee: str | None = at("assignee.username", default=None)
    policy_number: int | None = at(
        "policy_id", description="The policy that it is held to; null until one is signed."
    )
    plan_class: str
    technique: str
    marks: list[MarkOut]
    next_step: str
    hint: str = Field(description="What the simulated starter model would measure first.")
    has_own_row: bool = Field(description="If false, Today shows it only in /shared-causes.")
    due_on: date | None
    due_words: str
    first_treatment_on: date | None = Field(description="Given or booked.")
    first_treated_at: datetime | None
    checked_at: datetime | None
    treated_unchecked: bool
    fractions_given: int
    fractions_planned: int | None
    cumulative_mu: float | None


class PlanOut(PlanFacts):
    status_text: str = Field(validation_alias="status")
    since: datetime
    worst_field: str
    predicted_percent: float | None = Field(description="The worst field's.")
    predicted_note: str = Field(description="Its criteria, and `simulated` if its model is.")

    @field_validator("status_text", mode="before")
    @classmethod
    def _in_words(cls, status: int) -> str:
        return str(Status(status).label)


class Worklist(Page[PlanOut]):
    is_complete: bool = Field(description="If false, even an empty list is no all-clear: /today says why.")


class BeamOut(Out):
    id: int
    number: int
    name: str
    mu: float
    energy: str
    technique: str
    complexity: dict[str, float | None]
    not_scorable: str


class Point(Out):
    status: int
    words: str
    field: str
    page: str
    is_failure: bool = Field(description="Accepting it takes a second physicist.")


class Step(Out):
    kind: str
    user: str = at("user.username")
    policy_number: int | None = at("policy_id", description="The policy in force when it was signed.")
    at: datetime
    text: str
    is_signed: bool = Field(validation_alias="signature_id")

    @field_validator("is_signed", mode="before")
    @classmethod
    def _has_one(cls, signature_id: int | None) -> bool:
        return signature_id is not None


class Triage(Out):
    outcome: str = one_of(Outcome)
    reason: str
    model_id: int | None = at("version.pk", default=None)
    simulated: bool | None = at("version.simulated", default=None)


class PlanCheckOut(Out):
    name: str
    value: str
    state: str = one_of(State)
    words: str


class UnloggedFraction(Out):
    at: datetime
    fraction_number: int | None
    beams: list[str]
    mu: float | None


class PlanInFull(PlanFacts):
    merged_into_id: int | None = at(
        "plan.merged_into_id", description="The plan that a stand-in proved to be."
    )
    beams: list[BeamOut]
    triage: Triage
    open_points: list[Point] = Field(description="What a decision must answer, the worst first.")
    steps: list[Step]
    plan_checks: list[PlanCheckOut]
    unlogged_fractions: list[UnloggedFraction] = Field(description="Each has a treatment record but no log.")


@router.get("/worklist", auth=VIEW, response=answers(Worklist), openapi_extra=documented(ReviewFilter))
def worklist(request: Request) -> Any:
    """The plans that wait for a physicist, in Today's order."""
    order = tuple(map(str, Review._meta.ordering or ()))
    return page(request, selectors.worklist(), ReviewFilter, order) | {
        "is_complete": Completeness().is_complete
    }


@router.get("/plans", auth=VIEW, response=answers(Page[PlanOut]), openapi_extra=documented(ReviewFilter))
def list_plans(request: Request) -> Any:
    """Every plan, the latest first."""
    return page(request, selectors.reviews(), ReviewFilter)


@router.get("/plans/{id}", auth=VIEW, response=answers(PlanInFull))
def get_plan(request: Request, id: Id) -> Any:
    plan = get_object_or_404(Plan.objects.select_related("patient"), pk=id)
    record_opened(request, plan, plan.patient_identifier)
    standing = Standing(evidence := Evidence(plan))
    row = review_of(standing)
    return SimpleNamespace(
        **vars(row),
        plan=plan,
        status_text=standing.headline.status.label,
        assignee=standing.assignee,
        due_words=row.due_words,
        plan_checks=evidence.plan_checks,
        unlogged_fractions=evidence.course.unlogged,
        beams=evidence.beams,
        triage=evidence.triage,
        open_points=standing.open_points,
        steps=standing.steps,
    )
