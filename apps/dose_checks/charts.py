from collections.abc import Iterable, Sequence
from typing import Any

from apps.core import charts
from apps.dose_checks.models import DeliveredDose
from apps.imaging.colours import structure_colours
from ml_engine.dose_check.delivered_results import DeliveredCurve
from ml_engine.dose_check.results import PlanCheck
from ml_engine.patient.roles import RoiRole

ROLES = {"target": RoiRole.TARGET, "organ": RoiRole.OAR, "body": RoiRole.BODY}
OTHER_COLOUR = "#8d97a5"  # of a structure without figures
SHOWN_AT_FIRST = 10  # curves; a click on the legend shows any other
SERIES = (
    ("mean_percent", "Target mean", "#1b5fa8", "circle"),
    ("d95_percent", "Target D95", "#7a3db8", "diamond"),
    ("near_max_percent", "Organ near-maximum", "#00808a", "square"),
)
Curve = tuple[Sequence[float], Sequence[float]]  # doses in Gy, and volumes in %


def colours(structures: Iterable[Any]) -> dict[str, str]:
    """By name, for anything with a structure's ``name`` and ``role``."""
    return structure_colours({one.name: ROLES.get(one.role) for one in structures})


def main_roles(structures: Iterable[Any]) -> dict[str, str]:
    """By name, the roles of those worth showing at first: the organs, and the targets that the plan treats."""
    return {
        one.name: one.role
        for one in structures
        if one.role == "organ" or (one.role == "target" and getattr(one, "is_treated", True))
    }


def _histograms(
    structures: Sequence[Any], pairs: Sequence[tuple[Curve | None, ...]], other: str
) -> charts.Figure:
    """The planned curve of each structure solid, and the other dashed."""
    colour, traces = colours(structures), []
    shown = list(main_roles(structures))[:SHOWN_AT_FIRST]
    for structure, pair in zip(structures, pairs, strict=True):
        name = charts.label(structure.name)
        drawn = [one for one in zip(pair, ("Planned", other), ("solid", "dash"), strict=True) if one[0]]
        traces += [
            {
                "x": curve[0],
                "y": curve[1],
                "mode": "lines",
                "name": name,
                "legendgroup": name,
                "showlegend": dose == drawn[0][1],
                "visible": True if structure.name in shown else "legendonly",
                "line": {"color": colour[structure.name], "dash": dash, "width": 2},
                "meta": [name, dose],
                "hovertemplate": "%{meta[0]}: %{y:.1f}% gets %{x:.2f} Gy<extra>%{meta[1]}</extra>",
            }
            for curve, dose, dash in drawn
            if curve
        ]
    axes: dict[str, Any] = {"xaxis": {"rangemode": "tozero"}, "yaxis": {"range": [0, 102]}}
    return charts.figure(traces, "Dose (Gy)", "Volume (%)", height=440, **axes)


def check_histograms(result: PlanCheck) -> charts.Figure:
    pairs = [
        tuple(
            (dose.curve_gy, dose.curve_percent) if dose else None for dose in (one.planned, one.recalculated)
        )
        for one in result.structures
    ]
    return _histograms(result.structures, pairs, "Recalculated")


def delivered_histograms(curves: Sequence[DeliveredCurve]) -> charts.Figure:
    pairs = [((one.dose_gy, one.planned_percent), (one.dose_gy, one.delivered_percent)) for one in curves]
    return _histograms(curves, pairs, "Delivered")


def by_fraction(fractions: Sequence[DeliveredDose]) -> charts.Figure:
    """Each fraction's largest changes, against the latest one's limits. Give at least one, in order."""
    shown = [one for one in fractions if one.effect]
    traces, reach = [], 0.0
    for figure, name, colour, symbol in SERIES:
        values = [getattr(one.effect, figure) for one in shown]
        if known := [abs(value) for value in values if value is not None]:
            reach = max(reach, *known)
            traces.append(
                {
                    "x": [one.number for one in shown],
                    "y": values,
                    "name": name,
                    "mode": "lines+markers",
                    "line": {"color": colour, "width": 1},
                    "marker": {"symbol": symbol, "size": 7},
                    "meta": {"links": [one.get_absolute_url() for one in shown]},
                    "hovertemplate": "Fraction %{x}: %{y:+.1f}%",
                }
            )
    limits, last = fractions[-1].limits, fractions[-1].number
    lines = [
        line
        for sign in (1, -1)
        for line in (
            charts.limit_line(sign * limits.action_percent, "Action"),
            charts.limit_line(sign * limits.tolerance_percent, "", "#9a6700", "dot"),
        )
    ]
    reach = 1.2 * max(reach, limits.action_percent)
    axes: dict[str, Any] = {
        "xaxis": {"range": [0.5, max(last, 5) + 0.5], "dtick": 1 + last // 20},
        "yaxis": {"range": [-reach, reach]},
    }
    return charts.figure(traces, "Fraction", "Change in dose (%)", height=280, shapes=lines, **axes)
