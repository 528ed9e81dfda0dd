"""Plotly figures as plain dicts, which is much faster than building plotly's objects."""

import base64
import html
from collections.abc import Sequence
from typing import Any

import numpy as np

Figure = dict[str, Any]


def label(text: object) -> str:
    """Escape people's text for a chart, since Plotly would read tags in it, links included."""
    return html.escape(str(text), quote=False)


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
        return [_encoded(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(value) if np.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def figure(traces: Sequence[dict[str, Any]], x_title: str = "", y_title: str = "", **layout: Any) -> Figure:
    """Build a figure for ``{% chart figure "What it shows" %}``. NumPy arrays travel as float32.

    A trace's ``meta={"links": [url, …]}`` makes each point lead to a page.
    """
    for axis, title in (("xaxis", x_title), ("yaxis", y_title)):
        layout[axis] = {"title": {"text": title}, **layout.get(axis, {})}
    return {"data": _encoded(traces), "layout": _encoded({"height": 320, **layout})}


def limit_line(value: float, name: str, colour: str = "#b3261e", dash: str = "dash") -> dict[str, Any]:
    """A labelled horizontal line, for ``shapes=[…]``."""
    return {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": value,
        "y1": value,
        "line": {"color": colour, "width": 1, "dash": dash},
        "label": {"text": name, "textposition": "end", "font": {"size": 11, "color": colour}},
    }
