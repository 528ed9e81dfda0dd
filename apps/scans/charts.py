from collections import defaultdict
from collections.abc import Iterable
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from django.utils import timezone

from apps.core.charts import Figure, figure, label
from apps.scans.choosing import field_name
from apps.scans.models import Scan
from ml_engine.formats.scans.model import DEPTH_DOSE, BeamScan
from ml_engine.profiles.results import Metrics, ProfileMetrics

if TYPE_CHECKING:
    from apps.scans.review import ReviewedScan

MAX_CURVES = 120
MAX_SERIES = 8
# Each has a dash of its own, so that colour alone never tells them apart.
STYLES = {
    "Measured": ("#5b6472", "dot"),
    "Corrected": ("#1b5fa8", "solid"),
    "Prepared": ("#7b3fa0", "9px,3px"),
    "Reference": ("#c2570c", "dash"),
    "Compared with": ("#1f7a3f", "dashdot"),
}
PALETTE = (
    *("#1b5fa8", "#c2570c", "#1f7a3f", "#7b3fa0", "#b3261e", "#0e8a96"),
    *("#8a6d00", "#c2388a", "#5b6472", "#62a0e0", "#7cab2a", "#111827"),
)
Curves = dict[str, tuple[np.ndarray, np.ndarray]]


def _percent(scan: BeamScan, metrics: Metrics | None) -> tuple[np.ndarray, np.ndarray]:
    scan, central = scan.oriented(), metrics.central_value if isinstance(metrics, ProfileMetrics) else 0
    return scan.position_mm, 100 * scan.signal / (central or np.abs(scan.signal).max() or 1)


def _centre_mm(row: Scan) -> float:
    found = row.unprepared_profile
    return found.centre_mm * (-1 if row.facts.mirrored else 1) if found else 0.0


def curves(line: "ReviewedScan") -> Curves:
    """A scan's curves by name, in percent of the central value. The reference is moved onto its centre."""
    row = line.scan
    found = {"Measured": _percent(row.measured, row.metrics)}
    if row.is_corrected:
        found["Corrected"] = _percent(row.unprepared, row.unprepared_metrics)
    if row.prepared:
        found["Prepared"] = _percent(row.final, row.final_metrics)
    if line.reference:
        x_mm, percent = _percent(line.reference.measured, line.reference.metrics)
        found["Reference"] = x_mm + _centre_mm(line.scan) - _centre_mm(line.reference), percent
    if line.baseline:
        found["Compared with"] = _percent(line.baseline.judged, line.baseline.judged_metrics)
    return found


def gamma_traces(line: "ReviewedScan") -> Curves:
    found = {"Measured": line.before, "Corrected": line.after}
    return {name: (one.position_mm + _centre_mm(line.scan), one.gamma) for name, one in found.items() if one}


def edges_mm(row: Scan) -> list[float]:
    sense, found = -1 if row.facts.mirrored else 1, row.unprepared_profile
    return sorted([sense * found.left_mm, sense * found.right_mm]) if found else []


def axis_title(row: Scan) -> str:
    return "Depth (mm)" if row.facts.kind == DEPTH_DOSE else "Position (mm)"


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
    """A chart of the final curves of scans of one kind. Its legend names each, or each field if they are many."""
    rows = sorted(rows, key=lambda row: (row.facts.field_mm or (), row.facts.depth_mm or 0))[:MAX_CURVES]
    names = _legend_names(rows)
    colours = dict(zip(dict.fromkeys(names), cycle(PALETTE)))
    traces, listed = [], set()
    for row, name in zip(rows, names, strict=True):
        x_mm, percent = _percent(row.final, row.final_metrics)
        dash = "solid" if row.is_corrected or row.facts.kind == DEPTH_DOSE else "dot"
        state = ", ".join(filter(None, [row.label, "corrected" * row.is_corrected, row.done]))
        traces.append(
            {
                "x": x_mm,
                "y": percent,
                "name": label(name),
                "legendgroup": name,
                "showlegend": name not in listed,
                "mode": "lines",
                "line": {"width": 1.3, "dash": dash, "color": colours[name]},
                "meta": {"scan": label(state)},
                "hovertemplate": "%{meta.scan}<br>%{x:.1f} mm, %{y:.1f}%<extra></extra>",
            }
        )
        listed.add(name)
    legend = {"orientation": "v", "y": 1, "yanchor": "top", "tracegroupgap": 0}
    return figure(
        traces, axis_title(rows[0]), "Relative signal (%)", showlegend=True, legend=legend, height=320
    )


def _legend_names(rows: list[Scan]) -> list[str]:
    """The words of each scan's name that tell it from the others, or only its beam and field if they are many."""
    parts = [row.label.split(", ") for row in rows]
    if len({row.label for row in rows}) > len(PALETTE) and len({row.facts.field_mm for row in rows}) > 1:
        parts = [[row.measured.beam, field_name(row.facts.field_mm)] for row in rows]
    shared = set(parts[0]).intersection(*parts)
    return [", ".join(word for word in own if word and word not in shared) or ", ".join(own) for own in parts]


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
            "y": [getattr(row.judged_metrics, metric, None) for row in own],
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
