"""Beam arrangements, and what the model covers."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.grid import bounding_box
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase, is_coplanar
from ml_engine.planning.fields import Geometry, geometry_from
from ml_engine.planning.notation import parse_fields

SOURCE_DISTANCE_MM = 1000.0
MAX_BEAMS = 9
MIN_TARGET_CC = 1.0
MAX_TARGET_REACH_MM = 200.0  # half of a linac's largest field
MAX_PATIENT_REACH_MM = 700.0
MAX_AIR_HU = -970  # below any lung


def equispaced(beams: int, first_deg: float = 0.0) -> tuple[float, ...]:
    return canonical(first_deg + 360 * beam / beams for beam in range(beams))


def canonical(gantry_deg: Iterable[float]) -> tuple[float, ...]:
    """Gantry angles in one standard form: sorted, from 0 to under 360, to 0.1°, each direction once."""
    angles = [float(angle) for angle in gantry_deg]
    if not all(map(math.isfinite, angles)):
        raise InputError("every gantry angle must be a number")
    return tuple(sorted({round(angle % 360, 1) % 360 for angle in angles}))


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
    if found := re.fullmatch(r"(\d{1,3})equispaced(?:from(\d{1,3}(?:\.\d+)?))?", name):
        return geometry_from(equispaced(int(found[1]), float(found[2] or 0)))
    return parse_fields(text, position)


def _plain(name: str) -> str:
    return re.sub(r"[\s°_-]", "", name).lower()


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


def parse_angles(text: str) -> tuple[float, ...]:
    """Read a configuration's name such as ``C3``, or angles such as ``0, 72, 144``."""
    if named := CONFIGURATIONS.get(text.strip().upper()):
        return named
    try:
        angles = [float(word) for word in text.translate(str.maketrans(",;°", "   ")).split()]
    except ValueError:
        raise InputError("give gantry angles in degrees, such as 0,72,144, or one of C0 to C5") from None
    return check_coverage(angles)


def check_coverage(
    gantry_deg: Iterable[float],
    *,
    couch_deg: Iterable[float] = (),
    radiation: Iterable[str] = (),
    arcs: bool = False,
) -> tuple[float, ...]:
    """The canonical angles, or an InputError that says why the model does not cover these beams."""
    if others := {kind.lower() for kind in radiation} - {"photon"}:
        raise InputError(f"the model covers photon beams, not {' or '.join(sorted(others))} beams")
    if arcs:
        raise InputError("the model covers beams at fixed gantry angles, not arcs")
    for angle in couch_deg:
        if not is_coplanar(angle):
            raise InputError(f"the model covers coplanar beams, and one has the couch at {angle:g}°")
    angles = canonical(gantry_deg)
    if not 1 <= len(angles) <= MAX_BEAMS:
        raise InputError(f"the model covers 1 to {MAX_BEAMS} beam directions, not {len(angles)}")
    return angles


def check_case(case: PlanningCase) -> None:
    """Refuse, with the reason, a case that 5 mm beamlets about one isocentre cannot plan."""
    if not any(each.role == RoiRole.BODY and each.mask.any() for each in case.structures):
        raise InputError("the case has no body outline")
    volume_cc = np.count_nonzero(case.target_mask) * math.prod(case.spacing_mm) / 1000
    if volume_cc < MIN_TARGET_CC:
        raise InputError(
            f"the model covers targets of {MIN_TARGET_CC:g} cm³ or more, not {volume_cc:.2f} cm³"
        )
    for target in case.targets:
        if np.mean(case.hu[target.mask] < MAX_AIR_HU) > 0.9:
            raise InputError(f"target {target.name} lies in air: check that the structures belong to this CT")
    if (reach_mm := _reach_mm(case, case.target_mask).max()) > MAX_TARGET_REACH_MM:
        raise InputError(f"a target reaches {reach_mm:.0f} mm from the isocentre, outside a 400 mm field")
    if (reach_mm := math.hypot(*_reach_mm(case, case.patient_mask)[1:])) > MAX_PATIENT_REACH_MM:
        raise InputError(f"the body reaches {reach_mm:.0f} mm from the isocentre, into the gantry's path")


def _reach_mm(case: PlanningCase, mask: np.ndarray) -> np.ndarray:
    part = case.grid.crop(bounding_box(mask))
    return np.array([abs(part.axis_mm(axis) - case.isocentre_mm[axis]).max() for axis in range(3)])
