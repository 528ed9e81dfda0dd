"""What a model's networks have been trained on, and what follows for a case that is unlike it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ml_engine.bundles import Card
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Field, Geometry, geometry_from

LEEWAY = 0.05  # beyond each end of a range
LABELS = {"prescription_gy": ("highest prescription", "Gy"), "target_cc": ("targets' volume", "cm³")}


def traits_of(case: PlanningCase, fields: Geometry) -> dict[str, Any]:
    return {
        "prescription_gy": case.prescription_gy,
        "target_cc": round(np.count_nonzero(case.target_mask) * math.prod(case.spacing_mm) / 1000, 1),
        "geometry": _angles(fields),
    }


def ranges_of(plans: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """A card's input ranges, from the traits of its training plans."""
    plans = list(plans)
    ranges: dict[str, Any] = {key: [end(plan[key] for plan in plans) for end in (min, max)] for key in LABELS}
    if all(plan["geometry"] == plans[0]["geometry"] for plan in plans):
        ranges["geometry"] = plans[0]["geometry"]
    return ranges


def only_geometry(card: Card, fields: Geometry) -> Geometry | None:
    """The one geometry that all the training plans had, unless these fields are it."""
    known = card.input_ranges.get("geometry")
    if not known or known == _angles(fields) or len(centres := {each.isocentre_mm for each in fields}) > 1:
        return None
    return geometry_from(
        replace(Field(*angles), isocentre_mm=centre) for centre in centres for angles in known
    )


def notes_on(card: Card, case: PlanningCase, fields: Geometry) -> list[str]:
    notes, traits = [], traits_of(case, fields)
    for key, (label, unit) in LABELS.items():
        low, high = card.input_ranges.get(key, (0, math.inf))
        if not low * (1 - LEEWAY) <= traits[key] <= high * (1 + LEEWAY):
            seen = f"{low:g}" if low == high else f"{low:g} to {high:g}"
            notes.append(
                f"The {label} is {traits[key]:g} {unit}, and the networks learned from {seen} {unit}."
            )
    if card.input_ranges.get("geometry", traits["geometry"]) != traits["geometry"]:
        notes.append(
            "The networks learned from plans of one other geometry. Their correction is untested for this one."
        )
    return notes


def _angles(fields: Geometry) -> list[list[float]]:
    return sorted([each.gantry_deg, each.arc_deg, each.couch_deg] for each in fields)
