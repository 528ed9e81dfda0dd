from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
from django.utils import timezone

from apps.core.charts import Figure, figure, label, limit_line, links
from apps.deliveries.charts import DIFFERENCE_SCALE
from apps.machines.models import ServiceEvent
from apps.trends.control import Baseline
from apps.trends.leaves import LeafMap
from apps.trends.metrics import Metric
from apps.trends.selectors import PeriodSummary, Selection
from ml_engine.trends.drift import History
from ml_engine.trends.leaves import MOTIONS

COLOURS = ("#1b5fa8", "#c2570c", "#1f7a3f", "#7b3fa0", "#0e7c86", "#a8326e", "#8a6d00")
SYMBOLS = ("circle", "square", "diamond", "cross", "star")  # so that lines differ by more than colour
GREY, RED = "#5b6472", "#b3261e"
RMS_SCALE = [[0, "#ffffff"], [0.4, "#f6c28b"], [1, "#8f1510"]]
MOST_SERVICE_LINES = 12

Events = list[tuple[str, str]]


def service_marks(events: Iterable[ServiceEvent]) -> Events:
    """Each service's day and words, made once for all of a page's charts."""
    return [(str(event.day), label(f"{event}: {event.description[:80]}")) for event in events]


def _style(number: int) -> dict[str, Any]:
    colour = COLOURS[number % len(COLOURS)]
    marker = {"size": 5, "symbol": SYMBOLS[number % len(SYMBOLS)], "color": colour}
    return {"mode": "lines+markers", "line": {"width": 1.3, "color": colour}, "marker": marker}


def _over_time(
    traces: list[dict[str, Any]],
    y_title: str,
    period: tuple[date, date],
    events: Events,
    shapes: Sequence[dict[str, Any]] = (),
    **layout: Any,
) -> Figure:
    """Service events are flags along the top, with a line each while they are few."""
    days = [day for day, _ in events]
    flags = {
        "name": "Service",
        "x": days,
        "y": [0.97] * len(days),
        "yaxis": "y2",
        "mode": "markers",
        "marker": {"symbol": "hourglass", "size": 9, "color": GREY},
        "hoverinfo": "text",
        "text": [text for _, text in events],
    }
    line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": GREY, "width": 1, "dash": "dot"},
    }
    lines = [line | {"x0": day, "x1": day} for day in days] if len(days) <= MOST_SERVICE_LINES else []
    margin = timedelta(days=1 + (period[1] - period[0]).days // 80)
    # A limit above the data must be in view. Those of passing rates lie below.
    if tops := [shape["y0"] for shape in shapes if "label" in shape and 0 < shape["y0"] < 50]:
        layout["yaxis"] = {"autorangeoptions": {"include": 1.12 * max(tops)}}
    return figure(
        [*traces, flags] if events else traces,
        "",
        y_title,
        xaxis={"type": "date", "range": [str(period[0] - margin), str(period[1] + margin)]},
        yaxis2={"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        shapes=[*shapes, *lines],
        **layout,
    )


def trend(
    cells: list[PeriodSummary],
    names: dict[Any, str],
    selection: Selection,
    events: Events,
    tolerance: float | None,
    link: Callable[[date], str],
) -> Figure:
    """One metric's means, a line for each name, and each period's worst result, which leads to its page."""
    metric = cells[0].metric
    lines: dict[Any, list[PeriodSummary]] = defaultdict(list)
    periods: dict[date, list[PeriodSummary]] = defaultdict(list)
    badness = {"low": lambda cell: -cell.worst, "high": lambda cell: cell.worst}.get(
        metric.worst, lambda cell: abs(cell.worst)
    )
    for cell in cells:
        lines[cell.line].append(cell)
        periods[cell.start].append(cell)
    worst = {start: max(own, key=badness) for start, own in periods.items()}
    value = f"%{{y:.{metric.digits}f}} {metric.unit}"
    traces = [
        {
            "name": label(name),
            "x": [str(cell.start) for cell in lines[line]],
            "y": np.array([cell.mean for cell in lines[line]]),
            "customdata": np.array([cell.count for cell in lines[line]]),
            "hovertemplate": f"%{{x}}: {value}, mean of %{{customdata}}",
            **_style(number),
        }
        for number, (line, name) in enumerate(names.items())
        if line in lines
    ]
    singles = {
        "name": "Worst result",
        "x": [str(start) for start in worst],
        "y": np.array([cell.worst for cell in worst.values()]),
        "text": [label(names[cell.line]) for cell in worst.values()],
        "mode": "markers",
        "marker": {"symbol": "circle-open", "size": 6, "color": GREY},
        "hovertemplate": f"%{{x}}: {value}, %{{text}}<extra>Click to open</extra>",
        "meta": {"links": [link(start) for start in worst]},
    }
    shapes = [limit_line(tolerance, f"Tolerance {tolerance:g}")] if tolerance else []
    period = (selection.since, selection.until)
    return _over_time([*traces, singles], metric.unit, period, events, shapes, height=290, showlegend=True)


def control(
    metric: Metric,
    points: list[tuple[datetime, float, int]],
    baseline: Baseline | None,
    events: Events,
    tolerance: float | None,
    limits: Sequence[float] = (),
    failed: Sequence[tuple[datetime, float, int]] = (),
) -> Figure:
    """A control chart of single results, with the baseline's process limits."""
    zone = timezone.get_current_timezone()

    def trace(name: str, some: Sequence[tuple[datetime, float, int]], **style: Any) -> dict[str, Any]:
        return {
            "name": name,
            "x": [at.astimezone(zone).isoformat(" ")[:19] for at, _, _ in some],
            "y": np.array([value for _, value, _ in some]),
            "hovertemplate": f"%{{x}}: %{{y:.{metric.digits}f}} {metric.unit}<extra>Click to open</extra>",
            "meta": {"links": links(metric.page, (row for _, _, row in some))},
            **style,
        }

    traces = [trace("Results", points, **_style(0) | {"line": {"width": 0.6, "color": "#9db8d6"}})]
    if failed:
        ring = {"symbol": "circle-open", "size": 15, "color": RED, "line": {"width": 2}}
        traces.append(trace("Failed", failed, mode="markers", marker=ring))
    if tolerance and not metric.is_rate and tolerance > 2 * max(value for _, value, _ in points):
        tolerance = None  # so far off that it would flatten the results
    shapes = [limit_line(tolerance, f"Tolerance {tolerance:g}", GREY, "dashdot")] if tolerance else []
    shapes += [limit_line(limit, f"Limit {limit:g}", GREY, "dashdot") for limit in limits]
    if baseline:
        outside = [point for point in points if baseline.outside(point[1])]
        marker = {"symbol": "x", "size": 8, "color": RED}
        traces.append(trace("Outside the process limits", outside, mode="markers", marker=marker))
        shapes.append(limit_line(baseline.process.mean, "Mean", GREY, "solid"))
        for (name, value), dash in zip(baseline.limits.items(), ("dash", "longdash"), strict=False):
            shapes.append(limit_line(value, f"{name} {value:.{metric.digits}f}", dash=dash))
        band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": {"width": 0}}
        ends = {"x0": str(baseline.since), "x1": str(baseline.until + timedelta(days=1))}
        shapes.append(band | ends | {"fillcolor": "#eef2f7", "name": "Baseline", "showlegend": True})
    period = (points[0][0].astimezone(zone).date(), points[-1][0].astimezone(zone).date())
    return _over_time(traces, metric.heading, period, events, shapes, height=400, showlegend=True)


def leaf_maps(found: LeafMap, is_signed: bool, limit_mm: float, events: Events) -> dict[str, Figure]:
    """A heat map of each bank, by title. The colour is full at the tolerance, so a healthy machine looks pale."""
    scale = {
        "colorscale": DIFFERENCE_SCALE if is_signed else RMS_SCALE,
        "zmin": -limit_mm if is_signed else 0,
    }
    # Cells have edges of their own, so that a day without fields stays a gap.
    edges = sorted({day + timedelta(days=step) for day in found.days for step in (0, 1)})
    columns = {day: index for index, day in enumerate(edges)}
    errors_mm = np.full((*found.errors_mm.shape[:2], len(edges) - 1), np.nan, np.float32)
    errors_mm[..., [columns[day] for day in found.days]] = found.errors_mm
    shared = {
        "type": "heatmap",
        "x": [f"{edge - timedelta(days=1)} 12:00" for edge in edges],
        "y0": 1,
        "zmax": limit_mm,
        "hoverongaps": False,
        "colorbar": {"title": {"text": "mm"}, "thickness": 10},
        "hovertemplate": "%{x|%Y-%m-%d}, leaf %{y}: %{z:.3f} mm<extra></extra>",
        **scale,
    }
    period = (found.days[0], found.days[-1])
    layout: dict[str, Any] = {
        "plot_bgcolor": "#e4e7eb",
        "yaxis": {"showgrid": False},
        "showlegend": False,
        "height": 340,
    }
    return {
        title: _over_time([{"z": values_mm, **shared}], "Leaf", period, events, **layout)
        for title, values_mm in replace(found, errors_mm=errors_mm).banks.items()
    }


def one_leaf(
    found: list[History],
    where: tuple[int, int, int],
    limit_mm: float,
    events: Events,
    link: Callable[[date], str],
) -> Figure:
    """A chart of one leaf's daily errors. ``where`` is the statistic, bank and pair."""
    traces, values_mm = [], [0.0]
    for history in found:
        own_mm = history.summaries_mm[:, *where]
        used = np.isfinite(own_mm)
        days = [day for day, is_used in zip(history.days, used, strict=True) if is_used]
        values_mm += own_mm[used].tolist()
        traces.append(
            {
                "name": MOTIONS[history.motion],
                "x": [str(day) for day in days],
                "y": own_mm[used],
                "hovertemplate": "%{x}: %{y:.3f} mm<extra>Click for the day's fields</extra>",
                "meta": {"links": [link(day) for day in days]},
                **_style(list(MOTIONS).index(history.motion)),
            }
        )
    shapes = [limit_line(np.copysign(limit_mm, max(values_mm, key=abs)), f"Tolerance {limit_mm:g} mm")]
    period = (min(one.days[0] for one in found), max(one.days[-1] for one in found))
    return _over_time(traces, "mm", period, events, shapes, height=260, showlegend=True)
