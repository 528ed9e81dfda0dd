from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted, showing_errors
from apps.core.lists import PAGE_ROWS
from apps.files import services as files
from apps.measurements import forms, importing
from apps.measurements.models import Sheet
from ml_engine.errors import InputError
from ml_engine.formats.results import Layout, Table, open_table


@requires(Can.PHYSICS)
def sheet_upload(request: Request) -> HttpResponse:
    return form_page(
        request,
        forms.SheetForm(**posted(request)),
        lambda form: importing.upload(request.user, *form.cleaned_data["file"]),
        title="Import results",
        submit="Preview",
    )


def _read(request: Request, pk: int) -> tuple[Sheet, Table, forms.LayoutForm]:
    """The layout travels in the query, so what is stored is what was previewed."""
    sheet = get_object_or_404(Sheet, pk=pk)
    table = open_table(files.read(sheet.original_id))
    layout = Layout.from_json(sheet.layout) if sheet.layout else importing.layout_for(table)
    return sheet, table, forms.LayoutForm(table, layout, request.GET if "device" in request.GET else None)


@requires(Can.VIEW)
def sheet_preview(request: Request, pk: int) -> HttpResponse:
    sheet, table, form = _read(request, pk)
    record_opened(request, sheet, "")
    context = {"title": f"Import {sheet.name}", "sheet": sheet, "form": form, "source": table}
    try:
        report = importing.preview(table, form.layout())
    except InputError as error:
        context["problem"] = str(error)
    else:
        troubled_first = sorted(
            report.outcomes,
            key=lambda one: (one.status != "refused", one.status == "duplicate", not one.note),
        )
        context |= {
            "report": report,
            "page": Paginator(troubled_first, PAGE_ROWS).get_page(request.GET.get("page")),
        }
    return render(request, "measurements/preview.html", context)


@requires(Can.PHYSICS)
@require_POST
def sheet_store(request: Request, pk: int) -> HttpResponse:
    sheet, _, form = _read(request, pk)
    with showing_errors(request):
        if form.errors:
            raise InputError("Preview the sheet again: its settings are not valid.")
        report = importing.store(request.user, sheet, form.layout(), remember="remember" in request.POST)
        messages.add_message(
            request, messages.WARNING if report.counts["refused"] else messages.INFO, str(report)
        )
        return redirect("measurements:list")
    return redirect(sheet)


@requires(Can.VIEW)
def sheet_original(request: Request, pk: int) -> HttpResponse:
    sheet = get_object_or_404(Sheet, pk=pk)
    return download(files.read(sheet.original_id), sheet.name)
