"""How hard a beam is to deliver. docs/logs-and-plans.md defines each metric.

Every metric is a mean over MU, or a sum along the beam, taken at the same even steps of MU. So a plan's beam
and its log give the same values, however many control points or samples they have.
"""

from typing import Any, Literal

import numpy as np

from ml_engine.delivery.apertures import openings
from ml_engine.delivery.model import Delivery
from ml_engine.delivery.technique import gantry_travel_deg

COMPLEXITY_METRICS = {
    "mu": "MU",
    "mu_per_gy": "MU per Gy",
    "mcs": "Modulation complexity score",
    "leaf_sequence_variability": "Leaf sequence variability",
    "aperture_area_variability": "Aperture area variability",
    "mean_area_mm2": "Mean aperture area (mm²)",
    "union_area_mm2": "Area swept by the apertures (mm²)",
    "mean_gap_mm": "Mean leaf gap (mm)",
    "small_aperture_5mm": "Share of gaps under 5 mm",
    "small_aperture_10mm": "Share of gaps under 10 mm",
    "small_aperture_20mm": "Share of gaps under 20 mm",
    "edge_per_mm": "Edge metric (1/mm)",
    "irregularity": "Aperture irregularity",
    "off_axis_mm": "Mean distance of gaps from the axis (mm)",
    "leaf_travel_mm": "Mean leaf travel (mm)",
    "gantry_travel_deg": "Gantry travel (°)",
}
MetricName: Any = Literal[
    tuple(COMPLEXITY_METRICS)
]  # stored rows and trained models know the metrics by these names
Complexity = dict[MetricName, float]

_MU_STEPS = 400
_SHUT_MM = 0.6  # a Varian pair that is closed but moving keeps a gap of 0.5 mm
_JAW_SLACK_MM = 0.5  # a jaw set on a leaf boundary reads slightly to either side of it


def complexity(delivery: Delivery, dose_gy: float | None = None) -> Complexity:
    """The beam's value for each of ``COMPLEXITY_METRICS``. ``mu_per_gy`` is left out without its dose."""
    states = delivery.at_even_mu(_MU_STEPS)
    left, right, height = openings(states)
    is_open = (right - left > _SHUT_MM) & (height > _JAW_SLACK_MM)
    lit, used = is_open.any(axis=1), np.flatnonzero(is_open.any(axis=0))
    metrics = dict.fromkeys(COMPLEXITY_METRICS, 0.0)
    if lit.any():
        part = (lit, slice(used[0], used[-1] + 1))
        metrics |= _aperture_metrics(left[part], right[part], height[part], is_open[part])
    metrics |= {"mu": delivery.total_mu, "gantry_travel_deg": gantry_travel_deg(delivery)}
    if dose_gy:
        metrics["mu_per_gy"] = delivery.total_mu / dose_gy
    else:
        del metrics["mu_per_gy"]
    return metrics


def _aperture_metrics(
    left: np.ndarray, right: np.ndarray, height: np.ndarray, is_open: np.ndarray
) -> dict[str, float]:
    height, gap, pairs = height * is_open, (right - left) * is_open, is_open.sum(axis=1)
    area = (gap * height).sum(axis=1)
    used = is_open.any(axis=0)
    sweep = right.max(axis=0, where=is_open, initial=-1e4) - left.min(axis=0, where=is_open, initial=1e4)
    union_area = (sweep * height.max(axis=0))[used].sum()
    neighbours = is_open[:, 1:] & is_open[:, :-1]
    overlap = np.minimum(right[:, 1:], right[:, :-1]) - np.maximum(left[:, 1:], left[:, :-1])
    sides = 2 * gap.sum(axis=1) - 2 * (np.maximum(overlap, 0) * neighbours).sum(axis=1)
    perimeter = sides + 2 * height.sum(axis=1)
    variability = _sequence_variability(left, is_open, neighbours)
    variability *= _sequence_variability(right, is_open, neighbours)
    travel = (np.abs(np.diff(left, axis=0)) + np.abs(np.diff(right, axis=0))).sum(axis=0)
    per_state = {
        "mcs": variability * area / union_area,
        "leaf_sequence_variability": variability,
        "aperture_area_variability": area / union_area,
        "mean_area_mm2": area,
        "union_area_mm2": union_area,
        "mean_gap_mm": gap.sum(axis=1) / pairs,
        **{f"small_aperture_{mm}mm": (is_open & (gap < mm - 0.05)).sum(axis=1) / pairs for mm in (5, 10, 20)},
        "edge_per_mm": sides / area,
        "irregularity": perimeter**2 / (4 * np.pi * area),
        "off_axis_mm": (np.abs(left + right) * is_open).sum(axis=1) / (2 * pairs),
        "leaf_travel_mm": travel[used] / 2,
    }
    return {key: float(np.mean(values)) for key, values in per_state.items()}


def _sequence_variability(bank_mm: np.ndarray, is_open: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """1 for a straight bank, falling as neighbouring leaves differ by more of the bank's range."""
    span = bank_mm.max(axis=1, where=is_open, initial=-1e4) - bank_mm.min(axis=1, where=is_open, initial=1e4)
    mean_step = (np.abs(np.diff(bank_mm, axis=1)) * neighbours).sum(axis=1) / np.maximum(
        neighbours.sum(axis=1), 1
    )
    return 1 - mean_step / np.maximum(span, 1.0)
