"""IBA RFA300 ASCII (BDS). Programs disagree on whether its X is crossline, so a person is asked."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import Answers, Scan

_OUR_AXES = "# Axes: X is crossline, Y is inline"
_DETECTORS = {model.CHAMBER: "ION", model.DIODE: "SEM"}
_CURVES = {model.DEPTH: ("DPT", 1), model.DIAGONAL: ("DIA", 2)}


def matches(head: str) -> bool:
    return ":MSR" in head or "%VNR" in head


def read(content: str, answers: Answers) -> list[Scan]:
    x_axis = model.CROSSLINE if _OUR_AXES in content else answers.axis
    *parts, rest = re.split(r"(?m)^[ \t]*:EOM", content)
    text.limit_scans(len(parts))
    if re.search(r"^[%=]", rest, re.MULTILINE):
        raise InputError("the file is cut short: its last scan has no :EOM")
    stated = re.search(r":MSR([^#\n]*)", content)
    text.check_count(stated[1] if stated else None, len(parts), "scans")
    return [_scan(text.stripped_lines(part), x_axis) for part in parts]


def _scan(lines: list[str], x_axis: str | None) -> Scan:
    bare = [line.partition("#")[0] for line in lines]
    tags = {line[1:4]: line[4:].strip() for line in bare if line.startswith("%")}
    points = text.table([line[1:] for line in bare if line.startswith("=")], 4)
    text.check_count(tags.get("PTS"), len(points), "points")
    field_mm, swapped = text.size(tags.get("FSZ")), x_axis == model.INLINE
    scan = text.from_tank(
        points[:, [1, 0, 2] if swapped else [0, 1, 2]],
        points[:, 3],
        field_mm=field_mm[::-1] if field_mm and swapped else field_mm,
        ssd_mm=text.number(tags.get("SSD")),
        radiation=text.radiation(tags.get("BMT")),
        energy=text.number(tags.get("BMT")),
        wedge_deg=text.number(tags.get("WEG")) or 0.0,
        detector=next((line.partition(":")[2] for line in lines if line.startswith("# Detector:")), None),
        detector_class=text.detector_class(tags.get("FLD")),
        measured_at=text.date(f"{tags.get('DAT')} {tags.get('TIM', '0:0:0')}", "%m-%d-%Y %H:%M:%S"),
        corrected=text.correction_mark(lines),
    )
    unknown = x_axis not in (model.CROSSLINE, model.INLINE) and scan.axis in (model.CROSSLINE, model.INLINE)
    return replace(scan, axis=None) if unknown else scan


def write(scans: Sequence[Scan]) -> str:
    text.require(scans, "RFA300", "axis", "depth_mm", "field_mm", "ssd_mm", "energy")
    lines = [f":MSR \t{len(scans)}\t # No. of measurement in file", ":SYS BDS 0 # Beam Data Scanner System"]
    for index, scan in enumerate(scans, 1):
        rows = ["\t".join(f"{value:7.2f}" for value in point) for point in text.to_tank(scan)]
        curve, measurement = _CURVES.get(scan.axis or "", ("PRO", 2))
        particle = {model.PHOTONS: "PHO", model.ELECTRONS: "ELE"}.get(scan.radiation or "", "UDF")
        tags = {
            "VNR": "1.0",
            "MOD": "RAT",
            "TYP": "SCN",
            "SCN": curve,
            "FLD": _DETECTORS.get(scan.detector_class or "", "UDF"),
            "DAT": scan.measured_at and scan.measured_at.strftime("%m-%d-%Y"),
            "TIM": scan.measured_at and scan.measured_at.strftime("%H:%M:%S"),
            "FSZ": "{:g}\t{:g}".format(*scan.field_mm or ()),
            "BMT": f"{particle}\t{scan.energy:7.1f}",
            "SSD": f"{scan.ssd_mm:.0f}",
            "BUP": "0",
            "FSH": "1",
            "ASC": "0",
            "WEG": f"{scan.wedge_deg:.0f}",
            "MEA": str(measurement + 4 * bool(scan.wedge_deg)),
            "PRD": f"{10 * (scan.depth_mm or 0):.0f}",
            "PTS": str(len(rows)),
            "STS": rows[0].rpartition("\t")[0],
            "EDS": rows[-1].rpartition("\t")[0],
        }
        lines += [
            "#",
            "# RFA300 ASCII Measurement Dump ( BDS format )",
            "#",
            f"# Measurement number \t{index}",
        ]
        lines += [_OUR_AXES, f"# Detector: {scan.detector or ''}", "#"]
        lines += [f"%{tag} \t{value}" for tag, value in tags.items() if value]
        lines += [f"! {text.CORRECTED} {scan.corrected}"] if scan.corrected else []
        lines += [*(f"= \t{row}" for row in rows), ":EOM  # End of Measurement"]
    return "\r\n".join([*lines, ":EOF # End of File", ""])
