from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from apps.core.access import Can, Request, requires
from apps.core.lists import export_if_asked, page_of
from apps.scans import charts, selectors, services
from apps.scans.filtersets import METRIC_LABELS, TrendFilter, metric_digits
from apps.scans.tables import TrendTable

MAX_TREND_POINTS = 5000
_MORE = {
    "slope_left_percent_per_mm": "Left slope (%/mm)",
    "slope_right_percent_per_mm": "Right slope (%/mm)",
    "peak_mm": "Peak (mm)",
}


@requires(Can.VIEW)
def scan_detail(request: Request, pk: int) -> HttpResponse:
    from apps.scans.review import SetReview

    review = SetReview(services.checked(get_object_or_404(selectors.scan_sets(), files__scans=pk)))
    row = selectors.scans().get(pk=pk)
    line = review.line(row)
    columns = {
        "Measured": row.metrics,
        "Corrected": row.unprepared_metrics if row.is_corrected else None,
        "Prepared": row.prepared and row.prepared.metrics,
        "Reference": line.reference and line.reference.metrics,
        "Compared with": line.baseline and line.baseline.judged_metrics,
    }
    found = {name: metrics for name, metrics in columns.items() if metrics}
    metrics = [
        (title, metric_digits(key), [getattr(one, key, None) for one in found.values()])
        for key, title in (METRIC_LABELS | _MORE).items()
    ]
    place = review.scans.index(row) if row in review.scans else None
    context = {
        "title": row.label,
        "scan": row,
        "scan_set": review.scan_set,
        "line": line,
        "steps": selectors.steps_on(row) if row.current else (),
        "overlay": charts.overlay(line),
        "penumbrae": charts.penumbrae(line),
        "columns": list(found),
        "metrics": [one for one in metrics if any(value is not None for value in one[-1])],
        "previous": review.scans[place - 1] if place else None,
        "next": review.scans[place + 1] if place is not None and place + 1 < len(review.scans) else None,
    }
    return render(request, "scans/scan.html", context)


@requires(Can.VIEW)
def trends(request: Request) -> HttpResponse:
    """Show one metric of one machine's scans over time."""
    dated, asked = selectors.dated_scans(), request.GET.copy()
    machines = dated.filter(file__scan_set__machine__isnull=False).values_list(
        "file__scan_set__machine", flat=True
    )
    asked["machine"] = asked.get("machine") or str(machines.first() or "")
    asked["metric"] = metric = (
        str(asked["metric"]) if asked.get("metric") in METRIC_LABELS else next(iter(METRIC_LABELS))
    )
    filterset = TrendFilter(asked, dated)
    rows = filterset.qs if filterset.is_valid() and asked["machine"] else dated.none()
    table = TrendTable(rows, metric, METRIC_LABELS[metric])
    if spreadsheet := export_if_asked(request, table, "Scan trends"):
        return spreadsheet
    figure, series = charts.trend(rows[:MAX_TREND_POINTS], metric, METRIC_LABELS[metric])
    context = {
        "title": "Scan trends",
        "filter": filterset,
        "table": page_of(request, table),
        "figure": figure,
        "files_in_doubt": selectors.files_in_doubt().count(),
    }
    return render(request, "scans/trends.html", context | {"series": series, "max_series": charts.MAX_SERIES})
