from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, reason_page, showing_errors
from apps.core.lists import PAGE_ROWS, list_page
from apps.core.stamps import refuse_if_changed
from apps.files import services as files
from apps.measurements import forms
from apps.measurements.models import Sheet
from apps.measurements.services import importing, undoing
from apps.measurements.tables import SheetTable
from ml_engine.errors import InputError
from ml_engine.formats.results import ResultSheet, open_table


@requires(Can.VIEW)
def sheet_list(request: Request) -> HttpResponse:
    sheets = Sheet.objects.exclude(stored_at=None).select_related("uploaded_by").order_by("-stored_at")
    sheets = sheets.annotate(results=Count("measurements__key"))
    return list_page(
        request, sheets, SheetTable, title="Imports", lead="Open one to read it again or to undo it."
    )


@requires(Can.PHYSICS)
def sheet_upload(request: Request) -> HttpResponse:
    def save(form: forms.SheetForm) -> Sheet:
        try:
            return importing.upload(request.user, *form.cleaned_data["file"])
        except InputError as error:
            raise InputError(f"This file cannot be imported: {error}.") from error

    return form_page(
        request, forms.SheetForm(**posted(request)), save, title="Import results", submit="Preview"
    )


def _read(request: Request, pk: int) -> tuple[Sheet, ResultSheet, forms.LayoutForm]:
    """The layout travels in the query, so what is stored is what was previewed."""
    sheet = get_object_or_404(Sheet, pk=pk)
    table = open_table(files.read(sheet.original_id))
    layout = sheet.layout or importing.layout_for(table)
    return sheet, table, forms.LayoutForm(table, layout, request.GET if "device" in request.GET else None)


@requires(Can.VIEW)
def sheet_preview(request: Request, pk: int) -> HttpResponse:
    sheet, table, form = _read(request, pk)
    record_opened(request, sheet, "")
    context = {"title": f"Import {sheet.name}", "sheet": sheet, "form": form, "source": table}
    try:
        with forms.whole_sentences():
            report = importing.preview(table, form.layout(), name=sheet.name)
    except InputError as error:
        context["problem"] = str(error)
    else:
        troubled_first = sorted(
            report.outcomes,
            key=lambda one: (
                not one.is_held,
                one.status != "refused",
                one.status == "duplicate",
                not one.note,
            ),
        )
        context |= {
            "report": report,
            "choice": forms.ChoiceForm(),
            "page": Paginator(troubled_first, PAGE_ROWS).get_page(request.GET.get("page")),
        }
    return render(request, "measurements/preview.html", context)


@requires(Can.PHYSICS)
@require_POST
def sheet_store(request: Request, pk: int) -> HttpResponse:
    sheet, _, form = _read(request, pk)
    with showing_errors(request), forms.whole_sentences(), transaction.atomic():
        if form.errors:
            raise InputError("Preview the sheet again: its settings are not valid.")
        choice = forms.ChoiceForm(request.POST).choice()
        report = importing.store(
            request.user, sheet, form.layout(), choice, remember="remember" in request.POST
        )
        # The results concerned are known only now, under the lock. A refusal rolls the import back.
        refuse_if_changed(request, report.concerned)
        messages.add_message(
            request, messages.WARNING if report.counts["refused"] else messages.INFO, str(report)
        )
        for warning in report.warnings:
            messages.warning(request, warning)
        return redirect("measurements:list")
    return redirect(f"{sheet.get_absolute_url()}?{request.GET.urlencode()}")


@requires(Can.PHYSICS)
def sheet_undo(request: Request, pk: int) -> HttpResponse:
    sheet = get_object_or_404(Sheet, pk=pk)
    record_opened(request, sheet, "")
    reversals = [] if sheet.undone_at else undoing.reversals(sheet)
    restored = sum(earlier is not None for _, earlier in reversals)
    return reason_page(
        request,
        lambda reason: undoing.undo(request.user, sheet, reason),
        then=sheet,
        title=f"Undo the import of {sheet.name}",
        lead=f"Results to withdraw: {len(reversals) - restored}. Results to put back as they were before it: "
        f"{restored}. All stay on record, and the sheet can be imported again.",
        submit="Undo the import",
        stamp=[latest.pk for latest, _ in reversals],
    )


@requires(Can.VIEW)
def sheet_original(request: Request, pk: int) -> HttpResponse:
    sheet = get_object_or_404(Sheet, pk=pk)
    return download(files.read(sheet.original_id), sheet.name)
