"""A machine's month as a PDF."""

from dataclasses import replace
from datetime import datetime, timedelta
from textwrap import fill
from typing import Any

import numpy as np
from django.utils import timezone
from matplotlib import colormaps
from matplotlib.figure import Figure

from apps.core.pdf import Report
from apps.machine_qa.selectors import series_of
from apps.trends import leaves, selectors
from apps.trends.machine_tests import Course
from apps.trends.metrics import DOSE_METRICS, METRICS, Metric
from apps.trends.month import UNSIGNED_COLUMNS, Month
from apps.trends.selectors import Selection
from ml_engine.criteria import STANDARD, TG218
from ml_engine.trends.drift import offset_limit_mm
from ml_engine.trends.leaves import OFFSET

LIMIT: dict[str, Any] = {"color": "#b3261e", "linestyle": "--", "linewidth": 0.8}
MOST_TESTS_PLOTTED = 14  # they fill a page


def _add(report: Report, heading: str, figure: Figure, caption: str) -> None:
    report.heading(heading)
    report.plot(figure)
    report.text(caption)


def _days_axis(axes: Any, selection: Selection, service_days: list[int]) -> None:
    axes.set(xlim=(0.5, selection.until.day + 0.5), xticks=range(1, selection.until.day + 1, 3))
    for day in service_days:
        axes.axvline(day, color="#333333", linestyle=":", linewidth=1)


def _points(axes: Any, points: list[tuple[datetime, float]], **style: Any) -> None:
    moments = [timezone.localtime(at) for at, _ in points]
    days = [at.day - 0.5 + (at.hour + at.minute / 60) / 24 for at in moments]
    axes.plot(days, [value for _, value in points], ".", **{"color": "#1b5fa8", "markersize": 2.5} | style)


def _results(axes: Any, selection: Selection, metric: Metric, tolerance: float | None) -> None:
    _points(axes, points := list(selection.points(metric).values_list("at", "value")))
    axes.set_title(f"{metric.heading}\n{fill(selection.about(metric), 65)}".strip(), fontsize=6.5, loc="left")
    if not points:
        axes.set(yticks=[])
        axes.text(0.5, 0.5, "No results", transform=axes.transAxes, horizontalalignment="center")
    elif tolerance:
        axes.axhline(tolerance, **LIMIT)


def _plots(report: Report, month: Month, service_days: list[int]) -> None:
    usual = selectors.limits_at_end(month.selection).rates(month.machine.pk).criteria
    selection = replace(month.selection, criteria=usual if usual in STANDARD else TG218)
    selection = replace(
        selection,
        model=next(iter(selectors.models_by_relevance(selection)), None),
        results=next(iter(selectors.series_counts(selection)[0]), None),
    )
    figure, tolerances = report.figure(105), selectors.tolerances(selection)
    for axes, metric in zip(figure.subplots(3, 2).flat, METRICS.values(), strict=True):
        _results(axes, selection, metric, tolerances.get(metric))
        _days_axis(axes, selection, service_days)
    _add(
        report,
        "Each result, by day of the month",
        figure,
        "Dashed: the tolerance at the month's end, where one applies to all results. Dotted: a service.",
    )


def _dose_plots(report: Report, month: Month, service_days: list[int]) -> None:
    selection = replace(month.selection, gamma=next(iter(selectors.gamma_criteria(month.selection)), ""))
    if not (metrics := [one for one in DOSE_METRICS.values() if selection.points(one).exists()]):
        return
    rows = (len(metrics) + 1) // 2
    figure = report.figure(35 * rows)
    for place, metric in enumerate(metrics, 1):
        _results(axes := figure.add_subplot(rows, 2, place), selection, metric, None)
        _days_axis(axes, selection, service_days)
    _add(report, "Dose, by day of the month", figure, "Each point is one dose check, or one fraction.")


def _test_plots(report: Report, month: Month, service_days: list[int]) -> None:
    selection = month.selection
    every = (
        Course.of(month.machine, one, selection.since, selection.until) for one in series_of(month.machine)
    )
    if not (courses := [one for one in every if len(one.shown) > 1][:MOST_TESTS_PLOTTED]):
        return
    rows = (len(courses) + 1) // 2
    figure = report.figure(33 * rows)
    for place, course in enumerate(courses, 1):
        _points(axes := figure.add_subplot(rows, 2, place), [(at, value) for at, value, _ in course.points])
        _points(axes, [(at, value) for at, value, _ in course.failed], color=LIMIT["color"], markersize=7)
        axes.set_title(f"{course.series}: {course.metric.heading}", fontsize=6.5, loc="left")
        for limit in course.limits:
            axes.axhline(limit, **LIMIT)
        _days_axis(axes, selection, service_days)
    _add(
        report,
        "Machine tests, by day of the month",
        figure,
        "Those done more than once. Dashed: the limit. Red: failed.",
    )


def _leaf_map(report: Report, month: Month, service_days: list[int]) -> None:
    since, until = month.selection.since, month.selection.until
    if not (histories := leaves.of_usual_mlc(leaves.histories(month.machine, since, until))):
        return
    found, limit_mm = (
        leaves.leaf_map(histories, OFFSET),
        min(offset_limit_mm(one.limits[-1]) for one in histories),
    )
    offsets_mm = np.full((*found.errors_mm.shape[:2], until.day), np.nan)
    offsets_mm[..., [(day - since) // timedelta(days=1) for day in found.days]] = found.errors_mm
    figure = report.figure(58)
    style = {"cmap": colormaps["RdBu_r"].with_extremes(bad="#d9dce1"), "vmin": -limit_mm, "vmax": limit_mm}
    banks = replace(found, errors_mm=offsets_mm).banks
    for axes, (title, values_mm) in zip(figure.subplots(1, 2), banks.items(), strict=True):
        extent = (0.5, until.day + 0.5, 0.5, len(values_mm) + 0.5)
        image = axes.imshow(values_mm, origin="lower", aspect="auto", extent=extent, **style)
        axes.set(title=title, xlabel="Day", ylabel="Leaf")
        _days_axis(axes, month.selection, service_days)
    figure.colorbar(image, label="mm, positive is further open")
    _add(
        report,
        "Mean leaf offset",
        figure,
        f"The colour is full at the tolerance of {limit_mm:g} mm. Grey: not in use.",
    )


def month_report(month: Month) -> Report:
    report = Report("A machine's month", f"{month.machine}, {month.name}")
    for caution in month.cautions():
        report.notice(caution)
    report.text(UNSIGNED_COLUMNS)
    for section in month.sections:
        report.heading(section.heading)
        report.table(section.header, section.rows, section.widths)
    service_days = [event.day.day for event in selectors.services_in(month.selection)]
    _plots(report, month, service_days)
    _dose_plots(report, month, service_days)
    _test_plots(report, month, service_days)
    _leaf_map(report, month, service_days)
    report.facts([("Evidence (SHA-256)", month.evidence)])
    return report
