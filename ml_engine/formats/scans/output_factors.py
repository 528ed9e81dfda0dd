"""Tables of output factors: a list of fields, or a matrix of X by Y, as delimited text or in a workbook."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats import sheets
from ml_engine.formats.scans import text
from ml_engine.formats.scans.model import MM_PER_UNIT, NeedsAnswer
from ml_engine.formats.text import decode

Factors = dict[tuple[float, float], float]  # by the field's (X, Y) in mm

MAX_TABLE_BYTES = 1_000_000
MAX_FIELDS = 2500
REFERENCE_FIELD_MM = (100.0, 100.0)
SIDE_RANGE_MM = (2.0, 500.0)
FACTOR_RANGE = (0.1, 1.5)
_NOISE = 0.01
_BLANK = re.compile(r"(?i)[-–—]*|n/?a|nan|#n/a")
_SIZE = re.compile(r"(?i)([\d.,]+) ?(?:[mc]m)? *[x×*] *([\d.,]+) ?(?:[mc]m(?:²|\^?2)?)?")
_COMMENT = re.compile(r"(?m)^[ \t]*#(?:[^,;\t\n].*)?$")  # but not a heading of row numbers
_SPACE_IN_SIZE = re.compile(
    r"(?<=[\dm]) ?([x×*]) ?(?=\d)|(?<=\d) (?=[mc]m)"
)  # a space may also separate cells
_FACTOR = re.compile(r"(?i)factor|output|(?<![a-z])(?:r?of|s_?c?,?_?p|s_?c|rdf|tsf|psf)(?![a-z])")
_SIDE = re.compile(r"(?i)field|size|side|square|(?<![a-z])fs(?![a-z])")
_X = re.compile(r"(?i)(?<![a-z])(?:f|fs|field|jaw)?x(?![a-z])|width|cross.?(?:line|plane)")
_Y = re.compile(r"(?i)(?<![a-z])(?:f|fs|field|jaw)?y(?![a-z])|length|in.?(?:line|plane)")


@dataclass(frozen=True)
class TableAnswers:
    """What a person says about a table. It fills gaps and never overrides the table."""

    unit: str | None = None  # of field sizes: a key of MM_PER_UNIT
    rows_are: str | None = None  # "x" or "y": the side that a matrix gives down its first column
    column: str | None = None  # the heading of the factors, in a list that has several


class _Entry(NamedTuple):
    line: int
    x: float
    y: float
    value: float


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if not _BLANK.fullmatch(cell)]

    @property
    def numeric(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if _sides(cell)]


def read_output_factors(path: Path | str, answers: TableAnswers | None = None) -> Factors:
    with Path(path).open("rb") as file:
        return parse_output_factors(file.read(MAX_TABLE_BYTES + 1), answers)


def parse_output_factors(data: bytes, answers: TableAnswers | None = None) -> Factors:
    """A table's factors, relative to the 100 × 100 mm field if it has one.

    Raises ``NeedsAnswer`` where the table leaves its unit, its orientation or its column in doubt.
    """
    if len(data) > MAX_TABLE_BYTES:
        raise InputError(f"the table is larger than {MAX_TABLE_BYTES // 10**6} MB")
    answers = answers or TableAnswers()
    rows = _table(data)
    entries, is_unlabelled = _matrix(rows, answers) or (_list(_upright(rows), answers), False)
    if not 0 < len(entries) <= MAX_FIELDS:
        raise InputError(f"the table has {len(entries):,} factors; 1 to {MAX_FIELDS:,} are accepted")
    factors = _checked(entries, _mm_per_unit(rows, entries, answers))
    if is_unlabelled and factors != {(y, x): value for (x, y), value in factors.items()}:
        raise NeedsAnswer("the matrix does not say whether its rows are X or Y", ("rows_are",))
    return factors


def _sides(cell: str) -> tuple[float, ...]:
    """The one number in a cell, or the two of a field such as ``10 x 15``."""
    size = _SIZE.fullmatch(cell)
    found = [text.quantity(part) for part in (size.groups() if size else (cell,))]
    return tuple(one[0] for one in found if one) if all(found) else ()


def _table(data: bytes) -> list[_Row]:
    """The rows that are not blank, from the one sheet that has a table."""
    if sheets.is_workbook(data):
        found = sheets.read_sheets(data)
    else:
        content = decode(data).replace("\xa0", " ")
        found = [sheets.split_rows(_SPACE_IN_SIZE.sub(r"\1", _COMMENT.sub("", content)))]
    tables = [[_Row(line, cells) for line, cells in enumerate(rows, 1) if any(cells)] for rows in found]
    tables = [rows for rows in tables if any(len(row.numeric) > 1 for row in rows)]
    if len(tables) > 1:
        raise InputError("the workbook has tables on several sheets: save the one that you want by itself")
    if not tables:
        raise InputError("no row holds a field size and a factor")
    return tables[0]


def _matrix(rows: list[_Row], answers: TableAnswers) -> tuple[list[_Entry], bool] | None:
    """A matrix's entries, and whether its orientation is unknown. None if the table is a list."""
    top = next(index for index, row in enumerate(rows) if len(row.numeric) > 1)
    header, body = rows[top], [row for row in rows[top + 1 :] if row.numeric]
    if _sides(header.cell(corner := header.numeric[0])) == (0,):  # as programs fill an empty corner
        header = _Row(header.line, ["" if at == corner else cell for at, cell in enumerate(header.cells)])
    sides = [_sides(header.cell(column)) for column in header.numeric]
    if not body or any(len(side) > 1 for side in sides) or sides not in (sorted(sides), sorted(sides)[::-1]):
        return None
    left = body[0].numeric[0]
    # With spaces between cells, an empty corner leaves the header one cell short.
    indent = int(
        header.numeric[0] == left == 0 and len(header.cells) == max(len(row.cells) for row in body) - 1
    )
    if header.numeric[0] + indent <= left:
        return None
    entries = []
    for row in body:
        side = _number(row, left)
        for column in (column for column in row.filled if column > left):
            if column - indent not in header.numeric:
                raise InputError(f"line {row.line} has {row.cell(column)[:20]!r} under no field size")
            entries.append(_Entry(row.line, _number(header, column - indent), side, _number(row, column)))
    stated = _rows_are(rows[: top + 1], body, left) or answers.rows_are
    if stated == "x":
        entries = [entry._replace(x=entry.y, y=entry.x) for entry in entries]
    return entries, stated is None


def _rows_are(above: list[_Row], body: list[_Row], left: int) -> str | None:
    r"""Which side runs down a matrix: the first in a corner such as ``Y\X``, or the one beside the rows."""

    def named(words: str) -> str | None:
        x, y = _X.search(words), _Y.search(words)
        return None if bool(x) == bool(y) else "x" if x else "y"

    corner = " ".join(above[-1].cells[: left + 1])
    if len(halves := re.split(r"[\\/]", corner)) == 2 and {named(half) for half in halves} == {"x", "y"}:
        return named(halves[0])
    if beside := named(" ".join(cell for row in body for cell in row.cells[:left])):
        return beside
    across = named(" ".join(above[-2].cells[left + 1 :])) if len(above) > 1 else None
    return across and {"x": "y", "y": "x"}[across]


def _upright(rows: list[_Row]) -> list[_Row]:
    """A list that was typed across the page, as a row of sizes and a row of factors, turned into columns."""
    lines = [row for row in rows if len(row.numeric) > 1]
    sides = [_sides(lines[0].cell(column)) for column in lines[0].numeric]
    if len(lines) != 2 or len(sides) < 3 or sides != sorted(set(sides)):
        return rows
    columns = range(max(len(row.cells) for row in lines))
    return [_Row(lines[1].line, [row.cell(column) for row in lines]) for column in columns]


def _list(rows: list[_Row], answers: TableAnswers) -> list[_Entry]:
    top = next(index for index, row in enumerate(rows) if len(row.numeric) > 1)
    while top and len(rows[top - 1].filled) > 1 and rows[top - 1].numeric[:1] == rows[top].numeric[:1]:
        top -= 1  # a first row whose factor is mistyped
    header = next((row for row in reversed(rows[:top]) if len(row.filled) > 1), None)
    body = [row for row in rows[top:] if row.numeric]
    named = _named_columns(header, body, answers) if header else None
    return list(_entries(body, named) if named else _bare_entries(body))


def _named_columns(header: _Row, body: list[_Row], answers: TableAnswers) -> list[int] | None:
    """The columns of the size or sizes, then of the factor, if the headings name them."""
    numeric = sorted({column for row in body for column in row.numeric})
    if len(header.filled) > max(len(row.cells) for row in body) or not all(map(header.cell, numeric)):
        return None  # the headings do not line up with the numbers

    def matching(pattern: re.Pattern[str], among: list[int]) -> list[int]:
        return [column for column in among if pattern.search(header.cell(column))]

    factors = matching(_FACTOR, numeric)
    others = [column for column in numeric if column not in factors]
    x, y = matching(_X, others), matching(_Y, others)
    sizes = [x[0], y[0]] if x and y and x[0] != y[0] else matching(_SIDE, others)[:1]
    if not sizes:
        return None
    choices = {header.cell(c): c for c in factors or [c for c in numeric if c not in sizes]}
    if not choices:
        raise InputError("the table has field sizes, but no column of factors")
    if len(factors) > len(choices):
        raise InputError("two columns of factors have the same heading")
    chosen = [c for name, c in choices.items() if name.lower() == (answers.column or "").strip().lower()]
    if len(choices) > 1 and not chosen:
        names = ", ".join(f"“{name[:30]}”" for name in list(choices)[:10])
        raise NeedsAnswer(f"the table has several columns that may be the factors: {names}", ("column",))
    return [*sizes, (chosen or list(choices.values()))[0]]


def _entries(body: list[_Row], columns: list[int]) -> Iterator[_Entry]:
    for row in body:
        if columns[-1] in row.filled:  # a field may be listed and not yet measured
            yield _entry(row, columns)


def _bare_entries(body: list[_Row]) -> Iterator[_Entry]:
    """Rows with no headings to go by: a size and a factor, or X, Y and a factor."""
    for row in body:
        if len(row.filled) not in (2, 3):
            raise InputError(
                f"line {row.line} is not a field size and a factor: give X, Y and the factor, or add headings"
            )
        yield _entry(row, row.filled)


def _entry(row: _Row, columns: list[int]) -> _Entry:
    *sizes, factor = columns
    sides = _sides(row.cell(sizes[0])) if len(sizes) == 1 else ()
    sides = sides or tuple(_number(row, column) for column in sizes)
    return _Entry(row.line, sides[0], sides[-1], _number(row, factor))


def _number(row: _Row, column: int) -> float:
    if (found := text.quantity(row.cell(column))) is None:
        raise InputError(f"line {row.line} has {row.cell(column)[:20]!r} where a number should be")
    return found[0] / 100 if found[1] == "%" else found[0]


def _mm_per_unit(rows: list[_Row], entries: list[_Entry], answers: TableAnswers) -> float:
    """The unit of the sizes: as stated, or else the only one that the numbers allow."""
    first = min(entry.line for entry in entries)
    headings = [row for row in rows if row.line < first and len(row.filled) > 1][-1:]
    cells = [cell for row in [*headings, *(row for row in rows if row.line >= first)] for cell in row.cells]
    about_sizes = [
        cell
        for cell in cells
        if _sides(cell)
        or (
            any(p.search(cell) for p in (_X, _Y, _SIDE))
            and not _FACTOR.search(cell)
            and not text.numbers(cell)
        )
    ]
    stated = {unit for cell in about_sizes if (unit := text.unit_in(re.sub(r"(?i)(?<=m)x|²", " ", cell)))}
    if len(stated) > 1:
        raise InputError("the table gives some field sizes in cm and some in mm")
    if stated:
        return stated.pop()
    if answers.unit:
        return MM_PER_UNIT[answers.unit]
    if max(max(entry.x, entry.y) for entry in entries) > SIDE_RANGE_MM[1] / 10:
        return MM_PER_UNIT["mm"]
    if any(entry.x == entry.y == 10 and entry.value in (1, 100) for entry in entries):
        return MM_PER_UNIT["cm"]
    raise NeedsAnswer("the table does not give the unit of its field sizes", ("unit",))


def _checked(entries: list[_Entry], mm_per_unit: float) -> Factors:
    by_field: dict[tuple[float, float], _Entry] = {}
    for entry in entries:
        field_mm = (round(entry.x * mm_per_unit, 2), round(entry.y * mm_per_unit, 2))
        name = "{:g} × {:g} mm".format(*field_mm)
        if not all(SIDE_RANGE_MM[0] <= side_mm <= SIDE_RANGE_MM[1] for side_mm in field_mm):
            raise InputError(f"line {entry.line} gives a field of {name}, which no linac has")
        if (earlier := by_field.setdefault(field_mm, entry)).value != entry.value:
            raise InputError(f"lines {earlier.line} and {entry.line} give different factors for {name}")
    reference = by_field[REFERENCE_FIELD_MM].value if REFERENCE_FIELD_MM in by_field else 1.0
    factors = {}
    for field_mm, entry in sorted(by_field.items()):
        factors[field_mm] = round(entry.value / reference, 6) if reference else 0.0
        if not FACTOR_RANGE[0] <= factors[field_mm] <= FACTOR_RANGE[1]:
            raise InputError(
                f"line {entry.line} gives a factor of {factors[field_mm]:g}, "
                "which is not between {:g} and {:g}".format(*FACTOR_RANGE)
            )
    _check_order(factors, by_field)
    return factors


def _check_order(factors: Factors, by_field: dict[tuple[float, float], _Entry]) -> None:
    """A field gives no less than one that lies within it, so a table that says otherwise has a slip in it."""
    fields_mm, values = list(factors), np.array(list(factors.values()))
    x_mm, y_mm = np.array(fields_mm).T
    within = (x_mm[:, None] <= x_mm) & (y_mm[:, None] <= y_mm)
    for pair in np.argwhere(within & (values[:, None] > (1 + _NOISE) * values))[:1]:
        smaller, larger = (
            "{:g} for {:g} × {:g} mm (line {})".format(values[i], *fields_mm[i], by_field[fields_mm[i]].line)
            for i in pair
        )
        raise InputError(f"a smaller field has the larger factor: {smaller} against {larger}")
