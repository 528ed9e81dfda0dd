from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from django.utils import timezone

from apps.core.charts import Figure, figure, label
from apps.scans.models import Scan
from ml_engine.profiles.results import ProfileMetrics

if TYPE_CHECKING:
    from apps.scans.review import ReviewedScan

MAX_CURVES = 60
MAX_SERIES = 8
# Each has a dash of its own, so that colour alone never tells them apart.
STYLES = {
    "Measured": ("#5b6472", "dot"),
    "Corrected": ("#1b5fa8", "solid"),
    "Reference": ("#c2570c", "dash"),
    "Compared with": ("#1f7a3f", "dashdot"),
}
Curves = dict[str, tuple[np.ndarray, np.ndarray]]


def _percent(row: Scan, corrected: bool) -> tuple[np.ndarray, np.ndarray]:
    scan, metrics = (row.final, row.final_metrics) if corrected else (row.measured, row.metrics)
    scan, central = scan.oriented(), metrics.central_value if isinstance(metrics, ProfileMetrics) else 0
    return scan.position_mm, 100 * scan.signal / (central or np.abs(scan.signal).max() or 1)


def _centre_mm(row: Scan) -> float:
    return row.final_profile.centre_mm * (-1 if row.facts.mirrored else 1) if row.final_profile else 0.0


def curves(line: "ReviewedScan") -> Curves:
    """A scan's curves by name, in percent of the central value. The reference is moved onto its centre."""
    found = {"Measured": _percent(line.scan, False)}
    if line.scan.is_corrected:
        found["Corrected"] = _percent(line.scan, True)
    if line.reference:
        x_mm, percent = _percent(line.reference, False)
        found["Reference"] = x_mm + _centre_mm(line.scan) - _centre_mm(line.reference), percent
    if line.baseline:
        found["Compared with"] = _percent(line.baseline, True)
    return found


def gamma_traces(line: "ReviewedScan") -> Curves:
    found = {"Measured": line.before, "Corrected": line.after}
    return {name: (one.position_mm + _centre_mm(line.scan), one.gamma) for name, one in found.items() if one}


def edges_mm(row: Scan) -> list[float]:
    sense, found = -1 if row.facts.mirrored else 1, row.final_profile
    return sorted([sense * found.left_mm, sense * found.right_mm]) if found else []


def axis_title(row: Scan) -> str:
    return "Depth (mm)" if row.measured.kind == "depth_dose" else "Position (mm)"


def _traces(found: Curves, **more: Any) -> list[dict[str, Any]]:
    return [
        {"x": x, "y": y, "name": name, "mode": "lines", "legendgroup": name, **more}
        | {"line": {"color": STYLES[name][0], "dash": STYLES[name][1], "width": 1.6}}
        for name, (x, y) in found.items()
    ]


def overlay(line: "ReviewedScan") -> Figure:
    """A chart of a scan with its correction and comparisons, above their gamma."""
    traces, gammas = _traces(curves(line)), _traces(gamma_traces(line), yaxis="y2", showlegend=False)
    layout: dict[str, Any] = {"height": 380, "showlegend": True}
    if gammas:
        limit = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": "y2", "y0": 1, "y1": 1}
        layout |= {
            "height": 480,
            "xaxis": {"anchor": "y2"},
            "yaxis": {"domain": [0.3, 1]},
            "yaxis2": {"domain": [0, 0.24], "range": [0, 2.05], "title": {"text": "Gamma"}},
            "shapes": [limit | {"line": {"color": "#b3261e", "width": 1}}],
        }
    return figure([*traces, *gammas], axis_title(line.scan), "Relative signal (%)", **layout)


def penumbrae(line: "ReviewedScan") -> list[Figure]:
    """A close-up chart of each edge of a profile."""
    traces = _traces(curves(line), showlegend=False)
    return [
        figure(
            traces,
            "Position (mm)",
            "Relative signal (%)",
            xaxis={"range": [edge_mm - 12, edge_mm + 12]},
            height=290,
        )
        for edge_mm in edges_mm(line.scan)
    ]


def overview(rows: list[Scan]) -> Figure:
    """A chart of scans of one kind, each with its correction if it has one."""
    traces = []
    for row in rows[:MAX_CURVES]:
        x_mm, percent = _percent(row, True)
        name = label(f"{row.label}, corrected" if row.is_corrected else row.label)
        line = {
            "width": 1.2,
            "dash": "solid" if row.is_corrected or row.measured.kind == "depth_dose" else "dot",
        }
        hover = "%{fullData.name}<br>%{x:.1f} mm, %{y:.1f}%<extra></extra>"
        traces.append(
            {"x": x_mm, "y": percent, "name": name, "mode": "lines", "line": line, "hovertemplate": hover}
        )
    return figure(traces, axis_title(rows[0]), "Relative signal (%)", showlegend=False, height=280)


def trend(rows: Iterable[Scan], metric: str, title: str) -> tuple[Figure, int]:
    """A chart with a line for each set-up and detector, longest first, and the number of lines in all."""
    series = defaultdict(list)
    for row in rows:
        ssd = f", SSD {row.facts.ssd_mm:.0f} mm" if row.facts.ssd_mm else ""
        corrected = ", corrected" if row.is_corrected else ""
        name = f"{row.label}{ssd}; {row.facts.detector or 'detector not named'}{corrected}"
        series[name].append(row)
    symbols = ("circle", "square", "diamond", "triangle-up", "x")
    traces = [
        {
            "x": [f"{timezone.localtime(row.measured_at):%Y-%m-%d %H:%M}" for row in own],
            "y": [getattr(row.final_metrics, metric, None) for row in own],
            "name": label(name),
            "mode": "lines+markers",
            "marker": {"symbol": symbols[index % len(symbols)]},
            "meta": {"links": [row.get_absolute_url() for row in own]},
        }
        for index, (name, own) in enumerate(
            sorted(series.items(), key=lambda item: -len(item[1]))[:MAX_SERIES]
        )
    ]
    legend = {"orientation": "v", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
    layout: dict[str, Any] = {
        "height": 360 + 20 * len(traces),
        "showlegend": True,
        "legend": legend,
        "xaxis": {"type": "date"},
    }
    return figure(traces, "", title, **layout), len(series)
