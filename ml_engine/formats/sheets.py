"""Delimited text and xlsx workbooks as rows of text cells."""

import csv
import io
import re
import warnings
import zipfile
from datetime import datetime
from typing import Any

from ml_engine.errors import InputError
from ml_engine.formats.text import decode

MAX_WORKBOOK_BYTES = 100_000_000
MAX_CELLS = 5_000_000
Rows = list[list[str]]
EPOCH = datetime.fromisoformat("1899-12-30")  # day 0 of a spreadsheet's dates

_LITERAL = re.compile(r'"([^"]*)"|\\(.)')  # text within a number format
_DIGITS_AND_TEXT = re.compile(r'(?:[0#/ -]|"[^"]*"|\\.){1,40}')
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def read_sheets(data: bytes) -> list[Rows]:
    """Each sheet's rows, cells stripped. Blank rows stay, so a row's index gives its line."""
    return _workbook(data) if is_workbook(data) else [split_rows(decode(data))]


def epoch(data: bytes) -> datetime:
    """The day from which a readable file counts a date held as a number. Older Macs count from 1904."""
    if is_workbook(data):
        with zipfile.ZipFile(io.BytesIO(data)) as parts:
            settings = parts.read("xl/workbook.xml") if "xl/workbook.xml" in parts.namelist() else b""
        if re.search(rb"""date1904=["'](?:1|true)""", settings):
            return datetime.fromisoformat("1904-01-01")
    return EPOCH


def split_rows(text: str) -> Rows:
    """Split delimited text into cells, working out the separator from its first lines."""
    # A comma may be a decimal mark and a space may pad, so they separate only when nothing stronger does.
    lines = [line.strip(" ") for line in text.split("\n")]
    sample = [line for line in lines[:400] if line]
    separator = next(
        (mark for mark in "\t;|," if 2 * sum(mark in line for line in sample) > len(sample)), " "
    )
    if text.count(separator) > MAX_CELLS:
        raise InputError(f"the table has more than {MAX_CELLS:,} cells")
    try:
        # The blank line added at the end comes back as a row, unless an open quote has swallowed it.
        ended = (f"{line}\n" for line in (*lines, ""))
        *rows, last = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise InputError(f"the table is damaged: {error}") from error
    if last:
        raise InputError(f"row {len(rows) + 1} opens a quotation mark that is never closed")
    return [[cell.strip() for cell in row] for row in rows]


def _as_text(cell: Any) -> str:
    """A cell as it is shown, where its format changes what a number says: 0.95 as 95%, or 4711 as 0004711."""
    if type(cell.value) in (int, float) and (pattern := cell.number_format or "General") != "General":
        if "%" in _LITERAL.sub("", pattern):
            return f"{100 * cell.value:.12g}%"
        pattern = pattern.removesuffix(";@")
        is_identifier = _DIGITS_AND_TEXT.fullmatch(pattern) and re.search(r'00|^["\\].*0', pattern)
        if is_identifier and cell.value >= 0 and cell.value % 1 == 0:
            return _identifier(int(cell.value), pattern)
    return "" if cell.value is None else str(cell.value).strip()


def _identifier(number: int, pattern: str) -> str:
    """A whole number in a format of digits and text, such as 000-0000 or "QA"0000."""
    parts = [match[0] for match in re.finditer(rf"{_LITERAL.pattern}|.", pattern)]
    slots = [index for index, part in enumerate(parts) if part in ("0", "#")]
    digits = str(number).zfill(parts.count("0"))
    for index in reversed(slots):
        taken = len(digits) if index == slots[0] else 1
        parts[index], digits = digits[-taken:], digits[:-taken]
    return _LITERAL.sub(r"\1\2", "".join(parts)).strip() if slots else str(number)


def _repeat_merged_cells(sheet: Any, rows: Rows) -> None:
    """Copy a cell that is merged over several rows into each that is not blank. The file has it only once."""
    from openpyxl.utils import range_boundaries

    # openpyxl lists merged cells only where it also builds every cell that they cover, however many.
    with sheet._get_source() as source:
        ranges = _MERGED_RANGE.findall(source.read())
    is_filled, covered = [any(row) for row in rows], 0
    for reference in ranges:
        column, first, _, last = range_boundaries(reference.decode())
        below = range(first, min(last, len(rows)))
        if not (below and (text := "".join(rows[first - 1][column - 1 : column]))):
            continue
        for index in below:
            covered += max(1, column - len(rows[index]))
            if covered > MAX_CELLS:
                raise InputError(f"the workbook has more than {MAX_CELLS:,} merged cells")
            if is_filled[index]:
                rows[index] += [""] * (column - len(rows[index]))
                rows[index][column - 1] = text


def _workbook(data: bytes) -> list[Rows]:
    import openpyxl

    sheets: list[Rows] = []
    cells = 0
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"the workbook unpacks to more than {MAX_WORKBOOK_BYTES // 10**6} MB")
        with warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # the size that a sheet claims is not to be trusted
                sheets.append([])
                for row in sheet.rows:
                    cells += len(row) + 5
                    if cells > MAX_CELLS:
                        raise InputError(f"the workbook has more than {MAX_CELLS:,} cells")
                    sheets[-1].append([_as_text(cell) for cell in row])
                _repeat_merged_cells(sheet, sheets[-1])
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile, zlib and its XML parser raise
        raise InputError("it is not a readable xlsx workbook") from error
    return sheets
