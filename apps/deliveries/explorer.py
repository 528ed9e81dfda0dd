"""What the field page's script needs to link the maps, chart any leaf and replay the aperture."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from apps.core.charts import figure, limit_line
from apps.deliveries import charts
from apps.deliveries.models import FieldDetail, leaves_mm
from ml_engine.delivery.faults import bank_names, leaf_name

if TYPE_CHECKING:
    from ml_engine.delivery.analysis import FieldAnalysis

LEAST_ARC_DEG = 5


def explorer(result: "FieldAnalysis", detail: FieldDetail) -> dict[str, Any]:
    """The context of deliveries/explorer.html. Its ``data`` goes to deliveries/field.js."""
    maps, leaves = charts.Maps.of(result), _leaves(result, detail)
    map_figures = maps.figures(charts.LARGE_MAP_PX) if maps else {}
    bars = charts.leaf_figures(detail) if leaves else {}
    return {
        "maps": maps,
        "map_titles": list(map_figures),
        "bar_titles": list(bars),
        "leaves": leaves,
        "data": {
            "maps": list(map_figures.values()),
            "unit": maps and maps.unit,
            "bars": list(bars.values()),
            "leaves": leaves,
        },
    }


def _leaves(result: "FieldAnalysis", detail: FieldDetail) -> dict[str, Any] | None:
    from ml_engine.delivery.replay import replay  # loads Numba

    if not (frames := replay(result.field, result.technique)):
        return None
    pairs, tolerance_mm = len(frames.edges_mm), detail.limits.leaf_p95_tolerance_mm
    # Leaves are counted through bank X1 and then through X2, as in a frame's flattened row.
    exposed = np.flatnonzero(np.isfinite(frames.error_mm).any(axis=0)).tolist()
    if not exposed:
        return None
    rms_mm = (
        np.nan_to_num(leaves_mm(detail.leaf_errors)[0].ravel())
        if detail.pairs == pairs
        else np.zeros(2 * pairs)
    )
    lines = [
        limit_line(tolerance_mm, f"{tolerance_mm:g} mm too open"),
        limit_line(-tolerance_mm, f"{tolerance_mm:g} mm too closed"),
    ]
    reach_mm = 1.15 * max(tolerance_mm, np.nanmax(np.abs(frames.error_mm)))
    layout = {"height": 280, "shapes": lines, "yaxis": {"range": [-reach_mm, reach_mm]}}
    turned_deg = np.unwrap(frames.gantry_deg, period=360)
    is_arc = np.ptp(turned_deg) > LEAST_ARC_DEG
    turned_deg -= 360 * np.rint(turned_deg.mean() / 360)
    ticks_deg = list(range(-360, 361, 30 if np.ptp(turned_deg) > 90 else 10))
    angle_axis = {"tickvals": ticks_deg, "ticktext": [f"{tick % 360}°" for tick in ticks_deg]}
    return {
        "names": {leaf: leaf_name(*divmod(leaf, pairs), pairs) for leaf in exposed},
        "worst": max(exposed, key=rms_mm.__getitem__),
        "banks": bank_names(pairs),
        "tolerance_mm": tolerance_mm,
        "mu": result.delivered_mu,
        "frames": figure([{**asdict(frames), "turned_deg": turned_deg}])["data"][0],
        "by_time": figure([], "Time in the log (s)", "Error (mm)", **layout),
        "by_angle": figure([], "Gantry angle", "Error (mm)", xaxis=angle_axis, **layout) if is_arc else None,
        "gantry_deg": round(float(frames.gantry_deg[0]), 1) % 360,
    }
