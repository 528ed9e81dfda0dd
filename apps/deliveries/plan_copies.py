"""A plan's beams as this release reads them, kept so that no night has to parse the RT Plan again."""

import dataclasses
import json
from functools import lru_cache
from typing import Any

import numpy as np
import zstandard

from apps.core.records import this_release
from apps.deliveries.models import PlanCopy
from apps.plans.models import Beam, Plan
from apps.plans.selectors import reread
from ml_engine.delivery import model
from ml_engine.errors import InputError

Beams = tuple[model.PlanBeam, ...]


def pack(beams: Beams) -> bytes:
    """One line of JSON, then the arrays that it points to. Nothing is rounded."""
    arrays = bytearray()

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            start = len(arrays)
            arrays.extend(value.tobytes())
            return {"dtype": value.dtype.str, "shape": value.shape, "offset": start}
        parts = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": type(value).__name__, "parts": list(parts.items())}

    return zstandard.compress(json.dumps(beams, default=plain).encode() + b"\n" + arrays)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def unpack(packed: bytes) -> Beams:
    line, _, arrays = zstandard.decompress(packed).partition(b"\n")

    def rebuilt(plain: dict[str, Any]) -> Any:
        if "dtype" in plain:
            return np.ndarray(buffer=arrays, **plain).copy()
        return getattr(model, plain["class"])(**{name: _as_tuples(part) for name, part in plain["parts"]})

    return tuple(json.loads(line, object_hook=rebuilt))


def keep(plan: Plan, beams: Beams) -> None:
    PlanCopy.objects.bulk_create(
        [PlanCopy(original_id=plan.original_id, release=this_release(), beams=pack(beams))],
        update_conflicts=True,
        unique_fields=["original"],
        update_fields=["release", "beams"],
    )


@lru_cache(maxsize=32)
def _kept(sha256: str) -> Beams:
    return unpack(bytes(PlanCopy.objects.get(original=sha256, release=this_release()).beams))


def planned(beam: Beam) -> model.PlanBeam:
    """The beam with all its control points. Raises InputError if today's reader refuses its plan."""
    try:
        beams = _kept(beam.plan.original_id)
    except PlanCopy.DoesNotExist:
        keep(beam.plan, beams := reread(beam.plan).beams)
    for one in beams:
        if one.number == beam.number:
            return one
    raise InputError(f"{beam} cannot be read")
