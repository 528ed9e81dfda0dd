from django.contrib import messages
from django.db import transaction
from django.db.models import Count, Max
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, reason_page, showing_errors
from apps.core.lists import list_page
from apps.files.services import read
from apps.intake import selectors, services
from apps.intake.filtersets import ArrivalFilter, RunFilter
from apps.intake.forms import DismissForm, FolderChangeForm, FolderForm, UploadForm
from apps.intake.models import Arrival, Folder, Run
from apps.intake.services import watching
from apps.intake.sorting import kind_labels
from apps.intake.tables import ArrivalTable, FolderTable, RunTable
from apps.jobs.models import Job
from apps.jobs.selectors import unfinished
from ml_engine.formats.packing import decompressed_name


@requires(Can.CONFIGURE)
def folder_list(request: Request) -> HttpResponse:
    add = ("Watch a folder", reverse("intake:folder_add"))
    lead = "The platform only reads these. It never moves, changes or deletes a file in them."
    return list_page(
        request, Folder.objects.select_related("machine"), FolderTable, title="Folders", add=add, lead=lead
    )


@requires(Can.CONFIGURE)
def folder_add(request: Request) -> HttpResponse:
    def save(form: FolderForm) -> str:
        watching.save_folder(request.user, form.instance)
        return reverse("intake:folders")

    return form_page(request, FolderForm(**posted(request)), save, title="Watch a folder")


@requires(Can.CONFIGURE)
def folder_edit(request: Request, pk: int) -> HttpResponse:
    @transaction.atomic
    def save(form: FolderChangeForm) -> str:
        watching.save_folder(request.user, folder, form.cleaned_data["reason"])
        if form.move_logs_from:
            watching.move_logs(request.user, folder, form.move_logs_from, form.cleaned_data["reason"])
            messages.success(request, f"The logs are being moved to {folder.machine}.")
        return reverse("intake:folders")

    folder = get_object_or_404(Folder, pk=pk)
    if folder.withdrawn_at:
        if request.method == "POST":
            messages.error(request, watching.WITHDRAWN)
        return render(request, "intake/folder_withdrawn.html", {"title": "Folder", "folder": folder})
    form = FolderChangeForm(
        **posted(request), instance=folder, may_move=Can.PHYSICS in request.user.abilities
    )
    return form_page(
        request, form, save, title="Change a folder", template="intake/folder.html", folder=folder
    )


@requires(Can.CONFIGURE)
def folder_withdraw(request: Request, pk: int) -> HttpResponse:
    folder = get_object_or_404(Folder, pk=pk)
    return reason_page(
        request,
        lambda reason: watching.withdraw(request.user, folder, reason),
        then=folder,
        title="Withdraw a folder",
        lead=f"{folder} will no longer be read. The files that it brought stay as they are.",
        submit="Withdraw",
        stamp=(folder.path, folder.machine_id),
    )


@requires(Can.CONFIGURE)
def folder_missing(request: Request, pk: int) -> HttpResponse:
    @transaction.atomic
    def forget_and_read(reason: str) -> Run:
        watching.forget_missing(request.user, folder, reason)
        return services.read_folders(Run.Trigger.MANUAL, {folder, *selectors.watched()}, request.user)

    folder = get_object_or_404(Folder, pk=pk)
    if not folder.missing:
        messages.info(request, watching.NOTHING_MISSING)
        return redirect(folder)
    return reason_page(
        request,
        forget_and_read,
        title="Missing from a folder",
        submit="They were taken away on purpose",
        template="intake/folder_missing.html",
        stamp=folder.missing,
        folder=folder,
    )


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
    running = unfinished(run.group).filter(state=Job.State.RUNNING)
    context = {"run": run, "counts": selectors.labelled_counts(run), "running": running}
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


def _arrival_page(request: Request, arrival: Arrival, form: DismissForm) -> HttpResponse:
    def save(form: DismissForm) -> Arrival:
        dismissed = list(alike) if form.cleaned_data.get("alike") else [arrival]
        services.dismiss(request.user, dismissed, form.cleaned_data["reason"])
        messages.success(request, f"Dismissed: {len(dismissed)}.")
        return arrival

    alike = selectors.stuck().filter(cause=arrival.cause)
    # In the stamp, so that a file which was rejected after the page was opened is not dismissed unseen.
    shown = alike.aggregate(count=Count("pk"), newest=Max("pk"))
    form.fields["alike"].label = f"Also the {shown['count'] - 1:,} other file(s) with this same cause"
    if shown["count"] < 2:
        del form.fields["alike"]
    return form_page(
        request,
        form,
        save,
        title="File",
        template="intake/arrival.html",
        stamp=shown,
        arrival=arrival,
        inside=decompressed_name(arrival.name)[-200:],
        kind=kind_labels().get(arrival.kind, arrival.kind),
    )


@requires(Can.VIEW)
def arrival_detail(request: Request, pk: int) -> HttpResponse:
    return _arrival_page(request, get_object_or_404(Arrival, pk=pk), DismissForm())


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
    return _arrival_page(request, get_object_or_404(Arrival, pk=pk), DismissForm(**posted(request)))
