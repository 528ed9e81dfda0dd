from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from apps.audit.services import save_and_record
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import list_page
from apps.files.services import read
from apps.intake import selectors, services
from apps.intake.filtersets import ArrivalFilter, RunFilter
from apps.intake.forms import DismissForm, FolderForm, UploadForm
from apps.intake.models import Arrival, Folder, Run
from apps.intake.tables import ArrivalTable, FolderTable, RunTable


@requires(Can.CONFIGURE)
def folder_list(request: Request) -> HttpResponse:
    add = ("Watch a folder", reverse("intake:folder_add"))
    lead = "The platform only reads these. It never moves, changes or deletes a file in them."
    return list_page(
        request, Folder.objects.select_related("machine"), FolderTable, title="Folders", add=add, lead=lead
    )


@requires(Can.CONFIGURE)
def folder_edit(request: Request, pk: int | None = None) -> HttpResponse:
    def save(form: FolderForm) -> str:
        save_and_record(request.user, form.instance)
        return reverse("intake:folders")

    form = FolderForm(
        **posted(request), instance=get_object_or_404(Folder, pk=pk) if pk is not None else None
    )
    return form_page(request, form, save, title="Change a folder" if pk else "Watch a folder")


@requires(Can.OPERATE)
def upload(request: Request) -> HttpResponse:
    def save(form: UploadForm) -> Run:
        files = ((file.name, file.read()) for file in form.cleaned_data["uploads"])
        return services.upload(files, form.cleaned_data["machine"], request.user)

    return form_page(request, UploadForm(**posted(request)), save, title="Upload", submit="Upload")


@requires(Can.OPERATE)
@require_POST
def run_now(request: Request) -> HttpResponse:
    with showing_errors(request):
        return redirect(services.run_now(request.user))
    return redirect("intake:runs")


@requires(Can.VIEW)
def run_list(request: Request) -> HttpResponse:
    return list_page(
        request, Run.objects.all(), RunTable, RunFilter, title="Runs", template="intake/runs.html"
    )


@requires(Can.VIEW)
def run_detail(request: Request, pk: int) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    context = {"run": run, "counts": selectors.labelled_counts(run)}
    if "HX-Request" in request.headers:
        return (
            HttpResponseClientRefresh() if run.finished_at else render(request, "intake/counts.html", context)
        )
    rows = run.arrivals.select_related("machine")
    return list_page(
        request, rows, ArrivalTable, ArrivalFilter, title=f"Run {pk}", template="intake/run.html", **context
    )


@requires(Can.VIEW)
def arrival_list(request: Request) -> HttpResponse:
    return list_page(
        request, Arrival.objects.select_related("machine"), ArrivalTable, ArrivalFilter, title="Files"
    )


@requires(Can.VIEW)
def arrival_detail(request: Request, pk: int) -> HttpResponse:
    arrival = get_object_or_404(Arrival, pk=pk)
    return render(
        request, "intake/arrival.html", {"title": "File", "arrival": arrival, "form": DismissForm()}
    )


@requires(Can.VIEW)
def arrival_original(request: Request, pk: int, sha256: str) -> HttpResponse:
    names = {stored: name for name, stored in get_object_or_404(Arrival, pk=pk).files.items()}
    if sha256 not in names:
        raise Http404
    return download(read(sha256), names[sha256].rpartition("/")[2])


@requires(Can.OPERATE)
@require_POST
def arrival_retry(request: Request, pk: int) -> HttpResponse:
    arrival = get_object_or_404(Arrival, pk=pk)
    with showing_errors(request):
        return redirect(services.retry(request.user, arrival))
    return redirect(arrival)


@requires(Can.PHYSICS)
@require_POST
def arrival_dismiss(request: Request, pk: int) -> HttpResponse:
    arrival = get_object_or_404(Arrival, pk=pk)

    def save(form: DismissForm) -> Arrival:
        alike = (
            list(selectors.stuck().filter(cause=arrival.cause)) if form.cleaned_data["alike"] else [arrival]
        )
        services.dismiss(request.user, alike, form.cleaned_data["reason"])
        messages.success(request, f"Dismissed: {len(alike)}.")
        return arrival

    return form_page(
        request,
        DismissForm(**posted(request)),
        save,
        title="File",
        template="intake/arrival.html",
        arrival=arrival,
    )
