"""Downloads. In spreadsheets, people's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any

from django.http import HttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header

FORMULA_STARTS = ("=", "+", "-", "@")
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def download(data: bytes, name: str, content_type: str = "application/octet-stream") -> HttpResponse:
    """A file to save. The audit trail records every such response."""
    printable = "".join(character for character in name if character.isprintable())
    disposition = content_disposition_header(True, printable) or "attachment"
    return HttpResponse(data, content_type=content_type, headers={"Content-Disposition": disposition})


def _plain(value: Any) -> Any:
    if isinstance(value, datetime) and timezone.is_aware(value):
        return timezone.make_naive(value).replace(microsecond=0)
    return value if value is None or isinstance(value, int | float | date) else str(value)


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
            for cell in row
        ]
        for row in rows
    )
    return text.getvalue().encode("utf-8-sig")


def _xlsx(rows: Iterable[Sequence[Any]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def as_text(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"
        return cell

    for row in rows:
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def spreadsheet(rows: Iterable[Sequence[Any]], stem: str, kind: str) -> HttpResponse:
    """The rows as a download. ``kind`` is "csv" or "xlsx", and the first row is the header."""
    cells = ([_plain(value) for value in row] for row in rows)
    if kind == "xlsx":
        return download(_xlsx(cells), f"{stem}.xlsx", XLSX)
    return download(_csv(cells), f"{stem}.csv", "text/csv; charset=utf-8")
