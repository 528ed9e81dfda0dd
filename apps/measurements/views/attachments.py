from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, reason_page, showing_errors
from apps.files import services as files
from apps.measurements import selectors
from apps.measurements.forms import AttachmentForm, whole_sentences
from apps.measurements.models import Attachment
from apps.measurements.selectors import AnyResult
from apps.measurements.services import attaching


@requires(Can.PHYSICS)
def attach(request: Request, model: type[AnyResult], pk: int) -> HttpResponse:
    result = selectors.history(get_object_or_404(model, pk=pk))[-1]
    record_opened(request, result, result.audited_patient)
    return form_page(
        request,
        AttachmentForm(**posted(request)),
        lambda form: attaching.attach(request.user, result, form.cleaned_data["files"])[0],
        title=f"Attach files to {result}",
        lead=f"Patient ID {result.audited_patient or 'not stated'}. Each file is kept exactly as it is.",
        submit="Attach",
    )


def _opened(request: Request, pk: int) -> Attachment:
    attachment = get_object_or_404(Attachment, pk=pk)
    record_opened(request, attachment, attachment.result.audited_patient)
    return attachment


@requires(Can.VIEW)
def attachment_download(request: Request, pk: int) -> HttpResponse:
    """Always as a file to save, of no stated type, so that no browser runs what is in it."""
    attachment = _opened(request, pk)
    with showing_errors(request), whole_sentences():
        return download(files.read(attachment.original_id), attachment.name)
    return redirect(attachment)


@requires(Can.PHYSICS)
def attachment_withdraw(request: Request, pk: int) -> HttpResponse:
    attachment = _opened(request, pk)
    return reason_page(
        request,
        lambda reason: attaching.withdraw(request.user, attachment, reason),
        title=f"Withdraw {attachment}",
        lead=f"{attachment.name} stays on record, marked as attached by mistake.",
        submit="Withdraw",
    )
