"""Sun Nuclear 3D Scanner: ``.snctxt``, and the table that it copies to the clipboard. Lengths are in cm."""

from bisect import bisect_left
from typing import Any

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import columns, model, notes, tank, text
from ml_engine.formats.scans.model import Answers, BeamScan
from ml_engine.formats.sheets import Rows


def matches(head: str) -> bool:
    return "Tab-Delimited Scan Output" in head


def read(content: str, answers: Answers) -> list[BeamScan]:
    lines = text.stripped_lines(content)
    scans = [_scan(block) for block in text.blocks(lines, "BEGIN SCAN$", "END SCAN$")]
    text.check_count(next((x for x in lines if x.startswith("File Scan Count")), None), len(scans), "scans")
    return scans


def _scan(lines: list[str]) -> BeamScan:
    keys = {key: value for key, _, value in (line.partition("\t") for line in lines if line[:1].isalpha())}
    text.check_curve_type(keys.get("Summary Scan Type"))
    tables = list(text.blocks(lines, "BEGIN DOSE TABLE", "END DOSE TABLE"))
    # Each processing step adds a table; the one as measured is the one to correct.
    rows = next((rows for rows in tables if "Action\tInitial Scan" in rows), tables[0] if tables else [])
    points = text.table([row for row in rows if not row.startswith(("Action", "X (cm)"))], 4)
    field_mm = text.size(" ".join(keys.get(f"Summary FieldSize {side} (cm)", "0") for side in "XY"), 10)
    return tank.to_scan(
        10 * points[:, :3],
        points[:, 3],
        field_mm=field_mm,
        field_centre_mm=(_centre_mm(keys, "X"), _centre_mm(keys, "Y")),
        gantry_deg=text.number(keys.get("Gantry Angle (degrees)")),
        collimator_deg=text.number(keys.get("Collimator Angle (degrees)")),
        medium=text.medium(keys.get("Scan Medium")),
        ssd_mm=text.number(keys.get("Source to Surface Distance (cm)"), 10),
        **text.beam(" ".join(keys.get(f"Summary {key}", "") for key in ("Energy (MV/MeV)", "Beam Type"))),
        **_wedge(keys.get("Summary Wedge Angle (degrees)"), keys.get("Summary Wedge Type")),
        detector=keys.get("Field Detector Model #"),
        measured_at=text.date(keys.get("Scan Date"), "%m/%d/%Y %H:%M"),
        processing=() if "Action\tInitial Scan" in rows else ("edited",),
    )


def _centre_mm(keys: dict[str, str], side: str) -> float:
    """The field's centre, from the second jaw and the size, since programs differ on the first jaw's sign."""
    jaw_mm = text.number(keys.get(f"Collimator Position Jaws {side}2 (cm)"), 10)
    size_mm = text.number(keys.get(f"Summary FieldSize {side} (cm)"), 10)
    if jaw_mm is None or not size_mm or keys.get("Collimation Type") != "Jaws":
        return 0.0
    return round(jaw_mm - size_mm / 2, 1) + 0.0


def _wedge(angle: str | None, name: str | None) -> dict[str, Any]:
    wedge_deg = text.number(angle) or 0.0
    return {"wedge_deg": wedge_deg, "accessories": () if wedge_deg else text.accessories({"wedge": name})}


def find_table(rows: Rows) -> int | None:
    """The row that heads the points, if this is the clipboard's table, in whatever it was pasted into."""
    return next((index for index, row in enumerate(rows[:100]) if any("ScanId=" in c for c in row)), None)


def read_table(rows: Rows, start: int) -> list[BeamScan]:
    scan_columns = [column for column, cell in enumerate(rows[start]) if "ScanId=" in cell]
    if not scan_columns[0]:
        raise InputError("the table has no column of positions to the left of its readings")
    text.limit_scans(len(scan_columns))
    wanted = [scan_columns[0] - 1, *scan_columns]
    rows = [[row[column] for column in wanted[: bisect_left(wanted, len(row))]] for row in rows]
    header = {notes.key(row[0]): row for row in rows[:start] if row}
    scans = []
    for column, points in sorted(columns.points_by_column(rows, start + 1, 10.0).items()):
        keys = {label: row[column] for label, row in header.items() if len(row) > column}
        if (axis := text.axis_in(keys.get("scantype", ""))) is None:
            raise InputError("the scan type is neither a profile nor a depth dose")
        position_mm, signal = np.array(points).T
        scans.append(
            BeamScan.from_points(
                model.DEPTH_DOSE if axis == model.DEPTH else model.PROFILE,
                position_mm,
                signal,
                axis=axis,
                depth_mm=text.number(keys.get("depth"), text.unit_in(keys.get("depth", "")) or 10),
                field_mm=text.size(keys.get("field"), text.unit_in(keys.get("field", "")) or 10),
                **_wedge(keys.get("wedge"), keys.get("wedge")),
                **text.beam(keys.get("energy")),
            )
        )
    return scans
