from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from ninja import Router
from pydantic import Field

from apps.accounts.models import User
from apps.api.auth import VIEW, Needs
from apps.api.schemas import Out, answers, at
from apps.core.access import Can, Request
from apps.dashboard.completeness import Completeness
from apps.machines.models import Machine

router = Router(tags=["Clinic"])


class Me(Out):
    username: str
    full_name: str
    roles: list[str]


class MachineOut(Out):
    id: int
    name: str
    serial: str
    mlc: str
    in_service: bool
    working_days: list[int] = Field(description="0 is Monday.")


class Notice(Out):
    text: str
    page: str
    is_gap: bool = Field(description="The worklist may be missing something because of it.")


class Linac(Out):
    machine_id: int = at("machine.pk")
    name: str = at("machine.name")
    newest_log_at: datetime | None
    is_silent: bool


class Today(Out):
    is_complete: bool
    last_run_id: int | None = at("last_run.pk", default=None)
    notices: list[Notice]
    linacs: list[Linac]


@router.get("/me", auth=Needs(Can.OWN_ACCOUNT), response=answers(Me))
def me(request: Request) -> User:
    """Whose token this is."""
    return request.user


@router.get("/today", auth=VIEW, response=answers(Today))
def today(request: Request) -> Any:
    """Whether the worklist can be believed, and if not, why."""
    return Completeness()


@router.get("/machines", auth=VIEW, response=answers(list[MachineOut]))
def list_machines(request: Request) -> QuerySet[Machine]:
    return Machine.objects.all()
