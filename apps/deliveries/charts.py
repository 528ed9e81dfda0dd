"""Figures of a field: fluence, gamma and leaf errors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from apps.core.charts import Figure, figure, limit_line
from apps.deliveries.models import FieldDetail, leaves_mm
from ml_engine.delivery.results import BANKS

if TYPE_CHECKING:
    from ml_engine.delivery.analysis import FieldAnalysis
    from ml_engine.delivery.maps import FluenceGrid

# Blues pass and reds fail, with a step at 1.
GAMMA_SCALE = [[0, "#f4f8fc"], [0.5, "#5b9bd5"], [0.5, "#f6a15b"], [1, "#8f1510"]]
DIFFERENCE_SCALE = [[0, "#14487f"], [0.5, "#ffffff"], [1, "#961b15"]]
LEAST_DIFFERENCE_PERCENT = 3


def heat_map(values: np.ndarray, grid: "FluenceGrid", unit: str, **trace: Any) -> Figure:
    placed = {"x0": grid.x_mm[0], "y0": grid.y_mm[0], "dx": grid.pixel_mm, "dy": grid.pixel_mm}
    hover = f"x %{{x}} mm, y %{{y}} mm: %{{z:.2f}} {unit}<extra></extra>"
    bar = {"title": {"text": unit}, "thickness": 10}
    return figure(
        [{"type": "heatmap", "z": values, "colorbar": bar, "hovertemplate": hover, **placed, **trace}],
        height=260,
        margin={"t": 4},
        xaxis={"constrain": "domain", "showgrid": False, "title": {"text": "x (mm)", "standoff": 4}},
        yaxis={
            "scaleanchor": "x",
            "constrain": "domain",
            "showgrid": False,
            "title": {"text": "y (mm)", "standoff": 2},
        },
    )


def map_figures(result: "FieldAnalysis") -> dict[str, Figure]:
    """By title. Empty when the log gives no fluence."""
    if not (result.planned and result.delivered):
        return {}
    planned, delivered, grid = result.planned.values, result.delivered.values, result.planned.grid
    peak = max(planned.max(), delivered.max(), 1e-9)
    unit = "MU" if result.delivered_mu is not None else "per MU"
    difference = 100 * (delivered - planned) / peak
    reach = max(np.abs(difference).max(), LEAST_DIFFERENCE_PERCENT)
    figures = {
        "Planned fluence": heat_map(planned, grid, unit, colorscale="Viridis", zmin=0, zmax=peak),
        "Delivered fluence": heat_map(delivered, grid, unit, colorscale="Viridis", zmin=0, zmax=peak),
        "Delivered − planned": heat_map(
            difference, grid, "%", colorscale=DIFFERENCE_SCALE, zmin=-reach, zmax=reach
        ),
    }
    if (gamma := result.gamma_map()) is not None:
        figures[f"Gamma at {result.criteria.label}, global"] = heat_map(
            gamma, grid, "γ", colorscale=GAMMA_SCALE, zmin=0, zmax=2
        )
    return figures


def leaf_figures(detail: FieldDetail) -> dict[str, Figure]:
    if not detail.leaf_errors:
        return {}
    rms_mm, p95_mm, _ = leaves_mm(detail.leaf_errors)
    figures = {}
    for title, banks, name in (
        ("Leaf RMS error", rms_mm, "leaf_rms"),
        ("Leaf 95th percentile error", p95_mm, "leaf_p95"),
    ):
        tolerance_mm = getattr(detail.limits, f"{name}_tolerance_mm")
        figures[title] = figure(
            [
                {"type": "bar", "name": f"Bank {bank}", "x0": 1, "y": y}
                for bank, y in zip(BANKS, banks, strict=True)
            ],
            "Leaf pair",
            "mm",
            height=240,
            yaxis={"range": [0, 1.2 * np.nanmax([tolerance_mm, *banks.ravel()])]},
            shapes=[limit_line(tolerance_mm, f"Tolerance {tolerance_mm:g} mm")],
        )
    return figures
