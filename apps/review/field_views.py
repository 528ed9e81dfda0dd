"""A delivered field's page."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from apps.audit.services import record_opened
from apps.core.access import Can, Request, requires
from apps.deliveries import charts, wording
from apps.deliveries.analysis import recomputed
from apps.deliveries.explorer import explorer
from apps.deliveries.metrics import Metrics
from apps.deliveries.models import Field
from apps.predictions import selectors as predictions
from ml_engine.errors import InputError


def _opened_field(request: Request, pk: int) -> Field:
    related = ("log__machine", "detail", "machine", "plan__patient", "beam__plan", "fraction")
    field = get_object_or_404(Field.objects.select_related(*related), pk=pk)
    record_opened(request, field, field.plan.patient_identifier)
    return field


@requires(Can.VIEW)
def field_page(request: Request, pk: int) -> HttpResponse:
    field = _opened_field(request, pk)
    summary = field.detail.summary
    explained = {code for fault in field.detail.faults for code in fault.codes}
    context = {
        "title": "Field",
        "field": field,
        "summary": summary,
        "predictions": predictions.of_field(field),
        "metrics": Metrics(field),
        "unexplained": wording.unexplained(field, field.detail),
        "explained": [one for one in summary.findings if one.code in explained],
    }
    return render(request, "review/field.html", context)


@requires(Can.VIEW)
def field_explorer(request: Request, pk: int) -> HttpResponse:
    """Fetched by the field's page, so that it does not wait for the log to be read again."""
    field = _opened_field(request, pk)
    try:
        context = {**explorer(recomputed(field), field.detail), "problem": field.detail.summary.not_assessed}
    except InputError as error:
        context = {"problem": str(error)}
    return render(request, "deliveries/explorer.html", context)


@requires(Can.VIEW)
def field_maps(request: Request, pk: int) -> HttpResponse:
    """The small maps, which the plan's page fetches for its worst delivery."""
    field = _opened_field(request, pk)
    try:
        maps, problem = charts.map_figures(recomputed(field)), field.detail.summary.not_assessed
    except InputError as error:
        maps, problem = {}, str(error)
    return render(
        request,
        "review/maps.html",
        {"maps": maps, "problem": problem, "leaves": charts.leaf_figures(field.detail)},
    )
