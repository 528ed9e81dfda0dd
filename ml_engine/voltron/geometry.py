"""Beam arrangements that have names."""

import re
from dataclasses import replace

from ml_engine.planning.fields import Geometry, gantry_angles, geometry_from
from ml_engine.planning.notation import parse_fields

SOURCE_DISTANCE_MM = 1000.0


def equispaced(beams: int, first_deg: float = 0.0) -> tuple[float, ...]:
    return gantry_angles(geometry_from(first_deg + 360 * beam / beams for beam in range(beams)))


CONFIGURATIONS = {
    "C0": equispaced(5),
    "C1": equispaced(6),
    "C2": equispaced(7),
    "C3": equispaced(9),
    "C4": equispaced(6, 30),
    "C5": equispaced(4, 45),
}
PRESETS: dict[str, Geometry] = {
    **{f"{beams} equispaced": geometry_from(equispaced(beams)) for beams in (5, 6, 7, 9)},
    "6 equispaced from 30°": geometry_from(CONFIGURATIONS["C4"]),
    "4 equispaced from 45°": geometry_from(CONFIGURATIONS["C5"]),
    "4-field box": geometry_from(equispaced(4)),
    "Full arc": parse_fields("181:179"),
    "Half arc through 0°": parse_fields("270:90"),
    "Half arc through 90°": parse_fields("0:179"),
    "Half arc through 270°": parse_fields("181:0"),
    "Full arc and vertex arc": parse_fields("181:179 20:160@270"),
}


def parse_geometry(text: str, position: str = "HFS") -> Geometry:
    """Read a preset's name, such as "9 equispaced" or "C3", or fields in the notation of ``parse_fields``."""
    name = _plain(text)
    named = {_plain(key): fields for key, fields in (PRESETS | CONFIGURATIONS).items()}
    if name in named:
        return geometry_from(named[name])
    if found := re.fullmatch(r"(\d{1,3})equispaced(?:from(-?\d{1,3}(?:\.\d+)?))?", name):
        return geometry_from(equispaced(int(found[1]), float(found[2] or 0)))
    return parse_fields(text, position)


def _plain(name: str) -> str:
    """Hyphens part words as spaces do, but one that starts a number is its sign."""
    return re.sub(r"[\s°_]|(?<=\w)-|-(?!\d)", "", name).lower()


def name_of(fields: Geometry) -> str:
    """A preset's name, or else what the geometry is made of, such as "1 arc and 2 beams"."""
    bare = geometry_from(replace(field, energy="") for field in fields)
    if preset := next((name for name, each in PRESETS.items() if each == bare), ""):
        return preset
    if len(bare) > 2 and bare == geometry_from(equispaced(len(bare))):
        return f"{len(bare)} equispaced"
    arcs = sum(bool(field.arc_deg) for field in fields)
    counts = {"arc": arcs, "beam": len(fields) - arcs}
    return " and ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count)
