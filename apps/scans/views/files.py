from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from apps.accounts.models import User
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, reason_page, row_to_edit, showing_errors
from apps.files.services import read
from apps.scans import forms, services
from apps.scans.models import Description, ScanFile, ScanSet
from ml_engine.errors import InputError
from ml_engine.formats.scans import MAX_SCAN_FILE_BYTES


@requires(Can.OPERATE)
def upload(request: Request, pk: int | None = None) -> HttpResponse:
    """Upload scans into a new set, or into set ``pk``. A bad file is reported, and the others are still taken."""
    existing = row_to_edit(ScanSet, pk)

    def save(form: forms.AddFilesForm) -> ScanSet:
        said = form.cleaned_data
        scan_set = existing or ScanSet(
            name=said["name"] or said["scan_files"][0].name[-200:],
            machine=said["machine"],
            source=said["source"],
        )
        answers = Description(detector=said["detector"] or None)
        shown, refusals = None, []
        for file in said["scan_files"]:
            try:
                data = file.read(MAX_SCAN_FILE_BYTES + 1)
                found = services.import_scan_file(
                    data, file.name, user=request.user, scan_set=scan_set, answers=answers
                )
            except InputError as error:
                refusals.append(f"{file.name}: {error}.")
                continue
            shown = scan_set if scan_set.pk else found.scan_set
            if found.duplicate:
                remedy = "put back" if found.file.withdrawal else "moved"
                messages.warning(
                    request,
                    f"{file.name} was imported before, into “{found.scan_set}”. It can be {remedy} on that set’s page.",
                )
        if shown is None:
            raise InputError(" ".join(refusals))
        for refusal in refusals:
            messages.error(request, refusal)
        return shown

    form = (forms.AddFilesForm if existing else forms.UploadForm)(**posted(request))
    return form_page(
        request, form, save, title=f"Add files to {existing}" if existing else "Upload scans", submit="Upload"
    )


@requires(Can.PHYSICS)
def file_answer(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)

    def save(form: forms.AnswersForm) -> ScanFile:
        services.answer(request.user, file, form.answers())
        return file

    lead = "Each answer applies to the scans of this file that do not say otherwise. The original is not changed."
    form = forms.AnswersForm(**posted(request), initial=file.answers.stated)
    return form_page(request, form, save, title=f"Describe {file}", lead=lead)


@requires(Can.PHYSICS)
def file_move(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)

    def save(form: forms.MoveForm) -> ScanFile:
        services.move_file(request.user, file, form.scan_set(), form.cleaned_data["reason"])
        return file

    form = forms.MoveForm(file.scan_set, **posted(request))
    lead = (
        f"All its scans leave “{file.scan_set}” and are corrected again. Both sets have to be accepted anew."
    )
    return form_page(
        request, form, save, title=f"Move {file}", submit="Move", lead=lead, stamp=file.scan_set_id
    )


@requires(Can.PHYSICS)
def file_withdraw(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)
    lead = f"All its scans leave “{file.scan_set}”, its comparisons and the trends. The original is kept."
    return _with_reason(
        request, file, services.withdraw_file, title=f"Withdraw {file}", submit="Withdraw", lead=lead
    )


@requires(Can.PHYSICS)
def file_restore(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)
    lead = f"Its scans are read again into “{file.scan_set}”."
    return _with_reason(
        request, file, services.restore_file, title=f"Put {file} back", submit="Put back", lead=lead
    )


def _with_reason(
    request: Request, file: ScanFile, change: Callable[[User, ScanFile, str], None], **page: Any
) -> HttpResponse:
    stamp = (file.scan_set_id, file.withdrawal)
    return reason_page(request, partial(change, request.user, file), then=file, stamp=stamp, **page)


@requires(Can.PHYSICS)
@require_POST
def file_read_again(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)
    with showing_errors(request):
        services.take_new_reading(request.user, file)
    return redirect(file)


@requires(Can.VIEW)
def file_download(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)
    return download(read(file.stored_id), file.name.rpartition("/")[2])
