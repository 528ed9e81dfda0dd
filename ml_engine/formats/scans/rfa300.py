"""IBA RFA300 ASCII (BDS). Its X is inline and grows toward the target, against IEC 61217; its Y is crossline."""

import re
from collections.abc import Sequence
from typing import Any

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, notes, refusals, tank, text
from ml_engine.formats.scans.model import Answers, BeamScan

_USUAL_AXES = "# Axes: X is inline, toward the target; Y is crossline"
_X_IS_CROSSLINE = "# Axes: X is crossline, Y is inline"  # in the files that release 0.1.0 wrote
_DETECTORS = {model.CHAMBER: "ION", model.DIODE: "SEM"}
_CURVES = {model.DEPTH: ("DPT", 1), model.DIAGONAL: ("DIA", 2)}
_WEDGED = ("5", "6")  # %MEA of a depth dose and of a profile under a wedge
_SHAPES = {"0": "circular", "1": model.RECTANGULAR, "2": "irregular"}
# Tags that other programs require, with the fact of each and what stands there if that is not known.
_REQUIRED = {"BRD": ("isocentre_mm", 1000), "GPO": ("gantry_deg", 0), "CPO": ("collimator_deg", 0)}
_NOT_STATED = "Not stated by the source"
_NOTED = ("detector", "detector_class", "fff", "processing", "wedge_direction", "w2cad_type", "w2cad_tags")
_COMMENT_LENGTH = 60  # of each of the two lines that OmniPro shows


def matches(head: str) -> bool:
    return ":MSR" in head or "%VNR" in head


def read(content: str, answers: Answers) -> list[BeamScan]:
    answered = answers.x_is_crossline and _USUAL_AXES not in content
    x_is_crossline = answered or _X_IS_CROSSLINE in content
    *parts, rest = re.split(r"(?m)^[ \t]*:EOM", content)
    text.limit_scans(len(parts))
    if re.search(r"^[%=]", rest, re.MULTILINE):
        raise InputError("the file is cut short: its last scan has no :EOM")
    stated = re.search(r":MSR([^#\n]*)", content)
    text.check_count(stated[1] if stated else None, len(parts), "scans")
    return [_scan(text.stripped_lines(part), x_is_crossline) for part in parts]


def _scan(lines: list[str], x_is_crossline: bool) -> BeamScan:
    bare = [line.partition("#")[0] for line in lines]
    tags = {line[1:4]: line[4:].strip() for line in bare if line.startswith("%")}
    points = text.table([line[1:] for line in bare if line.startswith("=")], 4)
    text.check_count(tags.get("PTS"), len(points), "points")
    comments = notes.by_label(line for line in lines if line.startswith("#"))
    not_stated = comments.get(notes.key(_NOT_STATED), "")
    text.check_curve_type(tags.get("TYP"))
    text.check_curve_type(tags.get("SCN"))
    field_mm, radiation = text.size(tags.get("FSZ")), text.radiation(tags.get("BMT"))
    wedge_deg = text.number(tags.get("WEG")) or 0.0
    accessories = {
        "build-up": tags.get("BUP"),
        "wedge": "of unknown angle" if tags.get("MEA") in _WEDGED and not wedge_deg else None,
    }
    facts: dict[str, Any] = {
        "field_mm": field_mm if x_is_crossline else field_mm and field_mm[::-1],
        "field_shape": _SHAPES.get(tags.get("FSH", ""), model.RECTANGULAR),
        "ssd_mm": text.number(tags.get("SSD")),
        "radiation": radiation,
        "energy": text.number(tags.get("BMT")),
        "wedge_deg": wedge_deg,
        "accessories": text.accessories(accessories) + text.applicator(tags.get("ASC"), radiation),
        "detector_class": text.detector_class(tags.get("FLD")),
        "measured_at": text.date(f"{tags.get('DAT')} {tags.get('TIM', '0:0:0')}", "%m-%d-%Y %H:%M:%S"),
        "corrected": text.correction_mark(lines),
    }
    facts |= {
        fact: text.number(tags.get(tag)) for tag, (fact, _) in _REQUIRED.items() if tag not in not_stated
    }
    xyz_mm = points[:, :3] if x_is_crossline else points[:, [1, 0, 2]] * [1, -1, 1]
    return tank.to_scan(xyz_mm, points[:, 3], **facts | notes.read(comments, _NOTED))


def write(scans: Sequence[BeamScan]) -> str:
    refusals.check(
        scans,
        "RFA300",
        ("axis", "depth_mm", "field_mm", "ssd_mm", "energy"),
        refusals.not_in_water,
        refusals.off_centre_field,
        refusals.fan_line,
        refusals.without_maximum,
        refusals.only_w2cad_describes,
        refusals.accessory_other_than("build-up", "applicator"),
        lambda scan: None if scan.field_shape in _SHAPES.values() else f"its field is {scan.field_shape}",
    )
    lines = [f":MSR \t{len(scans)}\t # No. of measurement in file", ":SYS BDS 0 # Beam Data Scanner System"]
    for index, scan in enumerate(scans, 1):
        points = (tank.points(scan)[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]).round(2) + 0.0
        rows = ["\t".join(f"{value:7.2f}" for value in point) for point in points]
        correction = [f"{text.CORRECTED} {scan.corrected}"] if scan.corrected else []
        comments = notes.comments(scan, _NOTED) + correction
        if unknown := [f"%{tag}" for tag, (fact, _) in _REQUIRED.items() if getattr(scan, fact) is None]:
            comments.append(f"{_NOT_STATED}: {' '.join(unknown)}")
        shown = [", ".join([*(["FFF"] if scan.fff else []), *scan.processing]), *correction]
        lines += [
            "#",
            "# RFA300 ASCII Measurement Dump ( BDS format )",
            "#",
            f"# Measurement number \t{index}",
        ]
        lines += [_USUAL_AXES, *(f"# {comment}" for comment in comments), "#"]
        lines += [f"%{tag} \t{value}" for tag, value in _tags(scan, rows).items() if value]
        lines += [f"! {comment[:_COMMENT_LENGTH]}" for comment in shown if comment]
        lines += [*(f"= \t{row}" for row in rows), ":EOM  # End of Measurement"]
    return "\r\n".join([*lines, ":EOF # End of File", ""])


def _tags(scan: BeamScan, rows: list[str]) -> dict[str, str | None]:
    curve, measurement = _CURVES.get(scan.axis or "", ("PRO", 2))
    particle = {model.PHOTONS: "PHO", model.ELECTRONS: "ELE"}.get(scan.radiation or "", "UDF")
    required = {
        tag: f"{usual if getattr(scan, fact) is None else getattr(scan, fact):.0f}"
        for tag, (fact, usual) in _REQUIRED.items()
    }
    return {
        "VNR": "1.0",
        "MOD": "RAT",
        "TYP": "SCN",
        "SCN": curve,
        "FLD": _DETECTORS.get(scan.detector_class or "", "UDF"),
        "DAT": scan.measured_at.strftime("%m-%d-%Y") if scan.measured_at else None,
        "TIM": scan.measured_at.strftime("%H:%M:%S") if scan.measured_at else None,
        "FSZ": "{1:g}\t{0:g}".format(*scan.field_mm or ()),
        "BMT": f"{particle}\t{scan.energy:7.1f}",
        "SSD": f"{scan.ssd_mm:.0f}",
        "BUP": text.accessory(scan.accessories, "build-up") or "0",
        "BRD": required["BRD"],
        "FSH": next(code for code, shape in _SHAPES.items() if shape == scan.field_shape),
        "ASC": text.accessory(scan.accessories, "applicator") or "0",
        "WEG": f"{scan.wedge_deg:.0f}",
        "GPO": required["GPO"],
        "CPO": required["CPO"],
        "MEA": str(measurement + (4 if scan.wedged else 0)),
        "PRD": f"{10 * (scan.depth_mm or 0):.0f}",
        "PTS": str(len(rows)),
        "STS": rows[0].rpartition("\t")[0],
        "EDS": rows[-1].rpartition("\t")[0],
    }
