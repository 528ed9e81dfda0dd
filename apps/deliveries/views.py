from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.defaultfilters import pluralize

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted
from apps.core.lists import list_page
from apps.deliveries import selectors
from apps.deliveries.filtersets import FieldFilter
from apps.deliveries.forms import MoveForm, SettleForm
from apps.deliveries.models import Field
from apps.deliveries.services import corrections, relinking
from apps.deliveries.tables import DoubtfulTable, FieldTable
from apps.files.services import read
from apps.jobs.models import Job
from apps.jobs.services import enqueue


@requires(Can.VIEW)
def field_list(request: Request) -> HttpResponse:
    return list_page(request, selectors.for_lists(), FieldTable, FieldFilter, title="Delivered fields")


@requires(Can.VIEW)
def doubtful_list(request: Request) -> HttpResponse:
    lead = "A log joins a plan only on evidence. These wait for a physicist, and are checked on their own meanwhile."
    rows = selectors.doubtful().select_related("detail").defer("detail__model_input", "detail__summary")
    return list_page(request, rows, DoubtfulTable, title="Doubtful links", lead=lead)


@requires(Can.PHYSICS)
def settle(request: Request, pk: int) -> HttpResponse:
    field = get_object_or_404(selectors.for_lists(), pk=pk)
    record_opened(request, field, field.plan.patient_identifier)

    def save(form: SettleForm) -> Field:
        relinking.settle(
            request.user, form.chosen_fields, form.cleaned_data["beam"], form.cleaned_data["reason"]
        )
        return field

    form = SettleForm(field, **posted(request))
    return form_page(
        request,
        form,
        save,
        title="Settle a link",
        template="deliveries/settle.html",
        delivered=field,
        stamp=(field.beam_id, field.plan_id, field.link, field.detail.link_evidence),
    )


@requires(Can.PHYSICS)
def move(request: Request, pk: int) -> HttpResponse:
    field = get_object_or_404(Field.objects.select_related("log__machine", "plan__patient"), pk=pk)
    record_opened(request, field, field.plan.patient_identifier)

    def save(form: MoveForm) -> Field | Job:
        log_ids, machine, reason = form.log_ids, form.cleaned_data["machine"], form.cleaned_data["reason"]
        if len(log_ids) > relinking.LOGS_AT_ONCE:
            what = {"log_ids": log_ids, "machine_id": machine.pk, "reason": reason}
            return enqueue("deliveries.move_logs", by=request.user, user_id=request.user.pk, **what)
        corrections.move_logs(request.user, log_ids, machine, reason)
        messages.success(request, f"Moved {len(log_ids)} log{pluralize(len(log_ids))} to {machine}.")
        return field

    lead = (
        f"It is stored under {field.machine}. It will be read again, and judged by the other linac's limits."
    )
    form = MoveForm(field.log, **posted(request))
    return form_page(
        request,
        form,
        save,
        title="Move a log to another linac",
        submit="Move",
        lead=lead,
        stamp=field.machine_id,
    )


@requires(Can.VIEW)
def original(request: Request, pk: int, sha256: str) -> HttpResponse:
    field = get_object_or_404(Field, pk=pk)
    names = {stored: name for name, stored in field.log.files.items()}
    if sha256 not in names:
        raise Http404
    record_opened(request, field, field.plan.patient_identifier)
    return download(read(sha256), names[sha256])
