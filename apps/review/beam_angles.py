"""A plan's beams, drawn on the CT slice through its isocentre, or on an outline where there is no CT.

The picture is what one sees from the foot of the couch: x runs to the right, y down, and gantry 0° is at the top.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from apps.core.charts import Figure, figure, label
from apps.imaging.pictures import Slice, slice_at, stored_pictures
from apps.plans.models import Plan
from ml_engine.delivery.model import PlanBeam, rotation_deg
from ml_engine.delivery.technique import gantry_travel_deg
from ml_engine.patient.positions import SIGNS

OUTLINE_MM = (170, 115)  # half the width and height of the stand-in for a patient
BEAM_COLOUR, TARGET_COLOUR = "#c2570c", "#e11d48"


def on_the_couch(beam: PlanBeam, position: str) -> np.ndarray:
    """Its isocentre as (z, y, x), laid as volumes are."""
    return np.array(beam.isocentre_mm)[::-1] * SIGNS[position]


def _plans_slice(plan: Plan, beams: Sequence[PlanBeam], position: str) -> tuple[Slice | None, str]:
    """The slice through the first beam's isocentre, or why it cannot be shown."""
    if not ((structures := plan.structure_set) and structures.anatomy_id):
        return None, "No CT of this plan has been read"
    if position not in SIGNS or position != structures.known.position:
        return None, "The plan does not state the patient position that the CT has"
    if any(beam.isocentre_mm is None for beam in beams):
        return None, "A beam states no isocentre"
    z_mm = on_the_couch(beams[0], position)[0]
    found = slice_at(stored_pictures(structures), z_mm, plan.prescriptions or ())
    return found, "The CT shows no patient at the level of the isocentre"


def towards_source(gantry_deg: np.ndarray, couch_deg: float) -> np.ndarray:
    """(x, y) of the unit vectors to the source, as they fall on the slice. A turned couch shortens them."""
    gantry = np.radians(gantry_deg)
    return np.stack([np.sin(gantry) * np.cos(np.radians(couch_deg)), -np.cos(gantry)], axis=-1)


def couch_of(beam: PlanBeam) -> float:
    return 0.0 if beam.delivery.couch_deg is None else float(beam.delivery.couch_deg[0])


def _line(points: np.ndarray, words: str, colour: str, **line: Any) -> dict[str, Any]:
    style = {"color": colour, "width": 2, **line}
    x, y = points.T
    return {"x": x, "y": y, "mode": "lines", "line": style, "text": label(words), "hoverinfo": "text"}


def _beam_lines(
    beams: Sequence[PlanBeam], isocentres: Sequence[np.ndarray], reach_mm: float
) -> Iterator[tuple[PlanBeam, np.ndarray, np.ndarray]]:
    """Each beam with its line, and the place for its number. Arcs lie one outside the other."""
    is_arc = [gantry_travel_deg(beam.delivery) > 2 for beam in beams]
    for index, (beam, centre) in enumerate(zip(beams, isocentres, strict=True)):
        gantry_deg = beam.delivery.gantry_deg
        if is_arc[index]:
            turned_deg = rotation_deg(gantry_deg)
            path_deg = gantry_deg[0] + np.interp(
                np.linspace(0, len(turned_deg) - 1, 181), np.arange(len(turned_deg)), turned_deg
            )
            share = sum(is_arc[:index]) / max(sum(is_arc), 3)
            ring = centre + reach_mm * (1 + 0.3 * share) * towards_source(path_deg, couch_of(beam))
            yield beam, ring, ring[round(20 + 100 * share)]
        else:
            way = reach_mm * towards_source(gantry_deg[0], couch_of(beam))
            yield beam, np.array([centre + way, centre]), centre + way


def beams_figure(beams: Sequence[PlanBeam], position: str, shown: Slice | None) -> Figure:
    if shown:
        isocentres = [on_the_couch(beam, position)[:0:-1] for beam in beams]
        extent = [np.array([[shown.x_mm[0], shown.y_mm[0]], [shown.x_mm[-1], shown.y_mm[-1]]])]
        reach_mm = 0.55 * np.ptp(extent[0], axis=0).max()
        scale = {"colorscale": [[0, "#000"], [1, "#fff"]], "zmin": 0, "zmax": 255, "showscale": False}
        traces = [
            {
                "type": "heatmap",
                "z": shown.grey,
                "x": shown.x_mm,
                "y": shown.y_mm,
                "zsmooth": "best",
                "hoverinfo": "skip",
                **scale,
            }
        ]
        traces += [
            _line(line, name, TARGET_COLOUR) for name, lines in shown.targets.items() for line in lines
        ]
    else:
        isocentres, reach_mm = [np.zeros(2)] * len(beams), 1.25 * OUTLINE_MM[0]
        extent = [outline := towards_source(np.arange(0, 361, 5), 0) * OUTLINE_MM]
        traces = [
            _line(outline, "", "#9aa4b2") | {"fill": "toself", "fillcolor": "#eceef1", "hoverinfo": "skip"}
        ]
    numbers: dict[tuple[float, ...], list[int]] = {}
    for beam, line, place in _beam_lines(beams, isocentres, reach_mm):
        is_turned = np.cos(np.radians(couch_of(beam))) < np.cos(np.radians(1))
        traces.append(
            _line(line, f"Beam {beam.number} {beam.name}", BEAM_COLOUR, dash="dot" if is_turned else "solid")
        )
        extent.append(line)
        numbers.setdefault(tuple(place.round().tolist()), []).append(beam.number)
    x, y = np.array(isocentres).T
    cross = {"symbol": "cross", "size": 10, "color": "#facc15", "line": {"color": "#000", "width": 1}}
    traces.append(
        {"x": x, "y": y, "mode": "markers", "marker": cross, "text": "Isocentre", "hoverinfo": "text"}
    )
    tag = {"showarrow": False, "bgcolor": "#fff", "bordercolor": BEAM_COLOUR, "font": {"size": 11}}
    notes = [{"x": x, "y": y, "text": ", ".join(map(str, some)), **tag} for (x, y), some in numbers.items()]
    side = {
        "showarrow": False,
        "xref": "paper",
        "yref": "paper",
        "font": {"color": "#aab4c2" if shown else "#56606e"},
    }
    if position in SIGNS:
        _, down, right = SIGNS[position]
        for x, y, text in (
            (0.5, 1, "AP"[down < 0]),
            (0.5, 0, "PA"[down < 0]),
            (1, 0.5, "LR"[right < 0]),
            (0, 0.5, "RL"[right < 0]),
        ):
            notes.append({"x": x, "y": y, "text": text, **side})
    low, high = np.vstack(extent).min(0), np.vstack(extent).max(0)
    half_mm = 0.58 * (high - low).max()
    (left_mm, top_mm), (right_mm, bottom_mm) = (low + high) / 2 + [[-half_mm], [half_mm]]
    return figure(
        traces,
        xaxis={"visible": False, "range": [left_mm, right_mm], "constrain": "domain"},
        yaxis={"visible": False, "range": [bottom_mm, top_mm], "constrain": "domain", "scaleanchor": "x"},
        annotations=notes,
        plot_bgcolor="#000" if shown else "#fff",
        margin=dict.fromkeys("lrtb", 0),
        showlegend=False,
        height=380,
    )


def picture(plan: Plan, beams: Sequence[PlanBeam]) -> tuple[Figure, str]:
    """The figure and its caption."""
    shown, why_not = _plans_slice(plan, beams, plan.patient_position)
    caption = (
        "The CT slice through the first beam's isocentre, with the targets in red."
        if shown
        else f"{why_not}, so the outline is not this patient's."
    )
    caption += " It is seen from the foot of the couch. A dotted beam has the couch turned."
    return beams_figure(beams, plan.patient_position, shown), caption
