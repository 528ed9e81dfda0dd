"""Treatment fields: fixed beams and arcs. Angles follow IEC 61217."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ml_engine.errors import InputError
from ml_engine.patient.grid import Grid, Vector, vector

MAX_FIELDS = 200
MIN_MV, MAX_MV = 4, 25


@dataclass(frozen=True)
class Field:
    gantry_deg: float  # of a fixed beam, or where an arc starts
    arc_deg: float = 0.0  # how far the gantry turns clockwise from there; 0 for a fixed beam
    couch_deg: float = 0.0
    isocentre_mm: Vector | None = None  # none: the case's
    energy: str = ""  # such as 10FFF; blank: the geometry's usual one

    @property
    def stop_deg(self) -> float:
        return round(self.gantry_deg + self.arc_deg, 1) % 360


Geometry = tuple[Field, ...]


def arc(start_deg: float, turn_deg: float) -> Field:
    """The arc that turns so far clockwise, or anticlockwise if negative. The way makes no difference to a dose."""
    return Field(start_deg + min(turn_deg, 0), abs(turn_deg))


def energy_named(text: str) -> str:
    """An energy's standard name, such as 6X or 10FFF, from "6", "6 MV", "10x-fff" and the like. Blank stays blank."""
    if not text:
        return ""
    found = re.fullmatch(r"(\d{1,2})(?:X|MV)?(FFF)?", re.sub(r"[\s_-]", "", text.upper()))
    if not found or not MIN_MV <= int(found[1]) <= MAX_MV:
        raise InputError(
            f"{text[:16]} is not a photon energy of {MIN_MV} to {MAX_MV} MV, such as 6X or 10FFF"
        )
    return f"{int(found[1])}{found[2] or 'X'}"


def rounded(isocentre_mm: Iterable[float]) -> Vector:
    """The isocentre to 0.1 mm. Files round it differently, which would move the optimised dose."""
    return vector([round(value, 1) + 0.0 for value in isocentre_mm])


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


def check_isocentres(fields: Iterable[Field], grid: Grid) -> None:
    """Refuse a typed isocentre that lies outside the CT, whose fields would silently miss the patient."""
    for centre_mm in filter(None, (field.isocentre_mm for field in fields)):
        if not all(grid.axis_mm(n)[0] <= at_mm <= grid.axis_mm(n)[-1] for n, at_mm in enumerate(centre_mm)):
            raise InputError("an isocentre lies outside the CT: give its DICOM x, y and z in mm")


def _standard(field: Field) -> Field:
    if not all(map(math.isfinite, (field.gantry_deg, field.couch_deg, *(field.isocentre_mm or ())))):
        raise InputError("every angle and isocentre must be a number")
    if not 0 <= field.arc_deg <= 360:
        raise InputError("an arc turns through at most 360°")
    gantry_deg, couch_deg = (round(angle % 360, 1) % 360 for angle in (field.gantry_deg, field.couch_deg))
    centre_mm = rounded(field.isocentre_mm) if field.isocentre_mm else None
    return Field(float(gantry_deg), round(float(field.arc_deg), 1), float(couch_deg), centre_mm, field.energy)
