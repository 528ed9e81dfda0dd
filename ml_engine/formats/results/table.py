"""Find the table in a CSV file or workbook, under any title rows."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from ml_engine.errors import InputError
from ml_engine.formats.results import cells
from ml_engine.formats.results.layouts import Layout, header_key, recognise

MAX_SHEET_BYTES = 30 * 2**20
MAX_SHEET_ROWS = 50_000
MAX_COLUMNS = 500
_TITLE_ROWS = 50


@dataclass(frozen=True)
class SheetLine:
    place: str  # "row 7", or "sheet 2, row 7"
    cells: dict[str, str]  # by header key
    overflows: bool  # it has cells beyond the header, so its columns may have shifted

    def cell(self, layout: Layout, name: str) -> tuple[str, str]:
        """The first filled cell among the layout's columns for this name, with its column."""
        for key in layout.columns.get(name, ()):
            if not cells.is_blank(cell := self.cells.get(key, "")):
                return cell, key
        return "", ""


@dataclass(frozen=True)
class ResultSheet:
    header: dict[str, str]  # the columns' names as written, by key
    repeated: frozenset[str]  # keys that head more than one column
    lines: list[SheetLine]
    unread_sheets: list[int]  # those with other columns, counted from 1
    epoch: datetime  # day 0 of the dates that it holds as numbers
    sha256: str  # of the file

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256("\n".join(sorted(self.header)).encode()).hexdigest()


def open_table(data: bytes) -> ResultSheet:
    """Find the table in a CSV file or workbook. Sheets with the same columns are read as one."""
    from ml_engine.formats.sheets import epoch, read_sheets

    if len(data) > MAX_SHEET_BYTES:
        raise InputError(f"the file is larger than {MAX_SHEET_BYTES // 2**20} MB")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("it is an old .xls or password-protected workbook; save it as xlsx or CSV")
    sheets = {number: rows for number, rows in enumerate(read_sheets(data), 1) if any(map(any, rows))}
    starts = {number: start for number, rows in sheets.items() if (start := _header_row(rows)) is not None}
    if not starts:
        raise InputError("no row of column names was found" if sheets else "the file is empty")
    keys = {number: [header_key(name) for name in sheets[number][start]] for number, start in starts.items()}
    main = max(keys, key=lambda number: (bool(recognise(keys[number]).rates), len(sheets[number])))
    alike = [number for number in keys if set(keys[number]) - {""} == set(keys[main]) - {""}]

    lines: list[SheetLine] = []
    for number in alike:
        header, prefix = sheets[number][starts[number]], f"sheet {number}, " if len(sheets) > 1 else ""
        for index, row in enumerate(sheets[number][starts[number] + 1 :], starts[number] + 2):
            if any(row) and row != header:
                named = {key: cell for key, cell in zip(keys[number], row, strict=False) if key}
                overflows = any(row[len(header) :]) and not data.startswith(b"PK")
                lines.append(SheetLine(f"{prefix}row {index}", named, overflows))
                if len(lines) > MAX_SHEET_ROWS:
                    raise InputError(f"the file has more than {MAX_SHEET_ROWS:,} rows; split it")
    names = {key: name for key, name in zip(keys[main], sheets[main][starts[main]], strict=True) if key}
    repeated = frozenset(key for number in alike for key, count in Counter(keys[number]).items() if count > 1)
    unread = [number for number in sheets if number not in alike]
    return ResultSheet(names, repeated, lines, unread, epoch(data), hashlib.sha256(data).hexdigest())


def _header_row(rows: list[list[str]]) -> int | None:
    """The first row that is recognised; failing that, the first wide row without a number."""
    top = {index: list(filter(None, row)) for index, row in enumerate(rows[:_TITLE_ROWS])}
    widest = max(map(len, top.values()))
    if widest > MAX_COLUMNS:
        raise InputError(f"the table has more than {MAX_COLUMNS} columns")
    worded = {
        index: row
        for index, row in top.items()
        if len(row) >= max(2, 0.6 * widest) and not any(map(cells.quantity, row))
    }
    recognised = (index for index, row in worded.items() if recognise(list(map(header_key, row))).rates)
    start = next(recognised, next(iter(worded), None))
    # Names merged down over a second row of names appear in both, and that row tells the columns apart.
    if start is not None and start + 1 in worded:
        upper, lower = rows[start], rows[start + 1]
        shares_a_name = any(one and one == other for one, other in zip(upper, lower, strict=False))
        if shares_a_name and recognise(list(map(header_key, lower))).rates:
            return start + 1
    return start
