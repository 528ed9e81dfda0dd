from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_safe

from apps.audit.services import record
from apps.beams import charts, selectors, services
from apps.beams.cards import overlays_in, validation_on
from apps.beams.forms import CtTableForm, FitForm, TuningForm
from apps.beams.models import CtTable
from apps.beams.overview import linac_beams
from apps.beams.suggestions import known_scanners, plans_to_tune_on, suggested_fit
from apps.core.access import Can, Request, requires
from apps.core.forms import form_page, posted, reason_page
from apps.registry.models import Run, Task
from apps.registry.selectors import bundle_of, runs
from ml_engine.beams.model import BEAM_FILE
from ml_engine.errors import InputError
from ml_engine.identifiers import name_key

RUNS_SHOWN = 10


@requires(Can.VIEW)
@require_safe
def overview(request: Request) -> HttpResponse:
    context = {"title": "Beam models", "rows": linac_beams(), "runs": runs(Task.BEAM)[:RUNS_SHOWN]}
    return render(request, "beams/overview.html", context)


@requires(Can.PHYSICS)
def fit(request: Request) -> HttpResponse:
    def save(form: FitForm) -> Run:
        said = form.cleaned_data
        return services.start_fit(
            request.user, said["machine"], list(said["scan_sets"]), form.inputs, insist=said["insist"]
        )

    form = FitForm(suggested_fit(request.GET), **posted(request))
    return form_page(request, form, save, title="Fit a beam model", submit="Fit", template="beams/fit.html")


@requires(Can.PHYSICS)
def tune(request: Request, pk: int) -> HttpResponse:
    version = get_object_or_404(selectors.beam_versions(), pk=pk)
    search = request.GET.get("search", "").replace("\0", "").strip()[:200]
    plans = plans_to_tune_on(version, search)
    if plans and request.method == "GET":
        record(
            request.user, "data.listed", f"Listed {len(plans)} plan(s) to tune {version} on", subject=version
        )

    def save(form: TuningForm) -> Run:
        said = form.cleaned_data
        return services.start_tuning(request.user, version, said["plans"], said["measured_gy"])

    return form_page(
        request,
        TuningForm(plans, **posted(request)),
        save,
        title=f"Tune the leaf gap of {version}",
        template="beams/tune.html",
        stamp=[plan.pk for plan in plans],
        version=version,
        beam=selectors.beam_of(version),
        search=search,
    )


@requires(Can.VIEW)
@require_safe
def curves(request: Request, pk: int) -> HttpResponse:
    """The charts of a validation page, which that page fetches."""
    version = get_object_or_404(selectors.beam_versions(), pk=pk)
    panels = charts.panels(validation_on(version.card).curves, overlays_in(bundle_of(version)))
    return render(request, "beams/curves.html", {"panels": panels})


@requires(Can.VIEW)
@require_safe
def download(request: Request, pk: int) -> HttpResponse:
    beam = selectors.beam_of(get_object_or_404(selectors.beam_versions(), pk=pk))
    headers = {"Content-Disposition": content_disposition_header(True, BEAM_FILE)}
    return HttpResponse(beam.model_dump_json(indent=1), "application/json", headers=headers)


@requires(Can.VIEW)
@require_safe
def ct_tables(request: Request) -> HttpResponse:
    newest = {selectors.ct_key(row.scanner, row.kvp): row for row in CtTable.objects.select_related("set_by")}
    covered = {name for name, _ in selectors.ct_tables_in_force()}
    met = {name_key(name): name for name in known_scanners()}
    context = {
        "title": "CT calibrations",
        "tables": sorted(newest.values(), key=lambda row: (not row.curve, row.applies_to)),
        "uncovered": [name for key, name in met.items() if key not in covered],
        "unmet": [row for (key, _), row in newest.items() if key and row.curve and key not in met],
        "has_fallback": "" in covered,
    }
    return render(request, "beams/ct_tables.html", context)


@requires(Can.VIEW)
@require_safe
def ct_table(request: Request, pk: int) -> HttpResponse:
    table = get_object_or_404(CtTable, pk=pk)
    history = selectors.ct_history(table)
    context = {
        "title": str(table),
        "table": table,
        "history": history,
        "is_newest": table == history[0],
        "figure": table.curve and charts.ct_chart(table.curve),
    }
    return render(request, "beams/ct_table.html", context)


@requires(Can.PHYSICS)
def set_ct_table(request: Request, pk: int | None = None) -> HttpResponse:
    """Add a scanner's table, or a new version that starts from the table ``pk``."""
    earlier = None if pk is None else get_object_or_404(CtTable, pk=pk)
    initial: dict[str, Any] = {"scanner": lambda: request.GET.get("scanner", "")}
    if earlier:
        initial = {
            "scanner": earlier.scanner,
            "kvp": earlier.kvp,
            "curve": earlier.curve and earlier.curve.as_text(),
        }
    form = CtTableForm(initial=initial, **posted(request))
    form.fields["scanner"].disabled = form.fields["kvp"].disabled = bool(earlier)

    def save(form: CtTableForm) -> CtTable:
        said = form.cleaned_data
        if not earlier and selectors.ct_key(said["scanner"], said["kvp"]) in selectors.ct_tables_in_force():
            raise InputError(
                "This scanner already has a table for that voltage. Open that one, and change it."
            )
        return services.set_ct_table(
            request.user, said["scanner"], said["kvp"], said["curve"], said["reason"]
        )

    return form_page(
        request,
        form,
        save,
        title=f"Change the CT calibration for {earlier.applies_to}" if earlier else "Add a CT calibration",
        template="beams/ct_form.html",
        stamp=earlier and selectors.ct_history(earlier)[0].pk,
        scanners=known_scanners(),
    )


@requires(Can.PHYSICS)
def withdraw_ct_table(request: Request, pk: int) -> HttpResponse:
    table = get_object_or_404(CtTable, pk=pk)
    return reason_page(
        request,
        lambda reason: services.set_ct_table(request.user, table.scanner, table.kvp, None, reason),
        title=f"Withdraw the CT calibration for {table.applies_to}",
        lead="Its CTs then take the next more general table, or else the generic curve. Its versions are kept.",
        submit="Withdraw",
        stamp=selectors.ct_history(table)[0].pk,
    )
