"""Measured against calculated curves, grouped for the page and the PDF, and CT calibrations."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from apps.core.charts import Figure, figure, label
from ml_engine.commissioning.results import CRITERIA, CurveAgreement, Overlay, field_text
from ml_engine.patient.calibration import DEFAULT_CALIBRATION, CtCalibration

COLOURS = ("#1b5fa8", "#c2570c", "#1f7a3f", "#7b3fa0", "#0e7c86", "#a3206b", "#7a6a00", "#5b6472")
DOSE_AXIS, DIFFERENCE_AXIS = "cGy for 100 MU", "Difference (%)"
DIFFERENCE_RANGE = (-5, 5)
MAX_POINTS, MAX_MARKERS = 300, 60


class Line(NamedTuple):
    name: str  # curves of one name share a colour and an entry in the legend
    colour: str
    overlay: Overlay
    difference_percent: np.ndarray

    @property
    def marked(self) -> np.ndarray:
        """The readings to draw as dots: evenly along the curve as drawn, so that its steep parts have their share."""
        x, y = (values / np.ptp(values) for values in self.overlay[:2])
        length = np.cumsum(np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0]) / 2))
        return np.unique(np.floor(length / length[-1] * MAX_MARKERS), return_index=True)[1]


class Panel(NamedTuple):
    title: str
    is_held_out: bool
    x_title: str
    lines: list[Line]

    @property
    def chart(self) -> Figure:
        traces: list[dict[str, Any]] = []
        named: set[str] = set()
        for line in self.lines:
            (x_mm, measured, calculated), dots = line.overlay, line.marked
            own = {"name": label(line.name), "legendgroup": line.name, "showlegend": False}
            drawn = own | {"x": x_mm, "mode": "lines", "line": {"color": line.colour, "width": 1.2}}
            marker = {"color": line.colour, "size": 4, "symbol": "circle-open"}
            traces += [
                drawn | {"y": calculated, "showlegend": line.name not in named},
                own | {"x": x_mm[dots], "y": measured[dots], "mode": "markers", "marker": marker},
                drawn | {"y": line.difference_percent, "yaxis": "y2"},
            ]
            named.add(line.name)
        tolerance = CRITERIA["in_field_percent"].tolerance
        band = {
            "type": "rect",
            "xref": "paper",
            "yref": "y2",
            "x0": 0,
            "x1": 1,
            "y0": -tolerance,
            "y1": tolerance,
        }
        return figure(
            traces,
            self.x_title,
            DOSE_AXIS,
            height=400,
            xaxis={"anchor": "y2"},
            yaxis={"domain": [0.33, 1], "rangemode": "tozero"},
            yaxis2={"domain": [0, 0.27], "range": DIFFERENCE_RANGE, "title": {"text": DIFFERENCE_AXIS}},
            shapes=[band | {"fillcolor": "#eceef1", "line": {"width": 0}, "layer": "below"}],
        )


def panels(curves: Sequence[CurveAgreement], overlays: Sequence[Overlay]) -> list[Panel]:
    """The depth doses, then each field's profiles. Held-out curves have panels of their own, and come first."""
    groups: dict[tuple[Any, ...], list[tuple[CurveAgreement, Overlay]]] = {}
    for curve, overlay in zip(curves, overlays, strict=True):
        field_mm = () if curve.line == "depth" else curve.field_mm
        groups.setdefault((not curve.is_held_out, curve.wedge, field_mm), []).append((curve, overlay))
    found = []
    for (is_fitted, wedge, field_mm), members in sorted(groups.items()):
        members.sort(key=lambda member: (member[0].field_mm, member[0].depth_mm or 0))
        names = [_name(one) for one, _ in members]
        colours = dict(zip(dict.fromkeys(names), cycle(COLOURS)))
        lines = [
            _line(name, colours[name], overlay, is_local=not field_mm)
            for name, (_, overlay) in zip(names, members, strict=True)
        ]
        title = f"Profiles of {field_text(field_mm)}" if field_mm else "Depth doses"
        x_title = "Distance from the axis (mm)" if field_mm else "Depth (mm)"
        found.append(Panel(f"{title}, wedge {wedge}" if wedge else title, not is_fitted, x_title, lines))
    return found


def _name(curve: CurveAgreement) -> str:
    if curve.line == "depth":
        return field_text(curve.field_mm)
    return f"{curve.depth_mm:g} mm deep{', diagonal' if curve.line == 'diagonal' else ''}"


def _line(name: str, colour: str, overlay: Overlay, is_local: bool) -> Line:
    overlay = Overlay(*(values[:: 1 + len(values) // (2 * MAX_POINTS)] for values in overlay))
    peak = overlay.measured.max()
    level = np.maximum(overlay.measured, 0.01 * peak) if is_local else peak
    return Line(name, colour, overlay, 100 * (overlay.calculated - overlay.measured) / level)


def ct_chart(curve: CtCalibration) -> Figure:
    hu, density = np.array(curve.points).T
    generic_hu = np.unique(np.clip([point[0] for point in DEFAULT_CALIBRATION.points], hu[0], hu[-1]))
    generic = np.interp(generic_hu, *np.array(DEFAULT_CALIBRATION.points).T)
    traces = [
        {"x": hu, "y": density, "name": "This table", "mode": "lines+markers"},
        {"x": generic_hu, "y": generic, "name": "Generic", "mode": "lines", "line": {"dash": "dot"}},
    ]
    return figure(traces, "CT number (HU)", "Relative electron density")
