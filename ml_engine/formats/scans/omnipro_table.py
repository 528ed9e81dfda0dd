"""OmniPro's table: labelled header rows, then one column per scan over a shared position column.

Our CSV export has this layout, with more header rows.
"""

import csv
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import columns, model, notes, text
from ml_engine.formats.scans.model import Answers, BeamScan, NeedsAnswer
from ml_engine.formats.sheets import MAX_CELLS, Rows

_SET_UP_LABELS = ("radiationtype", "energy", "fieldsize", "depth")
_COORDINATES = ("coordinate", "coordinatemm", "coordinatecm")
_FORMULA = tuple("=+-@'")  # a spreadsheet would run text that starts so, unless an apostrophe comes first


def _is_own_label(cell: str) -> bool:
    """Whether only this table has such a label."""
    return notes.key(cell) == "scantype" or (notes.key(cell) in _COORDINATES and cell.endswith(":"))


def is_labelled(rows: Rows) -> bool:
    return any(_is_own_label(cell) for row in rows[:100] for cell in row[:5])


def find(rows: Rows) -> tuple[int, int] | None:
    """The row of the first points and the column of their positions, if this is such a table.

    People delete header rows, so any one of them is enough.
    """
    labels = [
        (top, left)
        for top, row in enumerate(rows[:100])
        for left, cell in enumerate(row[:5])
        if _is_own_label(cell)
        or (notes.key(cell) in _SET_UP_LABELS and cell.endswith(":") and any(row[left + 2 :]))
    ]
    if not labels:
        return None
    top, left = labels[0]
    for index, row in enumerate(rows[top : top + 200], top):
        cell = "".join(row[left : left + 1])
        if notes.key(cell).startswith("coordinate"):
            return index + 1, left
        if text.quantity(cell):
            return index, left
    return None


def read(rows: Rows, start: int, left: int, answers: Answers) -> list[BeamScan]:
    rows = [row[left:] for row in rows]
    header = {notes.key(row[0]): row for row in rows[:start] if row}
    text.limit_scans(max(sum(map(bool, row[1:])) for row in rows[: start + 1]))
    heading = next(row[0] for row in reversed(rows[:start]) if row and row[0])
    mm_per_unit = columns.unit_of("" if _is_fact(heading) else heading, answers)
    scans = []
    for column, points in sorted(columns.points_by_column(rows, start, mm_per_unit).items()):
        cells = {label: row[column].removeprefix("'") for label, row in header.items() if len(row) > column}
        scans.append(_scan(np.array(points), cells, mm_per_unit, _axis(cells, heading, answers)))
    return scans


def _is_fact(label: str) -> bool:
    return label.endswith(":") and not notes.key(label).startswith("coordinate")


def _axis(cells: dict[str, str], heading: str, answers: Answers) -> str | None:
    if not (scan_type := cells.get("scantype", "")):
        return (None if _is_fact(heading) else columns.axis_of(heading)) or answers.axis
    axis = text.axis_in(scan_type)
    if axis is None and scan_type.lower() != model.PROFILE:
        raise InputError(f"scan type {scan_type[:30]!r} is neither a profile nor a depth dose")
    return axis


def _scan(points: np.ndarray, cells: dict[str, str], mm_per_unit: float | None, axis: str | None) -> BeamScan:
    def scale(label: str) -> float:
        found = text.unit_in(cells.get(label, "")) or mm_per_unit
        if found is None and any(text.numbers(cells.get(label))):
            raise NeedsAnswer("the file does not give the unit of its lengths", ("unit",))
        return found or 1.0

    def length_mm(label: str) -> float | None:
        return text.number(cells.get(label), scale(label))

    scan_type = cells.get("scantype", "").lower()
    field_mm = text.size(cells.get("fieldsize"), scale("fieldsize"))
    facts: dict[str, Any] = text.beam(cells.get("energy"))
    facts |= {
        "axis": axis,
        "falling": "falling" in scan_type,
        "depth_mm": length_mm("depth"),
        "offset_mm": length_mm("offaxis") or 0.0,
        "field_mm": field_mm and field_mm[::-1],  # OmniPro gives inline first
        "ssd_mm": length_mm("ssd"),
        "radiation": text.radiation(cells.get("radiationtype")) or facts["radiation"],
        "wedge_deg": text.number(cells.get("wedge")) or 0.0,
        "corrected": text.correction_mark([cells.get("comment", "")]),
    }
    kind = model.PROFILE if scan_type == model.PROFILE else columns.kind_of(axis, points[:, 0])
    return BeamScan.from_points(kind, *points.T, **facts | notes.read(cells, notes.NOTES))


def write(scans: Sequence[BeamScan]) -> str:
    scans = [scan.oriented() for scan in scans]
    headers = [_header(scan) for scan in scans]
    readings: dict[float, dict[int, str]] = {}
    for column, scan in enumerate(scans):
        for position_mm, value in zip(scan.position_mm, scan.signal, strict=True):
            readings.setdefault(position_mm, {})[column] = f"{value:.6g}"
    if (len(readings) + len(headers[0])) * len(scans) > MAX_CELLS:
        raise InputError(
            f"one table of these scans would have over {MAX_CELLS:,} cells: export fewer at a time"
        )
    output = io.StringIO()
    writer = csv.writer(output)
    for label in headers[0]:
        if any(cells := [_as_text(header[label]) for header in headers]):
            writer.writerow([f"{label}:", *cells])
    writer.writerow(["Coordinate [mm]:", *[""] * len(scans)])
    for position_mm, row in sorted(readings.items()):
        writer.writerow([f"{position_mm:.7g}", *(row.get(column, "") for column in range(len(scans)))])
    return output.getvalue()


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet will not take for a formula."""
    found = text.quantity(cell)
    return f"'{cell}" if cell.startswith(_FORMULA) and not (found and not found[1]) else cell


def _header(scan: BeamScan) -> dict[str, str]:
    def mm(value: float | None) -> str:
        return "" if value is None else f"{value:g} mm"

    scan_type = "Depth Dose" if scan.axis == model.DEPTH else (scan.axis or scan.kind).capitalize()
    return {
        "Scan Type": scan_type + (" (falling)" if scan.falling else ""),
        "Radiation Type": (scan.radiation or "").capitalize(),
        "Energy": scan.beam,
        "Fieldsize": "{1:g} x {0:g} mm".format(*scan.field_mm) if scan.field_mm else "",
        "Depth": mm(scan.depth_mm),
        "Off axis": f"{scan.offset_mm:g}",
        "SSD": mm(scan.ssd_mm),
        "Wedge": f"{scan.wedge_deg:g}",
        **notes.written(scan, notes.NOTES),
        "Comment": f"{text.CORRECTED} {scan.corrected}" if scan.corrected else "",
    }
