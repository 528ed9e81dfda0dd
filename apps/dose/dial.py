"""What the gantry dial draws: the fields that a text stands for, and the patient's slice at an isocentre."""

import base64
from dataclasses import replace
from typing import Any

from apps.dose.models import Case, Setup
from apps.imaging.pictures import slice_at, stored_pictures
from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector
from ml_engine.patient.positions import signs_of
from ml_engine.planning.notation import parse_fields, written
from ml_engine.voltron.geometry import name_of, parse_geometry


def xyz(isocentre_mm: Vector, case: Case) -> str:
    """An isocentre as it is typed: x, y and z in the patient's DICOM coordinates."""
    return " ".join(f"{value + 0:g}" for value in (signs_of(case.facts.position) * isocentre_mm)[::-1])


def reading(text: str, case: Case) -> dict[str, Any]:
    """Each field with its own notation, from which the dial writes the text anew after a change."""
    try:
        fields = parse_geometry(text, case.facts.position) if text.strip() else ()
    except InputError as error:
        return {"fields": [], "error": str(error)}
    drawn = [
        {
            "gantry": field.gantry_deg,
            "arc": field.arc_deg,
            "couch": field.couch_deg,
            "energy": field.energy,
            "text": written([replace(field, isocentre_mm=None)]),
            "at": xyz(field.isocentre_mm, case) if field.isocentre_mm else "",
        }
        for field in fields
    ]
    return {"fields": drawn, "words": f"{name_of(fields)}: {case.described(fields)}" if fields else ""}


def picture(at: str, setup: Setup) -> dict[str, Any]:
    """The axial slice through a typed isocentre, or the case's. Lengths are in mm from it, as the patient lies."""
    case, centre_mm = setup.case, setup.isocentre_mm
    if at.strip():
        try:
            centre_mm = parse_fields(f"0 at ({at})", case.facts.position)[0].isocentre_mm or centre_mm
        except InputError:
            return {"error": "An isocentre is three numbers: x, y and z in mm."}
    names = [target.name for target in setup.targets]
    if not (found := slice_at(stored_pictures(case.structure_set), centre_mm[0], target_names=names)):
        return {"error": "The CT shows no patient at the level of this isocentre."}
    _, down, right = signs_of(case.facts.position)
    return {
        "at": "" if centre_mm == setup.isocentre_mm else xyz(centre_mm, case),
        "shape": found.grey.shape,
        "grey": base64.b64encode(found.grey.tobytes()).decode(),
        "x": (found.x_mm[[0, -1]] - centre_mm[2]).tolist(),
        "y": (found.y_mm[[0, -1]] - centre_mm[1]).tolist(),
        "targets": [
            (line - centre_mm[:0:-1]).round(1).tolist() for lines in found.targets.values() for line in lines
        ],
        "sides": "AP"[::down] + "RL"[::right],  # top, bottom, left, right
    }
