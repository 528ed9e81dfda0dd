"""Water-tank and array scans. Formats are told apart by content, never by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ml_engine.errors import InputError
from ml_engine.formats import sheets
from ml_engine.formats.scans import (
    columns,
    mcc,
    model,
    omnipro_table,
    omnipro_text,
    rfa300,
    rfb,
    snc,
    text,
    w2cad,
)
from ml_engine.formats.scans.model import Answers, BeamScan, NeedsAnswer
from ml_engine.formats.text import decode

__all__ = [
    "EXPORTS",
    "Answers",
    "BeamScan",
    "NeedsAnswer",
    "is_scan_file",
    "parse_scans",
    "read_scans",
    "write_scans",
]

MAX_SCAN_FILE_BYTES = 50_000_000
_HEAD = 16_384
_TEXT_FORMATS = (mcc, snc, w2cad, rfa300, omnipro_text)


class ExportFormat(NamedTuple):
    name: str
    suffix: str
    encoding: str
    write: Callable[[Sequence[BeamScan]], str]
    relative: bool = False  # it holds percentages, not the readings


EXPORTS = {
    "w2cad": ExportFormat("w2CAD", ".asc", "cp1252", w2cad.write, relative=True),
    "mcc": ExportFormat("PTW .mcc", ".mcc", "cp1252", mcc.write),
    "rfa300": ExportFormat("IBA RFA300", ".asc", "cp1252", rfa300.write, relative=True),
    "csv": ExportFormat("CSV", ".csv", "utf-8-sig", omnipro_table.write),
}


def is_scan_file(data: bytes) -> bool:
    """Whether a file looks like scans. Its first 16 kB decide, but a workbook has to be opened."""
    if rfb.matches(data):
        return True
    try:
        if sheets.is_workbook(data):
            found = sheets.read_sheets(data)
        else:
            whole_lines = data[: data.rfind(b"\n", 0, _HEAD) & ~1] if len(data) > _HEAD else data
            head = _plain_text(whole_lines[:_HEAD])
            if any(reader.matches(head) for reader in _TEXT_FORMATS):
                return True
            found = [sheets.split_rows(head)]
    except InputError:
        return False
    return any(
        snc.find_table(rows) is not None or omnipro_table.is_labelled(rows) or columns.is_labelled(rows)
        for rows in found
    )


def parse_scans(data: bytes, answers: Answers | None = None) -> list[BeamScan]:
    """Every scan in a file, in file order. Raises ``NeedsAnswer`` if it cannot be read without one."""
    if len(data) > MAX_SCAN_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_SCAN_FILE_BYTES // 10**6} MB")
    answers = answers or Answers()
    with np.errstate(all="ignore"):  # absurd numbers are refused when the scan is built
        scans = _parse(data, answers)
    if not scans:
        raise InputError("it holds no scans: it is no scanner's format, nor two columns of numbers")
    text.limit_scans(len(scans))
    lateral = None if answers.axis == model.DEPTH else answers.axis
    return [scan if scan.axis else replace(scan, axis=lateral) for scan in scans]


def read_scans(path: Path | str, answers: Answers | None = None) -> list[BeamScan]:
    with Path(path).open("rb") as file:
        return parse_scans(file.read(MAX_SCAN_FILE_BYTES + 1), answers)


def write_scans(scans: Sequence[BeamScan], export: str) -> bytes:
    """A file in one of ``EXPORTS``. Each corrected scan carries a comment that says so.

    Raises ``InputError``, naming the scan and the fact, if the format would change what a scan means.
    """
    if not scans:
        raise InputError("there are no scans to export")
    return EXPORTS[export].write(scans).encode(EXPORTS[export].encoding, "replace")


def _plain_text(data: bytes) -> str:
    """A no-break space, which pasting leaves behind, would hide a label and so drop its fact."""
    return decode(data).replace("\xa0", " ")


def _parse(data: bytes, answers: Answers) -> list[BeamScan]:
    if rfb.matches(data):
        return rfb.read(data)
    if sheets.is_workbook(data):
        found = sheets.read_sheets(data)
    else:
        content = _plain_text(data)
        for reader in _TEXT_FORMATS:
            if reader.matches(content[:_HEAD]):
                return reader.read(content, answers)
        found = [sheets.split_rows(content)]
    scans = []
    for rows in found:
        if (start := snc.find_table(rows)) is not None:
            scans += snc.read_table(rows, start)
        elif corner := omnipro_table.find(rows):
            scans += omnipro_table.read(rows, *corner, answers)
        elif place := columns.find(rows):
            scans.append(columns.read(rows, *place, answers))
    if not scans and any(map(columns.has_many, found)):
        raise InputError(
            "it has several columns of numbers, but no row above them that starts with “Scan Type:” or "
            "“Coordinate [mm]:” to say what they are"
        )
    return scans
