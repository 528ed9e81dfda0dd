"""OmniPro's table: labelled header rows, then one column per scan over a shared position column.

Our CSV export has this layout, with more header rows.
"""

import csv
import io
import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import columns, model, text
from ml_engine.formats.scans.model import Answers, NeedsAnswer, Scan
from ml_engine.formats.sheets import MAX_CELLS, Rows

_DATE = "%Y-%m-%d %H:%M:%S"


def _label(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def is_labelled(rows: Rows) -> bool:
    return any(_label(cell) == "scantype" for row in rows[:100] for cell in row[:5])


def find(rows: Rows) -> tuple[int, int] | None:
    """The row and column of the ``Coordinate`` heading, if this is such a table."""
    cells = [(r, c, _label(cell)) for r, row in enumerate(rows[:100]) for c, cell in enumerate(row[:5])]
    return next(
        ((r, c) for r, c, label in cells if label.startswith("coordinate") and is_labelled(rows)), None
    )


def read(rows: Rows, start: int, left: int, answers: Answers) -> list[Scan]:
    rows = [row[left:] for row in rows]
    mm_per_unit = text.unit_in(rows[start][0]) or model.MM_PER_UNIT.get(answers.unit or "")
    if mm_per_unit is None:
        raise NeedsAnswer("the file does not give the unit of its positions", ("unit",))
    header = {_label(row[0]): row for row in rows[:start] if row}
    text.limit_scans(len(header.get("scantype", ())) - 1)
    scans = []
    for column, points in sorted(columns.points_by_column(rows, start + 1).items()):
        facts = {label: row[column] for label, row in header.items() if len(row) > column}
        scans.append(_scan(np.array(points) * [mm_per_unit, 1], facts, mm_per_unit))
    return scans


def _scan(points: np.ndarray, facts: dict[str, str], mm_per_unit: float) -> Scan:
    def length_mm(label: str) -> float | None:
        return text.number(facts.get(label), text.unit_in(facts.get(label, "")) or mm_per_unit)

    scan_type, field = facts.get("scantype", ""), facts.get("fieldsize", "")
    axis = text.axis_in(scan_type)
    if axis is None and scan_type.lower() != model.PROFILE:
        raise InputError(f"scan type {scan_type[:30]!r} is neither a profile nor a depth dose")
    beam = text.beam(facts.get("energy"))
    field_mm = text.size(field, text.unit_in(field) or mm_per_unit)
    return Scan.from_points(
        model.DEPTH_DOSE if axis == model.DEPTH else model.PROFILE,
        *points.T,
        axis=axis,
        falling="falling" in scan_type,
        depth_mm=length_mm("depth"),
        offset_mm=length_mm("offaxis") or 0.0,
        field_mm=field_mm and field_mm[::-1],  # OmniPro gives inline first
        ssd_mm=length_mm("ssd"),
        **beam | {"radiation": text.radiation(facts.get("radiationtype")) or beam["radiation"]},
        wedge_deg=text.number(facts.get("wedge")) or 0.0,
        detector=facts.get("detector", "").removeprefix("'"),
        detector_class=text.detector_class(facts.get("detectorclass")),
        measured_at=text.date(facts.get("measured"), _DATE),
        corrected=text.correction_mark([facts.get("comment", "")]),
    )


def write(scans: Sequence[Scan]) -> str:
    scans = [scan.oriented() for scan in scans]
    headers = [_header(scan) for scan in scans]
    readings: dict[float, dict[int, str]] = {}
    for column, scan in enumerate(scans):
        for position_mm, value in zip(scan.position_mm, scan.signal, strict=True):
            readings.setdefault(position_mm, {})[column] = f"{value:.6g}"
    if (len(readings) + 20) * len(scans) > MAX_CELLS:
        raise InputError(
            f"one table of these scans would have over {MAX_CELLS:,} cells: export fewer at a time"
        )
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerows([f"{label}:", *(header[label] for header in headers)] for label in headers[0])
    writer.writerow(["Coordinate [mm]:", *[""] * len(scans)])
    for position_mm, row in sorted(readings.items()):
        writer.writerow([f"{position_mm:.7g}", *(row.get(column, "") for column in range(len(scans)))])
    return output.getvalue()


def _header(scan: Scan) -> dict[str, str]:
    def mm(value: float | None) -> str:
        return "" if value is None else f"{value:g} mm"

    detector = scan.detector or ""
    scan_type = "Depth Dose" if scan.axis == model.DEPTH else (scan.axis or scan.kind).capitalize()
    return {
        "Scan Type": scan_type + " (falling)" * scan.falling,
        "Radiation Type": (scan.radiation or "").capitalize(),
        "Energy": scan.beam,
        "Fieldsize": "{1:g} x {0:g} mm".format(*scan.field_mm) if scan.field_mm else "",
        "Depth": mm(scan.depth_mm),
        "Off axis": f"{scan.offset_mm:g}",
        "SSD": mm(scan.ssd_mm),
        "Wedge": f"{scan.wedge_deg:g}",
        "Detector": "'" * detector.startswith(tuple("=+-@")) + detector,  # never a formula
        "Detector Class": scan.detector_class or "",
        "Measured": datetime.strftime(scan.measured_at, _DATE) if scan.measured_at else "",
        "Comment": f"{text.CORRECTED} {scan.corrected}" if scan.corrected else "",
    }
