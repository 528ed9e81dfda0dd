"""Plotly figures as plain dicts, which is much faster than building plotly's objects."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from django.urls import reverse

Figure = dict[str, Any]
LABEL_PX = 11
CHARACTER_PX = 6.4  # at that size, generously


def label(text: object) -> str:
    """Escape people's text for a chart, since Plotly would read tags in it, links included."""
    return html.escape(str(text), quote=False)


def links(route: str, ids: Iterable[object]) -> list[str]:
    """The pages of these rows. Reversing the route for each would take longer than drawing their chart."""
    before, after = reverse(route, args=[0]).rsplit("0", 1)
    return [f"{before}{pk}{after}" for pk in ids]


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        array = value if value.dtype == np.uint8 else value.astype("<f4")
        return {
            "dtype": "u1" if array.dtype == np.uint8 else "f4",
            "bdata": base64.b64encode(array.tobytes()).decode(),
            "shape": ",".join(map(str, array.shape)),
        }
    if isinstance(value, dict):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else _encoded(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(value) if np.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def _beside(line: dict[str, Any]) -> dict[str, Any]:
    """A limit line's label, outside the plot: to the right of a level line, and above an upright one."""
    if line["xref"] == "paper":
        place = {"xref": "paper", "x": 1, "xanchor": "left", "yref": line.get("yref", "y"), "y": line["y0"]}
    else:
        place = {"xref": line["xref"], "x": line["x0"], "yref": "paper", "y": 1, "yanchor": "bottom"}
    font = {"size": LABEL_PX, "color": line["line"]["color"]}
    # app.js knows them by this name, and moves those apart that would overlap.
    return {"name": "limit", "text": line["label"]["text"], "font": font, "showarrow": False, **place}


def _with_labels_outside(layout: dict[str, Any]) -> dict[str, Any]:
    """Inside the plot, a limit's label would cover the points nearest to the limit, which matter most."""
    shapes = layout.get("shapes", [])
    labels = [_beside(one) for one in shapes if one["type"] == "line" and "label" in one]
    if not labels:
        return layout
    margin = dict(layout.get("margin", {}))
    if lengths := [len(one["text"]) for one in labels if one["xref"] == "paper"]:
        margin["r"] = max(margin.get("r", 0), round(CHARACTER_PX * max(lengths)) + 8)
    if len(lengths) < len(labels):
        margin |= {"t": max(margin.get("t", 0), 2 * LABEL_PX), "r": max(margin.get("r", 0), 48)}
    return layout | {
        "shapes": [
            {key: value for key, value in one.items() if key != "label" or one["type"] != "line"}
            for one in shapes
        ],
        "annotations": [*layout.get("annotations", []), *labels],
        "margin": margin,
    }


def figure(traces: Sequence[dict[str, Any]], x_title: str = "", y_title: str = "", **layout: Any) -> Figure:
    """Build a figure for ``{% chart figure "What it shows" %}``. NumPy arrays travel as float32.

    A trace's ``meta={"links": [url, …]}`` makes each point lead to a page.
    """
    for axis, title in (("xaxis", x_title), ("yaxis", y_title)):
        layout[axis] = {"title": {"text": title}, **layout.get(axis, {})}
    return {"data": _encoded(traces), "layout": _encoded({"height": 320, **_with_labels_outside(layout)})}


def limit_line(
    value: float, name: str, colour: str = "#b3261e", dash: str = "dash", *, upright: bool = False
) -> dict[str, Any]:
    """A labelled line across the plot, for ``figure(shapes=[…])``. It is level unless ``upright``."""
    along, across = ("y", "x") if upright else ("x", "y")
    return {
        "type": "line",
        f"{along}ref": "paper",
        f"{along}0": 0,
        f"{along}1": 1,
        f"{across}ref": across,
        f"{across}0": value,
        f"{across}1": value,
        "line": {"color": colour, "width": 1, "dash": dash},
        "label": {"text": name},
    }
