"""Two columns, position and signal, from a CSV file or each sheet of a workbook."""

import re

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import Answers, NeedsAnswer, Scan
from ml_engine.formats.sheets import Rows

MIN_POINTS = 5
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SIGNAL = re.compile(r"(?i)dose|signal|reading|charge|ratio|%")
_POSITION = re.compile(r"(?i)position|distance|coordinate|off.?axis|(?<![a-z])(mm|cm)(?![a-z])")


def points_by_column(rows: Rows, start: int) -> dict[int, list[tuple[float, float]]]:
    """(position, reading) for each column after the first. Blanks are skipped, and so are closing notes."""
    points: dict[int, list[tuple[float, float]]] = {}
    note = None
    for line, row in enumerate(rows[start:], start + 1):
        if not any(row):
            continue
        position = text.cell_number(row[0])
        if position is None:
            note = note or f"line {line}: {row[0][:30]!r} is not a position"
            continue
        if note:
            raise InputError(note)
        for column, cell in enumerate(row):
            if column and cell:
                if (value := text.cell_number(cell)) is None:
                    raise InputError(f"line {line}: {cell[:30]!r} is not a reading")
                points.setdefault(column, []).append((position, value))
    readings = [
        cell
        for row in rows[start:]
        if row and text.cell_number(row[0]) is not None
        for cell in row[1:]
        if cell
    ]
    with_comma = [cell for cell in readings if "," in cell]
    if 0 < len(with_comma) < len(readings) and all(_THOUSANDS.fullmatch(cell) for cell in with_comma):
        raise InputError(
            f"the comma in {with_comma[0]!r} could mark thousands or decimals: save it with a point"
        )
    return points


def find(rows: Rows) -> tuple[int, int, int] | None:
    """The first row of points and its two columns, if the sheet has that shape."""
    found = []
    for index, row in enumerate(rows[:200]):
        filled = [column for column, cell in enumerate(row) if cell]
        numeric = [column for column in filled if text.cell_number(row[column]) is not None]
        if len(numeric) > 2 and numeric[0] == filled[0]:
            return None
        if len(numeric) == 2 and numeric == filled[:2]:
            found.append((index, numeric[0], numeric[1]))
    if len(found) < MIN_POINTS:
        return None
    start, first, second = found[0]
    # A damaged first point is a point, not a heading.
    while start and any(text.cell_number(cell) is not None for cell in rows[start - 1][first : second + 1]):
        start -= 1
    return start, first, second


def is_labelled(rows: Rows) -> bool:
    """Whether a heading speaks of positions. Two bare columns of numbers could be anything."""
    above = " ".join(cell for row in rows[: place[0]] for cell in row) if (place := find(rows)) else ""
    return bool(_POSITION.search(above) or text.axis_in(above))


def read(rows: Rows, start: int, first: int, second: int, answers: Answers) -> Scan:
    above = [row for row in rows[:start] if any(row)]
    has_units_row = bool(above) and re.fullmatch(r"(?i)\W*[mc]m\W*", "".join(above[-1][first : first + 1]))
    heading, other = (
        " ".join(row[column] for row in above[-2 if has_units_row else -1 :] if column < len(row))
        for column in (first, second)
    )
    if _POSITION.search(other) and not _POSITION.search(heading) and _SIGNAL.search(heading):
        first, second, heading = second, first, other
    pairs = [[row[column] if column < len(row) else "" for column in (first, second)] for row in rows]
    position, signal = np.array(points_by_column(pairs, start)[1]).T
    mm_per_unit = text.unit_in(heading) or model.MM_PER_UNIT.get(answers.unit or "")
    axis = text.axis_in(heading) or answers.axis
    # Depths hardly go below zero, so a curve that does is a profile even if its direction is not known.
    known = axis is not None or position.min() < -0.25 * abs(position.max())
    if mm_per_unit is None or not known:
        wanted = {"unit": "the unit of its positions"} if mm_per_unit is None else {}
        wanted |= {} if known else {"axis": "its axis"}
        raise NeedsAnswer(f"the file does not give {' or '.join(wanted.values())}", tuple(wanted))
    kind = model.DEPTH_DOSE if axis == model.DEPTH else model.PROFILE
    return Scan.from_points(kind, position * mm_per_unit, signal, axis=axis)
