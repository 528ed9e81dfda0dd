from collections.abc import Sequence
from typing import Any

import numpy as np
from django.urls import reverse

from apps.core.charts import Figure, figure, label, limit_line
from apps.predictions.rows import PredictedField
from ml_engine.gpr.calibration import Cutoff

BLUE, ORANGE, GREEN, GREY, RED = "#1b5fa8", "#c2570c", "#1f7a3f", "#5b6472", "#b3261e"


def ranges(rows: Sequence[PredictedField], cutoff_percent: float | None) -> Figure:
    """Each field's prediction and its range, against the limits."""
    limits, places = rows[0].limits, list(range(len(rows)))
    rates, (low, high) = np.array([row.rate for row in rows]), np.array([row.range for row in rows]).T
    trace = {
        "x": rates,
        "y": places,
        "mode": "markers",
        "marker": {"size": 9, "color": [RED if row.fails else BLUE for row in rows]},
        "error_x": {"array": high - rates, "arrayminus": rates - low, "symmetric": False, "color": GREY},
        "hovertemplate": "%{x:.1f}%<extra></extra>",
    }
    lines = [
        limit_line(limits.rate_action_percent, "Action", RED, upright=True),
        limit_line(limits.rate_tolerance_percent, "Tolerance", ORANGE, upright=True),
        *([limit_line(cutoff_percent, "Low-risk cut-off", GREEN, upright=True)] if cutoff_percent else []),
    ]
    return figure(
        [trace],
        f"Predicted passing rate at {limits.rate_criteria} (%), with its 90% range",
        xaxis={"range": [min(low.min(), limits.rate_action_percent) - 2, 100.3]},
        yaxis={
            "tickvals": places,
            "ticktext": [label(row.name) for row in rows],
            "range": [len(rows) + 0.2, -1.2],
        },
        shapes=lines,
        height=110 + 22 * len(rows),
    )


def scatter(points: dict[str, Any], cutoff: Cutoff) -> Figure:
    """Predicted against measured rates. ``points`` has the lists "plans", "predicted" and "measured"."""
    predicted, measured = np.array(points["predicted"]), np.array(points["measured"])
    ends = np.array([min(predicted.min(), measured.min(), cutoff.limit_percent) - 1, 100.5])
    guides = [
        {
            "x": ends,
            "y": ends + offset,
            "mode": "lines",
            "line": {"color": GREY, "width": 1, "dash": dash},
            "hoverinfo": "skip",
        }
        for offset, dash in ((0, "solid"), (3, "dot"), (-3, "dot"))
    ]
    failed = (measured < cutoff.limit_percent).tolist()
    dots = {
        "x": measured,
        "y": predicted,
        "mode": "markers",
        "marker": {
            "color": [RED if one else BLUE for one in failed],
            "symbol": ["x" if one else "circle" for one in failed],
            "opacity": 0.75,
        },
        "meta": {"links": [reverse("review:plan", args=[plan]) for plan in points["plans"]]},
        "hovertemplate": "measured %{x:.1f}%, predicted %{y:.1f}%<extra></extra>",
    }
    lines = [limit_line(cutoff.limit_percent, "Limit", RED, upright=True)]
    if cutoff.rate_percent:
        lines.append(limit_line(cutoff.rate_percent, "Low-risk cut-off", GREEN))
    axis = {"range": ends.tolist()}
    return figure(
        [*guides, dots],
        "Measured (%)",
        "Predicted (%)",
        xaxis=axis,
        yaxis=axis,
        shapes=lines,
        showlegend=False,
    )


def errors(points: dict[str, Any]) -> Figure:
    """A histogram of predicted less measured rates."""
    error = np.subtract(points["predicted"], points["measured"])
    bars = {"type": "histogram", "x": error, "nbinsx": 30}
    return figure([bars], "Predicted − measured (points); above 0 is too optimistic", "Results", bargap=0.05)


def losses(curves: list[list[list[float]]]) -> Figure:
    """The training and validation loss of each fold, by epoch."""
    traces = [
        {
            "x": list(range(1, len(curve) + 1)),
            "y": [epoch[column] for epoch in curve],
            "mode": "lines",
            "line": {"color": colour, "width": 1.5},
            "name": name,
            "legendgroup": name,
            "showlegend": fold == 0,
            "hovertemplate": f"fold {fold + 1}, epoch %{{x}}: %{{y:.3f}}",
        }
        for fold, curve in enumerate(curves)
        for column, (name, colour) in enumerate((("Training", BLUE), ("Validation", ORANGE)))
    ]
    return figure(traces, "Epoch", "Loss, one line for each fold", yaxis={"type": "log"})
