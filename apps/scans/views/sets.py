from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import urlencode
from django.utils.text import slugify
from django.views.decorators.http import require_POST

from apps.audit.selectors import signatures_of
from apps.core.access import Can, Request, requires
from apps.core.exports import download
from apps.core.forms import form_page, posted
from apps.core.lists import export_if_asked, list_page, page_of
from apps.scans import charts, forms, selectors, services, tables
from apps.scans.choosing import ScanChoice
from apps.scans.coverage import coverage
from apps.scans.filtersets import SetFilter
from apps.scans.models import ScanSet
from ml_engine.errors import InputError
from ml_engine.formats.scans import EXPORTS
from ml_engine.formats.scans.model import DEPTH_DOSE, PROFILE


@requires(Can.VIEW)
def set_list(request: Request) -> HttpResponse:
    return list_page(
        request,
        selectors.counted_sets(),
        tables.SetTable,
        SetFilter,
        title="Scans",
        template="scans/list.html",
    )


def _checked_set(pk: int) -> ScanSet:
    return services.checked(get_object_or_404(selectors.scan_sets(), pk=pk))


def _page(request: Request, scan_set: ScanSet, accept_form: forms.AcceptForm | None) -> HttpResponse:
    from apps.scans.review import SetReview

    review = SetReview(scan_set)
    choice = ScanChoice(review.scans, request.GET)
    chosen = set(choice.chosen())
    lines = [line for line in review.lines if line.scan in chosen]
    profiles, depth_doses = ([x for x in lines if x.scan.facts.kind == k] for k in (PROFILE, DEPTH_DOSE))
    # No filter hides a scan that is outside the tolerances from someone who is about to sign.
    compared = [line for line in review.lines if line.scan in chosen or line.verdict[1] == "bad"]
    worst_first = sorted(compared, key=lambda line: ["bad", "unknown", "good"].index(line.verdict[1]))
    shown = {
        "compared": tables.BaselineTable(worst_first if scan_set.baseline else [], "compared-"),
        "profiles": tables.ProfileTable(profiles, "profiles-"),
        "reference": tables.ReferenceTable(profiles if scan_set.reference else [], "reference-"),
        "depth_doses": tables.DepthDoseTable(depth_doses, "depth-"),
    }
    for name, table in shown.items():
        if spreadsheet := export_if_asked(request, table, f"{scan_set} {name}"):
            return spreadsheet
    kinds = {"Profiles": [line.scan for line in profiles], "Depth doses": [line.scan for line in depth_doses]}
    beams = {row.measured.beam for row in review.scans}
    # Factors whose beam no scan has, after a file was described anew, must stay within reach.
    factors = [
        one for one in review.factor_tables if choice.beam_shown in (None, one.beam) or one.beam not in beams
    ]
    own_factors = [one for one in factors if one.beam == choice.beam_shown]
    context = {
        "title": scan_set.name,
        "scan_set": scan_set,
        "review": review,
        "choice": choice,
        "chosen": len(chosen),
        "chosen_query": urlencode(choice.query),
        "coverage": choice.beam_shown and coverage(choice.of_beam(), own_factors),
        "factor_tables": factors,
        "preparations": selectors.preparations_of(scan_set),
        "tables": {name: page_of(request, table) for name, table in shown.items() if len(table.data)},
        "overviews": [(title, charts.overview(rows), len(rows)) for title, rows in kinds.items() if rows],
        "max_curves": charts.MAX_CURVES,
        "moves": scan_set.moves.select_related("file", "target", "moved_by"),
        "signatures": signatures_of(scan_set),
        "accept_form": accept_form or forms.AcceptForm(request, scan_set.evidence),
        "export_form": forms.ExportForm(
            beams,
            initial={"content": "corrected" if review.models else "all", "beam": choice.beam_shown},
            auto_id="export_%s",
        ),
    }
    return render(request, "scans/set.html", context)


@requires(Can.VIEW)
def set_detail(request: Request, pk: int) -> HttpResponse:
    return _page(request, _checked_set(pk), None)


@requires(Can.PHYSICS)
def set_accept(request: Request, pk: int) -> HttpResponse:
    scan_set = _checked_set(pk)
    form = forms.AcceptForm(request, scan_set.evidence)
    if form.is_valid():
        try:
            services.accept(
                request.user, scan_set, form.cleaned_data["reason"], seen=form.cleaned_data["evidence"]
            )
            return redirect(scan_set)
        except InputError as error:
            form.add_error(None, str(error))
    if form.errors:
        messages.error(request, "Not signed: see Acceptance below.")
    return _page(request, scan_set, form)


@requires(Can.PHYSICS)
def set_edit(request: Request, pk: int) -> HttpResponse:
    scan_set = get_object_or_404(ScanSet, pk=pk)

    def save(form: forms.SetForm) -> ScanSet:
        services.change_set(request.user, scan_set, form.cleaned_data)
        return scan_set

    lead = "The default tolerances are those of MPPG 5.b."
    form = forms.SetForm(**posted(request), instance=scan_set)
    return form_page(request, form, save, title=f"Settings of {scan_set}", lead=lead)


@requires(Can.OPERATE)
@require_POST
def set_correct(request: Request, pk: int) -> HttpResponse:
    scan_set = get_object_or_404(ScanSet, pk=pk)
    services.queue_correction(scan_set, request.user, again=True)
    return redirect(scan_set)


@requires(Can.VIEW)
def set_export(request: Request, pk: int) -> HttpResponse:
    from apps.scans.review import SetReview

    scan_set = _checked_set(pk)
    review = SetReview(scan_set)
    form = forms.ExportForm({row.measured.beam for row in review.scans}, data=request.GET)
    try:
        if not form.is_valid():
            raise InputError("choose a format, the scans and a beam")
        export, content, beam = (form.cleaned_data[name] for name in ("format", "content", "beam"))
        data = review.export(export, content, beam)
    except InputError as error:
        messages.error(request, f"Not exported: {str(error).removesuffix('.')}.")
        return redirect(scan_set)
    services.note_export(scan_set)
    return download(data, slugify(f"{scan_set} {beam} {content}") + EXPORTS[export].suffix)


@requires(Can.VIEW)
def set_report(request: Request, pk: int) -> HttpResponse:
    from apps.scans import reports

    return reports.scan_set_report(request, _checked_set(pk))
