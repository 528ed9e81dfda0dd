"""Varian w2CAD, and the dialect that Eclipse's Beam Configuration writes."""

import re
from collections.abc import Sequence

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import Answers, Scan

_DETECTORS = {model.CHAMBER: "CHA", model.DIODE: "DIO", model.DIAMOND: "DIA"}
_AXES = {model.CROSSLINE: "X", model.INLINE: "Y", model.DEPTH: "Z", model.DIAGONAL: "D"}


def matches(head: str) -> bool:
    return "$STOM" in head or "$STOD" in head


def read(content: str, answers: Answers) -> list[Scan]:
    lines = text.stripped_lines(content)
    scans = [_scan(block) for block in text.blocks(lines, r"\$STO[MD]", r"\$ENO[MD]")]
    text.check_count(next((line for line in lines if line.startswith("$NUMS")), None), len(scans), "scans")
    return scans


def _scan(lines: list[str]) -> Scan:
    rows = [line[1:].partition(">")[0] for line in lines if line.startswith("<")]
    if rows and len(rows[0].split()) == 2:
        return _beam_configuration(lines, rows)
    tagged = (line[1:].partition("#")[0].split(None, 1) for line in lines if line.startswith("%"))
    tags = {parts[0]: parts[1].strip() for parts in tagged if len(parts) == 2}
    comments = {key.strip("# "): value for key, _, value in (x.partition(":") for x in lines if x[:1] == "#")}
    points = text.table(rows, 4)
    text.check_count(tags.get("PNTS"), len(points), "points")
    if tags.get("TYPE") == "DPR" and not np.ptp(points[:, 1]):  # some writers put the distance in x
        points[:, :2] = points[:, :1] / np.sqrt(2)
    return text.from_tank(
        points[:, :3],
        points[:, 3],
        field_mm=text.size(tags.get("FLSZ")),
        ssd_mm=text.number(tags.get("SSD")),
        **text.beam(comments.get("Energy")) | {"radiation": text.radiation(tags.get("BMTY"))},
        wedge_deg=text.number(tags.get("WDGL")) or 0.0,
        detector=comments.get("Detector"),
        detector_class=text.detector_class(tags.get("DETY")),
        measured_at=text.date(tags.get("DATE"), "%d-%m-%Y"),
        corrected=text.correction_mark(lines),
    )


def _beam_configuration(lines: list[str], rows: list[str]) -> Scan:
    tags = {key[1:].lower(): value for key, _, value in (x.partition(":") for x in lines if x[:1] == "%")}
    text.check_count(tags.get("number of points"), len(rows), "points")
    legend = tags.get("axis legend", "").lower()
    if not re.search("depth|distance", legend):
        raise InputError(f"the axis {legend.strip()[:30]!r} is neither a depth nor an off-axis distance")
    return Scan.from_points(
        model.DEPTH_DOSE if "depth" in legend else model.PROFILE,
        *text.table(rows, 2).T,
        axis=model.DIAGONAL if "diag" in tags.get("title", "").lower() else None,
        depth_mm=next(reversed(text.numbers(tags.get("depth"))), None),
        field_mm=text.size(tags.get("field size")),
        ssd_mm=text.number(tags.get("ssd")),
        radiation=text.radiation(tags.get("beam")),
    )


def write(scans: Sequence[Scan]) -> str:
    text.require(scans, "w2CAD", "axis", "depth_mm", "field_mm", "ssd_mm")
    lines = [f"$NUMS {len(scans):03d}"]
    for scan in scans:
        points = text.to_tank(scan)
        step_mm = np.median(np.diff(scan.position_mm)) if len(points) > 1 else 0
        tags = {
            "VERSION": "02",
            "DATE": scan.measured_at and scan.measured_at.strftime("%d-%m-%Y"),
            "DETY": _DETECTORS.get(scan.detector_class or ""),
            "BMTY": {model.PHOTONS: "PHO", model.ELECTRONS: "ELE"}.get(scan.radiation or ""),
            "FLSZ": "{:03g}*{:03g}".format(*scan.field_mm or ()),
            "TYPE": _curve_type(scan),
            "WDGL": f"{scan.wedge_deg:02.0f}" if scan.wedge_deg else None,
            "AXIS": _AXES[scan.axis or ""],
            "PNTS": f"{len(points):03d}",
            "STEP": f"{10 * step_mm:03.0f}",
            "SSD ": f"{scan.ssd_mm:04.0f}",
            "DPTH": None if scan.depth_mm is None else f"{scan.depth_mm:03.0f}",
        }
        comment = f"{text.CORRECTED} {scan.corrected}" if scan.corrected else ""
        lines += ["$STOM", "#", f"# Comment: {comment}", f"# Detector: {scan.detector or ''}"]
        lines += [f"# Energy: {scan.beam}", "#", *(f"%{tag} {value}" for tag, value in tags.items() if value)]
        # The format's 0.1 mm would shift a reading in the penumbra by over 1%, so resample to where it rounds.
        if scan.axis != model.DIAGONAL:
            moving = "XYZ".index(_AXES[scan.axis or ""])
            points[:, 3] = np.interp(points[:, moving].round(1), points[:, moving], points[:, 3])
        lines += ["<{:+06.1f} {:+06.1f} {:+06.1f} {:+06.1f}>".format(*row) for row in points.round(1)]
        lines += ["$ENOM"]
    return "\r\n".join([*lines, "$ENOF", ""])


def _curve_type(scan: Scan) -> str:
    if scan.axis == model.DIAGONAL:
        return "DPR"
    if scan.kind == model.DEPTH_DOSE:
        return "WDD" if scan.wedge_deg else "OPD"
    if not scan.wedge_deg:
        return "OPP"
    bright_mm = scan.position_mm[scan.signal > 0.25 * scan.signal.max()]
    near, far = np.interp(np.quantile(bright_mm[[0, -1]], [0.25, 0.75]), scan.position_mm, scan.signal)
    return "WDP" if abs(near - far) > 0.02 * (near + far) else "WLP"  # along the slope, or across it
