"""Sun Nuclear 3D Scanner: ``.snctxt``, and the table that it copies to the clipboard. Lengths are in cm."""

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, tank, text
from ml_engine.formats.scans.model import Answers, Scan


def matches(head: str) -> bool:
    return "Tab-Delimited Scan Output" in head or ("Delivery System\t" in head and "ScanId=" in head)


def read(content: str, answers: Answers) -> list[Scan]:
    if "Tab-Delimited Scan Output" not in content:
        return _clipboard(content)
    lines = text.stripped_lines(content)
    scans = [_scan(block) for block in text.blocks(lines, "BEGIN SCAN$", "END SCAN$")]
    text.check_count(next((x for x in lines if x.startswith("File Scan Count")), None), len(scans), "scans")
    return scans


def _scan(lines: list[str]) -> Scan:
    keys = {key: value for key, _, value in (line.partition("\t") for line in lines if line[:1].isalpha())}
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
        wedge_deg=text.number(keys.get("Summary Wedge Angle (degrees)")) or 0.0,
        detector=keys.get("Field Detector Model #"),
        measured_at=text.date(keys.get("Scan Date"), "%m/%d/%Y %H:%M"),
        processing=() if "Action\tInitial Scan" in rows else ("edited",),
    )


def _centre_mm(keys: dict[str, str], side: str) -> float:
    """From the second jaw and the size, since programs differ on the sign of the first jaw."""
    jaw_mm = text.number(keys.get(f"Collimator Position Jaws {side}2 (cm)"), 10)
    size_mm = text.number(keys.get(f"Summary FieldSize {side} (cm)"), 10)
    if jaw_mm is None or not size_mm or keys.get("Collimation Type") != "Jaws":
        return 0.0
    return round(jaw_mm - size_mm / 2, 1) + 0.0


def _clipboard(content: str) -> list[Scan]:
    rows = [[cell.strip() for cell in line.split("\t")] for line in content.split("\n") if line.strip()]
    start = next(index for index, row in enumerate(rows) if any("ScanId=" in cell for cell in row))
    columns = [column for column, cell in enumerate(rows[start]) if "ScanId=" in cell]
    if len(columns) * len(rows) > 5_000_000:
        raise InputError("the table is too large")
    scans = []
    for column in columns:
        keys = {row[0]: row[column] for row in rows[:start] if len(row) > column}
        if (axis := text.axis_in(keys.get("Scan Type", ""))) is None:
            raise InputError("the scan type is neither a profile nor a depth dose")
        filled = [f"{row[0]} {row[column]}" for row in rows[start + 1 :] if len(row) > column and row[column]]
        position_cm, signal = text.table(filled, 2).T
        scans.append(
            Scan.from_points(
                model.DEPTH_DOSE if axis == model.DEPTH else model.PROFILE,
                10 * position_cm,
                signal,
                axis=axis,
                depth_mm=text.number(keys.get("Depth"), text.unit_in(keys.get("Depth", "")) or 10),
                field_mm=text.size(keys.get("Field"), text.unit_in(keys.get("Field", "")) or 10),
                wedge_deg=text.number(keys.get("Wedge")) or 0.0,
                **text.beam(keys.get("Energy")),
            )
        )
    return scans
