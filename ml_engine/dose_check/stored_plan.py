"""A plan's beams as plain facts and arrays, which load far sooner than its DICOM file does."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from ml_engine.delivery.model import (
    BeamInGroup,
    Delivery,
    DosePoint,
    DynamicWedge,
    LeafLayer,
    PlanBeam,
    RTPlan,
    Wedge,
)

_PARTS = {"dynamic_wedge": DynamicWedge, "wedge": Wedge, "dose_point": DosePoint}
_AXES = tuple(each.name for each in fields(Delivery) if each.name != "layers")


def anonymous(plan: RTPlan) -> RTPlan:
    """The plan's beams and fractions alone."""
    return RTPlan("", "", "", "", plan.beams, plan.fractions_by_group)


def plan_parts(plan: RTPlan) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Facts that JSON can hold, and arrays by name."""
    beams = []
    arrays: dict[str, np.ndarray] = {}
    for n, beam in enumerate(plan.beams):
        delivery = beam.delivery
        beams.append(
            asdict(replace(beam, delivery=replace(delivery, layers=()))) | {"delivery": len(delivery.layers)}
        )
        arrays |= {
            f"beam_{n}_{key}": values for key in _AXES if (values := getattr(delivery, key)) is not None
        }
        for k, layer in enumerate(delivery.layers):
            arrays |= {f"beam_{n}_{k}_{key}": values for key, values in vars(layer).items()}
    return {"beams": beams, "fractions": list(plan.fractions_by_group.items())}, arrays


def plan_from_parts(facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> RTPlan:
    beams = []
    for n, stated in enumerate(facts["beams"]):
        layers = tuple(
            LeafLayer(*(arrays[f"beam_{n}_{k}_{each.name}"] for each in fields(LeafLayer)))
            for k in range(stated["delivery"])
        )
        axes = {key: arrays[f"beam_{n}_{key}"] for key in _AXES if f"beam_{n}_{key}" in arrays}
        built: dict[str, Any] = {
            key: kind(**_with_tuples(stated[key])) for key, kind in _PARTS.items() if stated[key]
        }
        built["other_groups"] = tuple(BeamInGroup(**each) for each in stated["other_groups"])
        built["delivery"] = Delivery(layers=layers, **axes)
        beams.append(PlanBeam(**_with_tuples(stated) | built))
    return RTPlan("", "", "", "", tuple(beams), dict(facts["fractions"]))


def _with_tuples(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in facts.items()}
