"""Treatment fields: fixed beams and arcs. Angles follow IEC 61217."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector

MAX_FIELDS = 200


@dataclass(frozen=True)
class Field:
    gantry_deg: float  # of a fixed beam, or where an arc starts
    arc_deg: float = 0.0  # how far the gantry turns clockwise from there; 0 for a fixed beam
    couch_deg: float = 0.0
    isocentre_mm: Vector | None = None  # none: the case's
    energy: str = ""  # such as 10FFF; blank: the geometry's usual one


Geometry = tuple[Field, ...]


def geometry_from(fields: Iterable[Field | float]) -> Geometry:
    """Fields in one standard form: to 0.1°, sorted, and each once. A number is a fixed beam's gantry angle."""
    standard = {_standard(each if isinstance(each, Field) else Field(float(each))) for each in fields}
    if not 1 <= len(standard) <= MAX_FIELDS:
        raise InputError(f"a geometry has 1 to {MAX_FIELDS} fields, not {len(standard)}")
    return tuple(
        sorted(standard, key=lambda f: (f.isocentre_mm or (), f.couch_deg, f.gantry_deg, f.arc_deg, f.energy))
    )


def gantry_angles(fields: Iterable[Field]) -> tuple[float, ...]:
    """The gantry angles of the fixed beams, sorted and each once."""
    return tuple(sorted({field.gantry_deg for field in fields if not field.arc_deg}))


def _standard(field: Field) -> Field:
    if not all(map(math.isfinite, (field.gantry_deg, field.couch_deg, *(field.isocentre_mm or ())))):
        raise InputError("every angle and isocentre must be a number")
    if not 0 <= field.arc_deg <= 360:
        raise InputError("an arc turns through at most 360°")
    gantry_deg, couch_deg = (round(angle % 360, 1) % 360 for angle in (field.gantry_deg, field.couch_deg))
    return replace(field, gantry_deg=gantry_deg, arc_deg=round(field.arc_deg, 1), couch_deg=couch_deg)
