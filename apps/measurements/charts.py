import math

import numpy as np

from apps.core.charts import Figure, figure
from ml_engine.portal import PortalMaps

MAX_SIDE = 320
# Blue passes and orange to red fails, with a hard step at 1.
GAMMA_COLOURS = [[0, "#f4f8fc"], [0.5, "#5b94cc"], [0.5001, "#f59e42"], [1, "#96130d"]]


def portal_figures(maps: PortalMaps, index: int) -> dict[str, Figure]:
    """The gamma, difference, predicted and measured maps, by title. ``index`` picks the criteria."""
    step = math.ceil(max(maps.predicted.shape) / MAX_SIDE)

    def blocks(values: np.ndarray) -> np.ndarray:
        padded = np.pad(values, [(0, -side % step) for side in values.shape], mode="edge")
        return padded.reshape(-1, step, padded.shape[1] // step, step)

    def heatmap(z: np.ndarray, unit: str, **style: object) -> Figure:
        x, y = (mm[::step] + (mm[1] - mm[0]) * (step - 1) / 2 for mm in (maps.x_mm, maps.y_mm))
        trace = {
            "type": "heatmap",
            "x": x,
            "y": y,
            "z": z,
            "hoverongaps": False,
            "hovertemplate": f"x %{{x:.1f}}, y %{{y:.1f}} mm: %{{z:.2f}}{unit}<extra></extra>",
            "colorbar": {"thickness": 12, "ticksuffix": unit},
            **style,
        }
        square = {"constrain": "domain", "showgrid": False}
        return figure(
            [trace], "x (mm)", "y (mm)", xaxis=square, yaxis={**square, "scaleanchor": "x"}, height=360
        )

    predicted, measured = (blocks(dose).mean(axis=(1, 3)) for dose in (maps.predicted, maps.measured))
    # Take each block's highest gamma, so that no failing pixel is averaged away.
    worst = np.fmax.reduce(blocks(maps.gamma[index]), axis=(1, 3))
    return {
        "Gamma": heatmap(worst, "", zmin=0, zmax=2, colorscale=GAMMA_COLOURS),
        "Measured − predicted": heatmap(measured - predicted, "%", zmin=-10, zmax=10, colorscale="RdBu"),
        "Predicted": heatmap(predicted, "%", zmin=0, zmax=105, colorscale="Viridis"),
        "Measured": heatmap(measured, "%", zmin=0, zmax=105, colorscale="Viridis"),
    }
