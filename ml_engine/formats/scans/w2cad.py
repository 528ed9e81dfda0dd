"""Varian w2CAD, and the dialect that Eclipse's Beam Configuration writes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, notes, refusals, tank, text
from ml_engine.formats.scans.model import Answers, BeamScan

_DETECTORS = {model.CHAMBER: "CHA", model.DIODE: "DIO", model.DIAMOND: "DIA"}
_AXES = {model.CROSSLINE: "X", model.INLINE: "Y", model.DEPTH: "Z", model.DIAGONAL: "D"}
# %WDGD says whether the wedge's thin end lies toward negative or positive positions.
_WEDGE_SIDES = {"left": "L", "right": "R", "target": "L", "gun": "R"}
_READ_TAGS = {
    "VERSION",
    "DATE",
    "DETY",
    "BMTY",
    "FLSZ",
    "TYPE",
    "WDGL",
    "AXIS",
    "PNTS",
    "STEP",
    "SSD",
    "SPD",
    "DPTH",
}
_NOTED = (
    *("detector", "detector_class", "measured_at", "fff", "processing", "wedge_direction"),
    *("gantry_deg", "collimator_deg", "isocentre_mm"),
)
_ELECTRON_TYPES = "Measured"  # how their names start
_LARGEST_APPLICATOR_MM = 250


def matches(head: str) -> bool:
    return "$STOM" in head or "$STOD" in head


def read(content: str, answers: Answers) -> list[BeamScan]:
    lines = text.stripped_lines(content)
    scans = [_scan(block) for block in text.blocks(lines, r"\$STO[MD]", r"\$ENO[MD]")]
    text.check_count(next((line for line in lines if line.startswith("$NUMS")), None), len(scans), "scans")
    return scans


def _scan(lines: list[str]) -> BeamScan:
    rows = [line[1:].partition(">")[0] for line in lines if line.startswith("<")]
    if rows and len(rows[0].split()) == 2:
        return _beam_configuration(lines, rows)
    tagged = (line[1:].partition("#")[0].split(None, 1) for line in lines if line.startswith("%"))
    tags = {parts[0]: parts[1].strip() for parts in tagged if len(parts) == 2}
    comments = notes.by_label(line for line in lines if line.startswith("#"))
    points = text.table(rows, 4)
    text.check_count(tags.get("PNTS"), len(points), "points")
    direction = {"L": "left", "R": "right"}.get(tags.get("WDGD", ""))
    understood = _READ_TAGS | ({"WDGD"} if direction else set())
    if text.number(tags.get("WDGL")) is None:  # a wedge's name, which need not be its angle
        understood -= {"WDGL"}
    facts: dict[str, Any] = text.beam(comments.get("energy")) | {
        "field_mm": text.size(tags.get("FLSZ")),
        "ssd_mm": text.number(tags.get("SSD")) or _phantom_distance_mm(tags.get("SPD")),
        "radiation": text.radiation(tags.get("BMTY")),
        "wedge_deg": text.number(tags.get("WDGL")) or 0.0,
        "wedge_direction": direction,
        "w2cad_type": tags.get("TYPE"),
        "w2cad_tags": tuple(f"{tag} {value}" for tag, value in tags.items() if tag not in understood),
        "detector_class": text.detector_class(tags.get("DETY")),
        "measured_at": text.date(tags.get("DATE"), "%d-%m-%Y"),
        "corrected": text.correction_mark(lines),
    }
    scan = tank.to_scan(points[:, :3], points[:, 3], **facts | notes.read(comments, _NOTED))
    if tags.get("TYPE") == "DPR" and scan.axis == model.CROSSLINE:  # some writers put the distance in x
        return replace(scan, axis=model.DIAGONAL)
    return scan


def _phantom_distance_mm(spd: str | None) -> float | None:
    """Read %SPD, which electron files have for %SSD. It is in cm, but a value of 300 or more can only be mm."""
    distance = text.number(spd)
    return round(10 * distance, 1) if distance and distance < 300 else distance


def _beam_configuration(lines: list[str], rows: list[str]) -> BeamScan:
    tags = {key[1:].lower(): value for key, _, value in (x.partition(":") for x in lines if x[:1] == "%")}
    text.check_count(tags.get("number of points"), len(rows), "points")
    legend = tags.get("axis legend", "").lower()
    if not re.search("depth|distance", legend):
        raise InputError(f"the axis {legend.strip()[:30]!r} is neither a depth nor an off-axis distance")
    return BeamScan.from_points(
        model.DEPTH_DOSE if "depth" in legend else model.PROFILE,
        *text.table(rows, 2).T,
        axis=model.DIAGONAL if "diag" in tags.get("title", "").lower() else None,
        depth_mm=next(reversed(text.numbers(tags.get("depth"))), None),
        field_mm=text.size(tags.get("field size")),
        ssd_mm=text.number(tags.get("ssd")),
        radiation=text.radiation(tags.get("beam")),
    )


def write(scans: Sequence[BeamScan]) -> str:
    refusals.check(
        scans,
        "w2CAD",
        ("axis", "depth_mm", "field_mm", "ssd_mm", "radiation"),
        refusals.not_in_water,
        refusals.off_centre_field,
        refusals.fan_line,
        refusals.without_maximum,
        refusals.accessory_other_than(),
        _not_a_plain_field,
        _without_curve_type,
    )
    if len(beams := dict.fromkeys(scan.beam or "one of unknown energy" for scan in scans)) > 1:
        raise InputError(
            f"w2CAD does not record the energy, so a file holds one beam: choose {' or '.join(beams)}"
        )
    lines = [f"$NUMS {len(scans):03d}"]
    for scan in scans:
        comment = f"{text.CORRECTED} {scan.corrected}" if scan.corrected else ""
        comments = [f"Comment: {comment}", f"Energy: {scan.beam}", *notes.comments(scan, _NOTED)]
        lines += ["$STOM", "#", *(f"# {comment}" for comment in comments), "#"]
        lines += [f"%{tag} {value}" for tag, value in _tags(scan).items() if value]
        lines += [f"%{tag}" for tag in scan.w2cad_tags]
        points = tank.points(scan)
        # The format's 0.1 mm would shift a reading in the penumbra by over 1%, so resample to where it rounds.
        if scan.axis != model.DIAGONAL:
            moving = "XYZ".index(_AXES[scan.axis or ""])
            points[:, 3] = np.interp(points[:, moving].round(1), points[:, moving], points[:, 3])
        lines += ["<{:+06.1f} {:+06.1f} {:+06.1f} {:+06.1f}>".format(*row) for row in points.round(1)]
        lines += ["$ENOM"]
    return "\r\n".join([*lines, "$ENOF", ""])


def _tags(scan: BeamScan) -> dict[str, str | None]:
    curve_type = scan.w2cad_type or _curve_type(scan)
    step_mm = np.median(np.diff(scan.position_mm)) if len(scan.position_mm) > 1 else 0
    ssd_mm = scan.ssd_mm or 0.0
    distance = (
        {"SPD": f"{ssd_mm / 10:.1f}"}
        if curve_type.startswith(_ELECTRON_TYPES)
        else {"SSD ": f"{ssd_mm:04.0f}"}
    )
    return {
        "VERSION": "02",
        "DATE": scan.measured_at.strftime("%d-%m-%Y") if scan.measured_at else None,
        "DETY": _DETECTORS.get(scan.detector_class or ""),
        "BMTY": "ELE" if scan.radiation == model.ELECTRONS else "PHO",
        "FLSZ": "{:03g}*{:03g}".format(*scan.field_mm or ()),
        "TYPE": curve_type,
        "WDGL": f"{scan.wedge_deg:02.0f}" if scan.wedge_deg else None,
        "WDGD": _WEDGE_SIDES.get(scan.wedge_direction or ""),
        "AXIS": _AXES[scan.axis or ""],
        "PNTS": f"{len(scan.position_mm):03d}",
        "STEP": f"{10 * step_mm:03.0f}",
        **distance,
        "DPTH": None if scan.depth_mm is None else f"{scan.depth_mm:03.0f}",
    }


def _not_a_plain_field(scan: BeamScan) -> str | None:
    if scan.field_shape != model.RECTANGULAR:
        return f"its field is {scan.field_shape}"
    return f"its collimator is at {scan.collimator_deg:g}°" if scan.turned else None


def _without_curve_type(scan: BeamScan) -> str | None:
    """Why the type of a scan that was not read from w2CAD does not follow from its facts."""
    if scan.w2cad_type:
        return None
    if scan.radiation == model.ELECTRONS:
        in_applicator = max(scan.field_mm or ()) <= _LARGEST_APPLICATOR_MM and not scan.wedged
        if scan.kind != model.DEPTH_DOSE or not in_applicator:
            return "of electron scans, it has a curve type only for an applicator's depth dose"
    elif scan.wedged and scan.axis == model.DIAGONAL:
        return "it has no curve type for a wedged diagonal"
    elif scan.wedged and scan.kind == model.PROFILE and not scan.wedge_direction:
        return "the direction of its wedge is not known, and decides its curve type"
    return None


def _curve_type(scan: BeamScan) -> str:
    if scan.radiation == model.ELECTRONS:
        return "MeasuredDepthDosesForApplicator"
    if scan.kind == model.DEPTH_DOSE:
        return "WDD" if scan.wedged else "OPD"
    if scan.axis == model.DIAGONAL:
        return "DPR"
    if not scan.wedged:
        return "OPP"
    along_the_slope = model.WEDGE_DIRECTIONS[scan.wedge_direction or ""] == scan.axis
    return "WDP" if along_the_slope else "WLP"
