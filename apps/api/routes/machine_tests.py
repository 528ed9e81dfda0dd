from datetime import date, datetime
from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import Router, Status
from pydantic import ConfigDict, Field, StrictFloat

from apps.api.auth import PHYSICS, VIEW
from apps.api.lists import Page, documented, page, refuse
from apps.api.routes.results import NO_NUL, Withdrawal, Words
from apps.api.schemas import Id, In, Out, answers, at, one_of
from apps.core.access import Request
from apps.machine_qa import due, selectors
from apps.machine_qa.filtersets import ResultFilter
from apps.machine_qa.kinds import READING_KINDS, Series
from apps.machine_qa.models import Result, Verdict
from apps.machine_qa.services import readings, results
from apps.machines.models import Machine
from apps.machines.selectors import clinic

router = Router(tags=["Machine tests"])
ReadingKind: Any = Literal[tuple(READING_KINDS)]
EXAMPLE: Any = {
    "machine_id": 1,
    "test": "daily_output",
    "energy": "6X",
    "reading": 100.4,
    "taken_at": "2026-03-02T07:10:00",
}


class MachineReadingIn(In):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    machine_id: Id
    test: ReadingKind
    energy: str = Field("", max_length=16, description="For a test of the beam, such as 6X, 10FFF or 9E.")
    reading: StrictFloat = Field(description="In the unit of its baseline.")
    taken_at: datetime = Field(description="Without a zone, the clinic's time.")
    device: str = Field("", pattern=NO_NUL)
    comment: str = Field("", pattern=NO_NUL)

    def checked(self) -> readings.Reading:
        if not (machine := Machine.objects.filter(pk=self.machine_id).first()):
            raise refuse("body", {"machine_id": ["There is none with this id."]})
        series, taken_at = (
            Series.of(self.test, self.energy),
            results.checked_time(self.taken_at, clinic().zone),
        )
        return readings.Reading(machine, series, taken_at, self.reading, self.device, self.comment)


class MachineReadingCorrection(MachineReadingIn):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE | {"reason": "A typing error"}]})

    reason: Words


class MachineTestFigure(Out):
    label: str
    value: float
    unit: str
    limit: float | None


class MachineTestOut(Out):
    id: int
    machine_id: int
    test: str = at("kind")
    energy: str
    taken_at: datetime
    source: str = one_of(Result.Source)
    verdict: str = one_of(Verdict)
    summary: str
    figures: list[MachineTestFigure] = Field(description="The first is the one that trends show.")
    reading: float | None
    baseline: float | None
    device: str
    comment: str
    state: str = one_of(Result.State)
    first_id: int = at("first_pk", description="The same for a result and all its corrections.")
    is_signed: bool


class ScheduledTestOut(Out):
    machine_id: int = at("machine.pk")
    test: str = at("item.kind")
    energy: str = at("item.energy")
    interval: str = at("item.interval")
    due_on: date = at("day")
    is_overdue: bool
    last_id: int | None = at("last.pk", default=None, description="The latest result that passed or failed.")


@router.get(
    "/machine-tests",
    auth=VIEW,
    response=answers(Page[MachineTestOut]),
    openapi_extra=documented(ResultFilter),
)
def list_machine_tests(request: Request) -> Any:
    """The results that count, the latest entered first."""
    return page(request, selectors.for_lists(Result.objects.all()), ResultFilter, audited=False)


@router.post("/machine-tests", auth=PHYSICS, response=answers(MachineTestOut, 201) | {200: MachineTestOut})
def add_machine_test(request: Request, body: MachineReadingIn) -> Status[Result]:
    """Store and judge one reading. The same again stores nothing, and answers 200 with its latest version."""
    result, is_new = readings.add(request.user, body.checked(), Result.Source.API)
    return Status(201 if is_new else 200, result)


@router.get("/machine-tests/{id}", auth=VIEW, response=answers(MachineTestOut))
def get_machine_test(request: Request, id: Id) -> Result:
    return get_object_or_404(Result, pk=id)


@router.post("/machine-tests/{id}/correct", auth=PHYSICS, response=answers(MachineTestOut))
def correct_machine_test(request: Request, id: Id, body: MachineReadingCorrection) -> Result:
    """Send the whole reading; the old one is kept. One that failed takes a signature, on its page."""
    return readings.correct(request.user, get_object_or_404(Result, pk=id), body.checked(), body.reason)


@router.post("/machine-tests/{id}/withdraw", auth=PHYSICS, response=answers(MachineTestOut))
def withdraw_machine_test(request: Request, id: Id, withdrawal: Withdrawal) -> Result:
    """It stays visible, and counts for nothing. One that failed takes a signature, on its page."""
    return results.withdraw(request.user, get_object_or_404(Result, pk=id), withdrawal.reason)


@router.get("/test-schedule", auth=VIEW, response=answers(list[ScheduledTestOut]))
def list_scheduled_tests(request: Request) -> Any:
    """Every linac's scheduled tests, with the day by which each is due."""
    return due.dues()
