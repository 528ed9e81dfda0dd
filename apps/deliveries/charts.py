"""Figures of a field: fluence, gamma and leaf errors."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from apps.core.charts import Figure, figure, limit_line
from apps.deliveries.models import FieldDetail, leaves_mm
from ml_engine.delivery.faults import bank_names, layer_slices, leaf_name, leaf_numbers

if TYPE_CHECKING:
    from ml_engine.delivery.analysis import FieldAnalysis
    from ml_engine.delivery.maps import FluenceGrid

# Blues pass and reds fail, with a step at 1.
GAMMA_SCALE = [[0, "#f4f8fc"], [0.5, "#5b9bd5"], [0.5, "#f6a15b"], [1, "#8f1510"]]
# Too little fluence is a fault too, so it is not in the blue that passes on the gamma map beside it.
DIFFERENCE_SCALE = [[0, "#5b1a8f"], [0.5, "#ffffff"], [1, "#961b15"]]
LEAST_DIFFERENCE_PERCENT = 3
SMALL_MAP_PX, LARGE_MAP_PX = 260, 440


def heat_map(
    values: np.ndarray, grid: "FluenceGrid", unit: str, height: int = SMALL_MAP_PX, **trace: Any
) -> Figure:
    placed = {"x0": grid.x_mm[0], "y0": grid.y_mm[0], "dx": grid.pixel_mm, "dy": grid.pixel_mm}
    hover = f"x %{{x}} mm, y %{{y}} mm: %{{z:.2f}} {unit}<extra></extra>"
    bar = {"title": {"text": unit}, "thickness": 10}
    return figure(
        [{"type": "heatmap", "z": values, "colorbar": bar, "hovertemplate": hover, **placed, **trace}],
        height=height,
        margin={"t": 4},
        xaxis={"constrain": "domain", "showgrid": False, "title": {"text": "x (mm)", "standoff": 4}},
        yaxis={
            "scaleanchor": "x",
            "constrain": "domain",
            "showgrid": False,
            "title": {"text": "y (mm)", "standoff": 2},
        },
    )


@dataclass(frozen=True, eq=False)
class Maps:
    """The fluence of the part of its beam that a log covers. Against the whole beam, the rest would hide any fault."""

    expected: np.ndarray
    delivered: np.ndarray
    gamma: np.ndarray | None
    grid: "FluenceGrid"
    unit: str
    criteria: str
    is_whole: bool

    @classmethod
    def of(cls, result: "FieldAnalysis") -> "Maps | None":
        if not result.part_maps:
            return None
        expected, delivered = (one.fluence for one in result.part_maps)
        unit = "MU" if result.delivered_mu is not None else "per MU"
        gamma, label = result.part_gamma_map(), result.criteria.label
        return cls(expected.values, delivered.values, gamma, expected.grid, unit, label, result.whole)

    @cached_property
    def difference_percent(self) -> np.ndarray:
        """Of the planned peak."""
        return 100 * (self.delivered - self.expected) / (self.expected.max() or self.delivered.max() or 1)

    @cached_property
    def worst(self) -> dict[str, float]:
        """The pixel that differs most."""
        row, column = np.unravel_index(np.abs(self.difference_percent).argmax(), self.expected.shape)
        place = {"x_mm": self.grid.x_mm[column], "y_mm": self.grid.y_mm[row]}
        return {**place, "percent": self.difference_percent[row, column]}

    def figures(self, height: int = SMALL_MAP_PX) -> dict[str, Figure]:
        """By title."""
        draw = partial(heat_map, grid=self.grid, height=height)
        scale = {
            "colorscale": "Viridis",
            "zmin": 0,
            "zmax": max(self.expected.max(), self.delivered.max(), 1e-9),
        }
        reach = max(abs(self.worst["percent"]), LEAST_DIFFERENCE_PERCENT)
        figures = {
            f"Planned fluence{'' if self.is_whole else ' of this part'}": draw(
                self.expected, unit=self.unit, **scale
            ),
            "Delivered fluence": draw(self.delivered, unit=self.unit, **scale),
            "Delivered − planned": draw(
                self.difference_percent, unit="%", colorscale=DIFFERENCE_SCALE, zmin=-reach, zmax=reach
            ),
        }
        if self.gamma is not None:
            title = f"Gamma at {self.criteria}, global"
            figures[title] = draw(self.gamma, unit="γ", colorscale=GAMMA_SCALE, zmin=0, zmax=2)
        return figures


def map_figures(result: "FieldAnalysis") -> dict[str, Figure]:
    """By title. Empty when the log gives no fluence."""
    return maps.figures() if (maps := Maps.of(result)) else {}


def leaf_figures(detail: FieldDetail) -> dict[str, Figure]:
    if not detail.leaf_errors:
        return {}
    rms_mm, p95_mm, _ = leaves_mm(detail.leaf_errors)
    pairs, figures = detail.pairs, {}
    # Two layers share their numbers, so there the axis counts on through both.
    numbers = leaf_numbers(pairs) if len(layer_slices(pairs)) == 1 else list(range(1, pairs + 1))
    for title, banks, name in (
        ("Leaf RMS error", rms_mm, "leaf_rms"),
        ("Leaf 95th percentile error", p95_mm, "leaf_p95"),
    ):
        tolerance_mm = getattr(detail.limits, f"{name}_tolerance_mm")
        figures[title] = figure(
            [
                {
                    "type": "bar",
                    "name": f"Bank {bank_names(pairs)[bank]}",
                    "x": numbers,
                    "y": banks[bank],
                    "hovertext": [leaf_name(bank, pair, pairs) for pair in range(pairs)],
                    "hovertemplate": "%{hovertext}: %{y:.3f} mm<extra></extra>",
                }
                for bank in (0, 1)
            ],
            "Leaf pair",
            "mm",
            height=240,
            yaxis={"range": [0, 1.2 * np.nanmax([tolerance_mm, *banks.ravel()])]},
            shapes=[limit_line(tolerance_mm, f"Tolerance {tolerance_mm:g} mm")],
        )
    return figures
