from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from django.db.models import F
from django.shortcuts import get_object_or_404
from django.utils import timezone
from ninja import File, Form, Router, Status, UploadedFile
from ninja.errors import HttpError
from pydantic import ConfigDict, Field, StrictBool, StrictFloat

from apps.api.auth import PHYSICS, VIEW
from apps.api.lists import Page, documented, page, refuse
from apps.api.schemas import Id, In, Out, answers, at, one_of
from apps.audit.services import record_opened
from apps.core.access import Request
from apps.measurements import selectors, services
from apps.measurements.filtersets import MeasurementFilter
from apps.measurements.models import Measurement, ResultVerdict
from apps.measurements.services import importing
from apps.plans.models import Beam, Plan
from ml_engine.errors import InputError
from ml_engine.formats.results import Result, open_table, recognise
from ml_engine.formats.results.table import MAX_SHEET_BYTES

router = Router(tags=["Measured results"])
NO_NUL = r"^[^\x00]*$"
Words = Annotated[str, Field(min_length=1, pattern=NO_NUL)]
LENIENT = "Such a result can fail a plan, but never passes one."
EXAMPLE: Any = {
    "beam_id": 1,
    "pass_rate": 98.7,
    "dose_percent": 3,
    "distance_mm": 2,
    "cutoff_percent": 10,
    "normalisation": "global",
    "device": "Portal imager",
    "measured_at": "2026-03-02T18:30:00",
}


class ResultIn(In):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    pass_rate: StrictFloat = Field(ge=0, le=100, description="In percent.")
    dose_percent: StrictFloat
    distance_mm: StrictFloat
    cutoff_percent: StrictFloat
    normalisation: Literal["global", "local"]
    device: Words
    measured_at: datetime = Field(description="Without a zone, the clinic's time.")
    plan_id: Id | None = None
    beam_id: Id | None = None
    patient_identifier: str = Field("", description="With `plan_name` or `plan_uid`, in place of the ids.")
    plan_name: str = ""
    plan_uid: str = ""
    field_name: str = ""
    whole_plan: StrictBool = Field(False, description="True for a result of all fields together.")
    relative: StrictBool = Field(False, description=f"True for a relative analysis. {LENIENT}")
    with_uncertainty: StrictBool = Field(
        False, description=f"True with measurement uncertainty on. {LENIENT}"
    )
    comment: str = ""
    key: UUID | None = Field(
        None, description="Any UUID. Sending the same result with it again stores nothing."
    )


class Withdrawal(In):
    reason: Words


class ResultOut(Out):
    id: int
    patient_identifier: str
    plan_name: str
    plan_uid: str
    field_name: str
    whole_plan: bool = at("is_whole_plan")
    plan_id: int | None = Field(description="Null until its plan is found.")
    beam_id: int | None
    pass_rate: float
    dose_percent: float
    distance_mm: float
    cutoff_percent: float | None
    normalisation: str
    relative: bool
    with_uncertainty: bool
    device: str
    measured_at: datetime | None
    comment: str
    verdict: str = one_of(ResultVerdict)
    limit_criteria: str
    tolerance_percent: float
    action_percent: float
    source: str
    recorded_at: datetime
    supersedes_id: int | None
    withdrawn: bool


class ResultInFull(ResultOut):
    superseded_by_id: int | None = Field(description="If set, this row no longer counts.")


class Imported(Out):
    stored: bool
    layout: str
    counts: dict[str, int]
    rows: list[dict[str, Any]] = Field(
        description="As `import_results --json` prints them, refusals included."
    )
    unread_sheets: list[int]
    warnings: list[str]


@router.get(
    "/results", auth=VIEW, response=answers(Page[ResultOut]), openapi_extra=documented(MeasurementFilter)
)
def list_results(request: Request) -> Any:
    """Every attempt that has not been corrected or withdrawn, the latest entered first."""
    return page(request, selectors.current(), MeasurementFilter)


def _named(given: ResultIn) -> tuple[Plan | None, Beam | None]:
    # One field's result, taken for the whole plan's, could pass a plan whose other fields fail.
    if given.whole_plan == bool(given.beam_id or given.field_name):
        raise InputError("Give beam_id or field_name for one field, or else whole_plan: true.")
    if not (given.plan_id or given.beam_id or given.patient_identifier or given.plan_uid):
        raise InputError("Give plan_id, beam_id, patient_identifier or plan_uid.")
    plan, beam = (
        Plan.objects.filter(pk=given.plan_id or 0).first(),
        Beam.objects.filter(pk=given.beam_id or 0).first(),
    )
    for name, row in (("plan_id", plan), ("beam_id", beam)):
        if getattr(given, name) and not row:
            raise refuse("body", {name: ["There is none with this id."]})
    return plan, beam


@router.post("/results", auth=PHYSICS, response=answers(ResultOut, 201))
def add_result(request: Request, result: ResultIn) -> Status[Measurement]:
    """Store one measured passing rate, with its full criteria."""
    facts = Result(**result.model_dump(exclude={"plan_id", "beam_id", "whole_plan", "key"}))
    zone = result.measured_at.tzinfo or timezone.get_current_timezone()
    measured_at = result.measured_at.replace(tzinfo=zone).astimezone(UTC)  # PostgreSQL knows fewer offsets
    plan, beam = _named(result)
    row = services.add(
        request.user, replace(facts, measured_at=measured_at), plan=plan, beam=beam, key=result.key
    )
    sent = result.model_dump(exclude={"plan_id"}, exclude_defaults=True) | {"measured_at": measured_at}
    sent["is_whole_plan"] = sent.pop("whole_plan", False)
    is_same_plan = not plan or row.plan_id == (plan.merged_into_id or plan.pk)
    if not is_same_plan or any(getattr(row, name) != value for name, value in sent.items()):
        raise refuse("body", {"key": ["Another result was stored with this key. This one is not stored."]})
    return Status(201, row)


@router.post("/result-sheets", auth=PHYSICS, response=answers(Imported))
def import_sheet(
    request: Request,
    file: File[UploadedFile],
    dry_run: Form[bool] = False,
    replace_because: Annotated[str, Form(pattern=NO_NUL)] = "",
    keep_both: Form[bool] = False,
) -> Any:
    """Import a vendor's CSV or xlsx export, or a sheet whose columns were once mapped on the import page.

    A row that looks like a stored result with a cell changed is refused, unless you give the reason
    to replace that result, or say to keep both.
    """
    choice, name = importing.ConflictChoice(replace_because, keep_both), file.name or ""
    if (file.size or 0) > MAX_SHEET_BYTES:
        raise HttpError(413, f"A sheet holds at most {MAX_SHEET_BYTES >> 20} MB.")
    table = open_table(data := file.read())
    if not (layout := importing.remembered_layout(table)) and not (layout := recognise(table.header)).vendor:
        raise InputError("Import one sheet with these columns on the page first, and have them remembered.")
    if dry_run:
        report = importing.preview(table, layout, choice, name=name)
    else:
        report = importing.store(request.user, importing.upload(request.user, name, data), layout, choice)
    return {
        "stored": not dry_run,
        "layout": layout.name,
        "counts": report.counts,
        "rows": [outcome.to_json() for outcome in report.outcomes],
        "unread_sheets": table.unread_sheets,
        "warnings": report.warnings,
    }


@router.get("/results/{id}", auth=VIEW, response=answers(ResultInFull))
def get_result(request: Request, id: Id) -> Measurement:
    row = get_object_or_404(Measurement.objects.annotate(superseded_by_id=F("superseded_by")), pk=id)
    record_opened(request, row, row.audited_patient)
    return row


@router.post("/results/{id}/withdraw", auth=PHYSICS, response=answers(ResultOut))
def withdraw_result(request: Request, id: Id, withdrawal: Withdrawal) -> Measurement:
    """Withdraw a result that should never have been stored. It stays visible, and counts for nothing."""
    return services.withdraw(request.user, get_object_or_404(Measurement, pk=id), withdrawal.reason)
