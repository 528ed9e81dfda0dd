"""Delimited text and xlsx workbooks as rows of text cells."""

import csv
import io
import re
import warnings
import zipfile
from typing import Any

from ml_engine.errors import InputError
from ml_engine.formats.text import decode

MAX_UNPACKED_BYTES = 100_000_000
MAX_CELLS = 5_000_000
Rows = list[list[str]]


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def read_sheets(data: bytes) -> list[Rows]:
    """Each sheet's rows, cells stripped. Blank rows stay, so a row's index gives its line."""
    return _workbook(data) if is_workbook(data) else [split_rows(decode(data))]


def split_rows(text: str) -> Rows:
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
    """A percentage as it is shown: 0.95 in such a cell is 95%."""
    if type(cell.value) in (int, float) and "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format or ""):
        return f"{100 * cell.value:.12g}%"
    return "" if cell.value is None else str(cell.value).strip()


def _workbook(data: bytes) -> list[Rows]:
    import openpyxl

    sheets: list[Rows] = []
    cells = 0
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"the workbook unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB")
        with warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # the size that a sheet claims is not to be trusted
                sheets.append([])
                for row in sheet.rows:
                    cells += len(row) + 5
                    if cells > MAX_CELLS:
                        raise InputError(f"the workbook has more than {MAX_CELLS:,} cells")
                    sheets[-1].append([_as_text(cell) for cell in row])
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever zipfile, zlib and its XML parser raise
        raise InputError("it is not a readable xlsx workbook") from error
    return sheets
