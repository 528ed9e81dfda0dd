"""Two columns, position and signal, from a CSV file or each sheet of a workbook."""

import re

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats.scans import model, text
from ml_engine.formats.scans.model import Answers, BeamScan, NeedsAnswer
from ml_engine.formats.sheets import Rows

MIN_NUMERIC_ROWS = 5
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SIGNAL = re.compile(r"(?i)dose|signal|reading|charge|ratio|%")
_POSITION = re.compile(r"(?i)position|distance|coordinate|off.?axis|(?<![a-z])(mm|cm)(?![a-z])")

_SET_UP = re.compile(  # lengths that are not the positions: the field, a profile's depth, the SSD
    r"(?i)(?:[\d.,]{1,9}\s?(?:[mc]m)?\s?[x×*]\s?[\d.,]{1,9}(?:\s?[mc]m)?)"
    r"|(?:depth\W{0,3}(?:of )?[\d.,]{1,9}\s?[mc]m|[\d.,]{1,9}\s?[mc]m (?:deep|depth(?! dose)))"
    r"|\d\s?[mc]m(?![a-z])"
)


def unit_of(heading: str, answers: Answers) -> float | None:
    """Millimetres per unit of the positions. The unit of another length in the heading does not count."""
    named = set(re.findall(r"(?<![a-z])[mc]m(?![a-z])", _SET_UP.sub(" ", heading).lower()))
    return model.MM_PER_UNIT.get((named.pop() if len(named) == 1 else answers.unit) or "")


def axis_of(heading: str) -> str | None:
    """The scan axis that a column's heading names, if any."""
    return text.axis_in(_SET_UP.sub(" ", heading))


def kind_of(axis: str | None, position_mm: np.ndarray) -> str:
    """Whether a curve is a profile or a depth dose. One that goes well below zero is a profile on any axis."""
    if axis is None and position_mm.min() >= -0.25 * abs(position_mm.max()):
        raise NeedsAnswer("the file does not give its axis", ("axis",))
    return model.DEPTH_DOSE if axis == model.DEPTH else model.PROFILE


def points_by_column(
    rows: Rows, start: int, mm_per_unit: float | None
) -> dict[int, list[tuple[float, float]]]:
    """(position in mm, reading) for each column after the first. Blanks and closing notes are skipped.

    A unit inside a position's cell comes before ``mm_per_unit``.
    """
    points: dict[int, list[tuple[float, float]]] = {}
    units: dict[int, str] = {}
    note = None
    for line, row in enumerate(rows[start:], start + 1):
        if not any(row):
            continue
        position = text.quantity(row[0])
        if position is None or position[1] not in ("", *model.MM_PER_UNIT):
            note = note or f"line {line}: {row[0][:30]!r} is not a position"
            continue
        if note:
            raise InputError(note)
        if (scale := model.MM_PER_UNIT.get(position[1], mm_per_unit)) is None:
            raise NeedsAnswer("the file does not give the unit of its positions", ("unit",))
        for column, cell in enumerate(row):
            if column and cell:
                reading = text.quantity(cell)
                if reading is None or reading[1] in model.MM_PER_UNIT:
                    raise InputError(f"line {line}: {cell[:30]!r} is not a reading")
                if reading[1] and units.setdefault(column, reading[1]) != reading[1]:
                    raise InputError(
                        f"line {line}: {cell[:30]!r} is not in the unit of the readings above it"
                    )
                points.setdefault(column, []).append((scale * position[0], reading[0]))
    if note and not points:
        raise InputError(note)
    readings = [cell for row in rows[start:] if row and text.quantity(row[0]) for cell in row[1:] if cell]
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
        numeric = [column for column in filled if text.quantity(row[column])]
        if len(numeric) > 2 and numeric[0] == filled[0]:
            return None
        if len(numeric) == 2 and numeric == filled[:2]:
            found.append((index, numeric[0], numeric[1]))
    if len(found) < MIN_NUMERIC_ROWS:
        return None
    start, first, second = found[0]
    # A damaged first point is a point, not a heading.
    while start and _has_number(rows[start - 1][first : second + 1]):
        start -= 1
    return start, first, second


def _has_number(cells: list[str]) -> bool:
    """Whether one is a number, other than a fact after its label, such as ``Depth: 100 mm``."""
    return any(map(text.quantity, cells)) and not cells[0].endswith(":")


def has_many(rows: Rows) -> bool:
    """Whether a sheet has more columns of numbers than a single scan has."""
    return sum(sum(map(bool, map(text.quantity, row[:50]))) > 2 for row in rows[:200]) >= MIN_NUMERIC_ROWS


def is_labelled(rows: Rows) -> bool:
    """Whether a heading speaks of positions. Two bare columns of numbers could be anything."""
    above = " ".join(cell for row in rows[: place[0]] for cell in row) if (place := find(rows)) else ""
    return bool(_POSITION.search(above) or text.axis_in(above))


def _names_positions(heading: str) -> bool:
    return bool(_POSITION.search(_SET_UP.sub(" ", heading)))


def read(rows: Rows, start: int, first: int, second: int, answers: Answers) -> BeamScan:
    above = [row for row in rows[:start] if any(row)]
    has_units_row = bool(above) and re.fullmatch(r"(?i)\W*[mc]m\W*", "".join(above[-1][first : first + 1]))
    heading, other = (
        " ".join(row[column] for row in above[-2 if has_units_row else -1 :] if column < len(row))
        for column in (first, second)
    )
    if _names_positions(other) and not _names_positions(heading) and _SIGNAL.search(heading):
        first, second, heading = second, first, other
    pairs = [[row[column] if column < len(row) else "" for column in (first, second)] for row in rows]
    text.check_curve_type(other)
    mm_per_unit, axis = unit_of(heading, answers), axis_of(heading) or answers.axis
    try:
        position_mm, signal = _points(pairs, start, mm_per_unit)
    except NeedsAnswer:
        try:
            kind_of(axis, _points(pairs, start, 1.0)[0])
        except NeedsAnswer:
            raise NeedsAnswer(
                "the file does not give the unit of its positions or its axis", ("unit", "axis")
            ) from None
        raise
    return BeamScan.from_points(kind_of(axis, position_mm), position_mm, signal, axis=axis)


def _points(pairs: Rows, start: int, mm_per_unit: float | None) -> np.ndarray:
    return np.array(points_by_column(pairs, start, mm_per_unit)[1]).T
