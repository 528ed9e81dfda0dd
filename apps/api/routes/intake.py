from datetime import datetime
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.datastructures import MultiValueDict
from ninja import File, Form, Router, Status, UploadedFile
from pydantic import Field

from apps.api.auth import OPERATE, VIEW
from apps.api.lists import IdFilter, Page, documented, page, refuse
from apps.api.schemas import Id, Out, answers, at, file_answer, one_of
from apps.core.access import Request
from apps.intake import selectors, services, views
from apps.intake.filtersets import ArrivalFilter, RunFilter
from apps.intake.forms import UploadForm
from apps.intake.models import Arrival, Run
from apps.machines.models import Machine
from apps.machines.selectors import machine_called

router = Router(tags=["Uploads and runs"])


class RunOut(Out):
    id: int
    trigger: str = one_of(Run.Trigger)
    started_at: datetime
    finished_at: datetime | None = Field(description="Null until every file is read and every field scored.")
    outcome: str
    counts: dict[str, int] = Field(description="As `ingest --json` prints them.")
    problems: list[str]


class FileOut(Out):
    id: int
    run_id: int
    machine_id: int | None
    name: str
    kind: str
    state: str
    cause: str = Field(description="Why it waits or was rejected.")
    received_at: datetime
    sha256: dict[str, str] = at("files", description="By name: a log can be two files.")
    page: str = Field(description="Of what it became.")


class FileFilter(ArrivalFilter):
    run = IdFilter(label="Run, by id")


def _machine_named(name: str) -> Machine | None:
    """A machine's own name comes before the name that another has in plans."""
    if "\0" in name:
        return None
    return Machine.objects.filter(name__iexact=name.strip()).first() or machine_called(name)


@router.post("/uploads", auth=OPERATE, response=answers(RunOut, 202))
def upload(request: Request, files: File[list[UploadedFile]], machine: Form[str] = "") -> Status[Run]:
    """Send logs with their sidecars or partners, DICOM files and scans. Logs need `machine`: its name or id.

    The files are stored before the answer comes. Ask for the run until it has `finished_at`;
    `/fields?run=ID` then lists its fields.
    """
    named = _machine_named(machine)
    form = UploadForm({"machine": named.pk if named else machine}, MultiValueDict({"uploads": list(files)}))
    if not form.is_valid():
        raise refuse("form", {name.replace("uploads", "files"): said for name, said in form.errors.items()})
    sent = ((file.name, file.read()) for file in form.cleaned_data["uploads"])
    return Status(202, services.upload(sent, form.cleaned_data["machine"], request.user))


@router.get("/runs", auth=VIEW, response=answers(Page[RunOut]), openapi_extra=documented(RunFilter))
def list_runs(request: Request) -> Any:
    return page(request, Run.objects.all(), RunFilter, audited=False)


@router.post("/runs", auth=OPERATE, response=answers(RunOut, 202))
def run_now(request: Request) -> Status[Run]:
    """Read every watched folder, unless a run is already doing so."""
    return Status(202, services.run_now(request.user))


@router.get("/runs/{id}", auth=VIEW, response=answers(RunOut))
def get_run(request: Request, id: Id) -> Run:
    run = get_object_or_404(Run, pk=id)
    run.counts = run.counts or selectors.counts(run)
    return run


@router.get("/files", auth=VIEW, response=answers(Page[FileOut]), openapi_extra=documented(FileFilter))
def list_files(request: Request) -> Any:
    """What became of each file."""
    return page(request, Arrival.objects.all(), FileFilter)


@router.get("/files/{id}/{sha256}", auth=VIEW, **file_answer("application/octet-stream"))
def download_original(request: Request, id: Id, sha256: str) -> HttpResponse:
    """Download an original file, byte for byte as it came."""
    return views.arrival_original(request, id, sha256)
