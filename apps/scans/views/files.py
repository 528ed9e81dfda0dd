from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted
from apps.files.services import read
from apps.scans import forms, services
from apps.scans.models import ScanFile, ScanSet
from ml_engine.errors import InputError
from ml_engine.formats.scans import MAX_BYTES


@requires(Can.OPERATE)
def upload(request: Request, pk: int | None = None) -> HttpResponse:
    """Into a new set, or into set ``pk``. A bad file is reported, and the others are still taken."""
    existing = get_object_or_404(ScanSet, pk=pk) if pk is not None else None

    def save(form: forms.AddFilesForm) -> ScanSet:
        said = form.cleaned_data
        scan_set = existing or ScanSet(
            name=said["name"] or said["scan_files"][0].name[-200:],
            machine=said["machine"],
            source=said["source"],
        )
        answers = {"detector": said["detector"]} if said["detector"] else {}
        shown, refusals = None, []
        for file in said["scan_files"]:
            try:
                data = file.read(MAX_BYTES + 1)
                found = services.import_scan_file(
                    data, file.name, user=request.user, scan_set=scan_set, answers=answers
                )
            except InputError as error:
                refusals.append(f"{file.name}: {error}.")
                continue
            shown = scan_set if scan_set.pk else found.scan_set
            if found.duplicate:
                messages.warning(request, f"{file.name} was imported before, into “{found.scan_set}”.")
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
    form = forms.AnswersForm(**posted(request), initial=file.answers)
    return form_page(request, form, save, title=f"Describe {file}", lead=lead)


@requires(Can.VIEW)
def file_download(request: Request, pk: int) -> HttpResponse:
    file = get_object_or_404(ScanFile, pk=pk)
    return download(read(file.stored_id), file.name.rpartition("/")[2])
