from collections import defaultdict
from datetime import date, timedelta
from functools import partial
from typing import Any
from urllib.parse import urlencode

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.text import slugify

from apps.core.access import Can, Request, requires
from apps.core.exports import spreadsheet
from apps.core.forms import form_page
from apps.core.lists import export_if_asked, page_of
from apps.machines.models import Machine, technique_choices
from apps.trends import charts, control, forms, leaves, selectors, services, tables
from apps.trends.machine_tests import Course
from apps.trends.metrics import DOSE_METRICS, Metric
from apps.trends.month import UNSIGNED_COLUMNS, Month
from apps.trends.periods import period_of
from ml_engine.delivery.faults import leaf_name
from ml_engine.errors import InputError
from ml_engine.trends.control import ADVISED_RESULTS
from ml_engine.trends.drift import offset_limit_mm
from ml_engine.trends.leaves import OFFSET, RMS

FILTERS = ("machine", "technique", "energy", "since", "until", "model", "criteria", "results", "gamma")
PERIODS_DAYS = {"3 months": 91, "1 year": 365, "5 years": 1826}


def _frame(title: str, form: Any, machine: Machine | None) -> dict[str, Any]:
    """What trends/base.html needs."""
    today = timezone.localdate()
    return {
        "title": f"{title}: {machine}" if machine else title,
        "filter_form": form,
        "machine": machine,
        "machines": Machine.objects.all(),
        "is_behind": selectors.is_behind(machine),
        "periods": {name: str(today - timedelta(days=days)) for name, days in PERIODS_DAYS.items()},
    }


def _filters(form: forms.TrendForm, *without: str) -> str:
    return urlencode(
        {name: form.shown[name] for name in FILTERS if form.shown.get(name) and name not in without}
    )


def _machine_names() -> dict[int, str]:
    return dict(Machine.objects.values_list("pk", "name"))


@requires(Can.VIEW)
def overview(request: Request) -> HttpResponse:
    return _overview(request, forms.OverviewForm(request.GET), "Trends")


@requires(Can.VIEW)
def dose_overview(request: Request) -> HttpResponse:
    return _overview(request, forms.DoseOverviewForm(request.GET), "Dose trends")


def _overview(request: Request, form: forms.OverviewForm, title: str) -> HttpResponse:
    if not form.is_valid():
        return render(request, "trends/base.html", _frame(title, form, None))
    span, by = form.selection.span, form.cleaned_data["by"]
    selection = form.selection.in_whole_periods(span)
    cells = list(selectors.cells(selection, span, by, form.metrics.values()))
    of_metric = defaultdict(list)
    for cell in cells:
        of_metric[cell.metric.key].append(cell)
    # A clinic has figures by commissioned beams, by generic ones or by both.
    metrics = [one for key, one in form.metrics.items() if key in of_metric or key not in DOSE_METRICS]
    known: dict[Any, str] = {"machine": _machine_names, "technique": technique_choices}.get(by, dict)()  # type: ignore[assignment]
    lines = {cell.line: known.get(cell.line, cell.line) or "Not known" for cell in cells}
    names = dict(sorted(lines.items(), key=lambda line: line[1]))
    table = tables.trend_table(cells, names, selection, span, by, metrics)
    if export := export_if_asked(request, table, title):
        return export

    worst_page = f"{reverse('trends:worst')}?{_filters(form, 'since', 'until', 'results')}"

    of_results = f"&{urlencode({'results': selection.results})}"

    def link(metric: Metric, start: date) -> str:
        series = of_results if metric.key == "measured" else ""
        return f"{worst_page}{series}&metric={metric.key}&since={start}&until={period_of(start, span)[1]}"

    events, tolerances = (
        charts.service_marks(selectors.services_in(selection)),
        selectors.tolerances(selection),
    )
    panels = [
        {
            "metric": metric,
            "about": selection.about(metric),
            "figure": of_metric[metric.key]
            and charts.trend(
                of_metric[metric.key], names, selection, events, tolerances.get(metric), partial(link, metric)
            ),
        }
        for metric in metrics
    ]
    warnings = leaves.open_warnings()
    context = {
        "selection": selection,
        "span": span,
        "panels": panels,
        "counts": {key: sum(cell.count for cell in own) for key, own in of_metric.items()},
        "filters": _filters(form),
        "table": page_of(request, table),
        "warnings": warnings.filter(machine=selection.machine) if selection.machine else warnings,
    }
    return render(request, "trends/overview.html", _frame(title, form, selection.machine) | context)


@requires(Can.VIEW)
def worst(request: Request) -> HttpResponse:
    """Redirect to the page of a period's worst result."""
    form = forms.MetricForm(request.GET)
    if not form.is_valid() or not (row := selectors.worst_row(form.selection, form.chosen)):
        raise Http404
    return redirect(form.chosen.page, row)


@requires(Can.VIEW)
def control_chart(request: Request) -> HttpResponse:
    form = forms.ControlForm(request.GET)
    if not form.is_valid():
        return render(request, "trends/base.html", _frame("Control chart", form, None))
    selection, metric = form.selection, form.chosen
    baseline, problem = None, ""
    try:
        baseline = control.baseline(
            selection, metric, *(form.cleaned_data[f"baseline_{end}"] for end in ("since", "until"))
        )
    except InputError as error:
        problem = str(error)
    occupied = selectors.trimmed_to_data(selection, metric)
    table = tables.PointTable(
        occupied.points(metric), metric, selection.about(metric), baseline, _machine_names()
    )
    if export := export_if_asked(request, table, metric.label):
        return export
    points = control.newest(occupied, metric)
    events, tolerance = (
        charts.service_marks(selectors.services_in(selection)),
        selectors.tolerances(selection).get(metric),
    )
    context = {
        "selection": selection,
        "metric": metric,
        "about": selection.about(metric),
        "baseline": baseline,
        "problem": problem,
        "advised": ADVISED_RESULTS,
        "shown": len(points),
        "is_cut": len(points) == control.MOST_SHOWN,
        "outside": baseline and sum(bool(baseline.outside(value)) for _, value, _ in points),
        "figure": points and charts.control(metric, points, baseline, events, tolerance),
        "table": page_of(request, table),
    }
    return render(request, "trends/control.html", _frame("Control chart", form, selection.machine) | context)


@requires(Can.VIEW)
def machine_test(request: Request, pk: int) -> HttpResponse:
    """One machine test over time, as a control chart."""
    machine = get_object_or_404(Machine, pk=pk)
    form = forms.MachineTestForm(request.GET, machine)
    context = _frame("Machine tests", form, machine) | {"is_behind": False, "advised": ADVISED_RESULTS}
    if form.is_valid() and form.series:
        selection, baseline = form.selection, None
        course = context["course"] = Course.of(
            machine, form.series, selection.since, selection.until, form.cleaned_data["figure"]
        )
        if points := course.points:
            try:
                baseline = course.baseline(
                    *(form.cleaned_data[f"baseline_{end}"] for end in ("since", "until"))
                )
            except InputError as error:
                context["problem"] = str(error)
            events = charts.service_marks(selectors.services_in(selection))
            context |= {
                "selection": selection,
                "metric": course.metric,
                "baseline": baseline,
                "shown": len(points),
                "is_cut": len(points) == control.MOST_SHOWN,
                "outside": baseline and sum(bool(baseline.outside(value)) for _, value, _ in points),
                "figure": charts.control(
                    course.metric, points, baseline, events, None, course.limits, course.failed
                ),
            }
    return render(request, "trends/machine_test.html", context)


@requires(Can.VIEW)
def leaf_history(request: Request, pk: int) -> HttpResponse:
    machine = get_object_or_404(Machine, pk=pk)
    form = forms.LeavesForm(request.GET, machine)
    frame = _frame("Leaves", form, machine)
    if not form.is_valid():
        return render(request, "trends/base.html", frame)
    selection, is_offset = form.selection, form.cleaned_data["show"] != "rms"
    table = tables.WarningTable(selectors.warnings_in(selection))
    if export := export_if_asked(request, table, "Drift warnings"):
        return export
    every = leaves.of_usual_mlc(leaves.histories(machine, selection.since, selection.until))
    histories = [one for one in every if form.cleaned_data["motion"] in ("", one.motion)]
    pairs = every[0].summaries_mm.shape[-1] if every else 0
    offered = {f"{bank}-{pair}": leaf_name(bank, pair, pairs) for bank in (0, 1) for pair in range(pairs)}
    leaf = form.choose("leaf", {"": "None", **offered}) if every else None
    heading, statistic = ("Mean offset", OFFSET) if is_offset else ("RMS error", RMS)
    context = {
        "table": page_of(request, table),
        "heading": heading,
        "to_learn": leaves.days_still_to_learn(machine, selection.until),
    }
    if histories:
        found = leaves.leaf_map(histories, statistic)
        if (kind := request.GET.get("map")) in ("csv", "xlsx"):
            return spreadsheet(tables.leaf_rows(found, heading), slugify(f"leaves {machine}"), kind)
        limit_mm = min(
            offset_limit_mm(one.limits[-1]) if is_offset else one.limits[-1].leaf_rms_tolerance_mm
            for one in histories
        )
        events = charts.service_marks(selectors.services_in(selection))
        context |= {"maps": charts.leaf_maps(found, is_offset, limit_mm, events), "limit_mm": limit_mm}
        if form.shown["leaf"] in offered:
            bank, pair = map(int, form.shown["leaf"].split("-"))
            link = f"{reverse('deliveries:list')}?machine={pk}&since={{0}}&until={{0}}".format
            context |= {
                "leaf": leaf,
                "figure": charts.one_leaf(histories, (statistic, bank, pair), limit_mm, events, link),
            }
    return render(request, "trends/leaves.html", frame | context)


@requires(Can.VIEW)
def month(request: Request, pk: int) -> HttpResponse:
    """Show, export or sign a machine's month. It is last month, unless the URL names another."""
    machine = get_object_or_404(Machine, pk=pk)
    last_month = timezone.localdate().replace(day=1) - timedelta(days=1)
    form = forms.MonthForm({"month": request.GET.get("month") or f"{last_month:%Y-%m}"})
    frame: dict[str, Any] = _frame("Month", form, machine) | {"periods": {}, "is_behind": False}
    if not form.is_valid():
        return render(request, "trends/base.html", frame)
    day = form.cleaned_data["month"]
    found, stem = Month(machine, day), slugify(f"{machine} {day:%Y-%m}")
    if (kind := request.GET.get("export")) == "pdf":
        from apps.audit.reports import finish
        from apps.trends.reports import month_report

        return finish(request, month_report(found), found.signatures, stem)
    if kind in ("csv", "xlsx"):
        return spreadsheet([line for one in found.sections for line in one.lines], stem, kind)

    def save(signed: forms.MonthSignatureForm) -> str:
        services.sign_month(
            request.user, machine, day, signed.cleaned_data["reason"], seen=signed.cleaned_data["evidence"]
        )
        return request.get_full_path()

    signature_form = forms.MonthSignatureForm(request, found.evidence)
    return form_page(
        request,
        signature_form,
        save,
        template="trends/month.html",
        submit="Sign",
        month=found,
        unsigned_columns=UNSIGNED_COLUMNS,
        **frame,
    )
