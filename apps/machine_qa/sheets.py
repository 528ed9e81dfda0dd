"""Reads a sheet of readings: a row for each reading, or a row for each day with a column for each energy."""

import re
from collections.abc import Iterator
from datetime import time
from functools import cache

from apps.machine_qa.kinds import READING_KINDS, Series
from apps.machine_qa.services.readings import Reading
from apps.machine_qa.services.results import checked_time
from apps.machines.models import Machine
from apps.machines.selectors import clinic, machine_called
from ml_engine.errors import InputError
from ml_engine.formats.results import cells, open_table
from ml_engine.formats.results.dates import Dates
from ml_engine.formats.results.layouts import header_key
from ml_engine.formats.results.table import SheetLine

MAX_ROWS = 10_000
MOST_PROBLEMS = 5
MAX_WORDS = 4000
# By what each column holds: its names, as ``header_key`` gives them.
COLUMNS = {
    "date": "date|datetime|dateandtime|day|done|measuredat|takenat|timestamp",
    "time": "time|timeofday",
    "linac": "linac|machine|unit|treatmentunit",
    "test": "test|kind",
    "energy": "energy|beam",
    "reading": "(?:reading|value|result|output|dose)(?:%|mm|cm|nc|c?gy(?:permu|mu)?)?",
    "device": "device|detector|instrument",
    "comment": "comments?|notes?|remarks?",
}
_ENERGY = re.compile(r"\d{1,2}(?:\.5)?(?:(?:x|mv)?fff|x|mv|mev|e)")
_ENERGY_COLUMN = re.compile(rf"(?:output|dose)?({_ENERGY.pattern})(?:output|dose)?(?:%|nc|c?gy)?")
_LIKE_ENERGY = re.compile(rf"{_ENERGY.pattern}|^[xe]?\d|srs|fff|photon|electron")
_TESTS = {header_key(name): key for key, label in READING_KINDS.items() for name in (key, label)}


class _Reader:
    def __init__(self, data: bytes, machine: Machine | None, kind: str, energy: str, date_order: str) -> None:
        self.table, self.zone = open_table(data), clinic().zone
        self.machine, self.kind, self.energy = machine, kind, energy
        self.machine_called = cache(machine_called)
        matches = filter(None, map(_ENERGY_COLUMN.fullmatch, self.table.header))
        self.energies = {match[0]: match[1] for match in matches}
        self.columns = {name: self._column(name) for name in COLUMNS}
        self._check_layout()
        self.dates = Dates(
            (self._cell(line, "date") for line in self.table.lines), date_order, self.table.epoch
        )

    def _column(self, name: str) -> str:
        keys = [key for key in self.table.header if re.fullmatch(COLUMNS[name], key)]
        if name == "reading" and (
            keys[1:] or self.energies
        ):  # a Result beside them may only say Pass or Fail
            keys = [key for key in keys if self._has_numbers(key)]
        if name != "comment" and (keys[1:] or self.table.repeated.intersection(keys)):
            raise InputError(f"more than one column could hold the {name}; rename the others")
        return keys[0] if keys else ""

    def _has_numbers(self, key: str) -> bool:
        return any(re.search(r"\d", line.cells.get(key, "")) for line in self.table.lines)

    def _check_layout(self) -> None:
        if not self.columns["date"]:
            raise InputError("it has no column called Date")
        named = {Series.of("daily_output", one) for one in self.energies.values()}
        if len(named) < len(self.energies) or self.table.repeated & self.energies.keys():
            raise InputError("more than one column is of the same energy")
        for key, name in self.table.header.items():
            if self.energies and key not in self.energies and _LIKE_ENERGY.search(key):
                raise InputError(
                    f"the column {name} may hold readings; name it by its energy alone, or remove it"
                )
        if bool(self.columns["reading"]) == bool(self.energies):
            raise InputError("it needs either one column called Reading, or one for each energy, such as 6X")
        if self.table.unread_sheets:
            raise InputError("its sheets have different columns; import them one at a time")
        if len(self.table.lines) * max(len(self.energies), 1) > MAX_ROWS:
            raise InputError(f"it has more than {MAX_ROWS:,} readings; split it")
        for name, given in (("linac", self.machine), ("test", self.kind)):
            if not (given or self.columns[name]):
                raise InputError(f"it has no column called {name.capitalize()}, so choose the {name} here")

    def _cell(self, line: SheetLine, name: str) -> str:
        cell = line.cells.get(self.columns[name], "")
        if "\0" in cell or len(cell) > MAX_WORDS:
            raise InputError(f"the {name} of {line.place} is damaged or too long")
        return "" if cells.is_blank(cell) else cell

    def _linac(self, line: SheetLine) -> Machine:
        name = cells.name(self._cell(line, "linac"))
        if not (machine := self.machine_called(name) if name else self.machine):
            raise InputError("its linac is not one of those that are set up here")
        if self.machine not in (None, machine):
            raise InputError(f"it is of {machine}, but {self.machine} was chosen")
        return machine

    def _series(self, line: SheetLine, energy: str) -> Series:
        name = self._cell(line, "test")
        if not (kind := _TESTS.get(header_key(name)) if name else self.kind):
            raise InputError(f"its test is not one of these: {', '.join(READING_KINDS.values())}")
        return Series.of(kind, energy or self._cell(line, "energy") or self.energy)

    @staticmethod
    def _value(cell: str, column: str, series: Series) -> float:
        if not (found := cells.quantity(cell.replace("−", "-"))):
            raise InputError(f"the reading {cells.quoted(cell)} is not a number")
        value, unit = (
            found[0],
            found[1] or next((one for one in ("mm", "cm", "%") if column.endswith(one)), ""),
        )
        if unit and (unit == "%") != (series.about.unit == "%"):
            raise InputError(f"{series.about.label} is not measured in {unit}")
        return round(10 * value, 10) if unit == "cm" else value

    def readings(self, line: SheetLine) -> Iterator[Reading]:
        if line.overflows:
            raise InputError("it has more cells than there are columns")
        for column, energy in (self.energies or {self.columns["reading"]: ""}).items():
            if cells.is_blank(cell := line.cells.get(column, "")):
                continue  # a day on which it was not measured
            series, time_of_day = self._series(line, energy), self._cell(line, "time")
            if not (day := self._cell(line, "date")):
                raise InputError("it has no date")
            moment = self.dates.read(day, time_of_day)
            yield Reading(
                self._linac(line),
                series,
                checked_time(moment, self.zone),
                self._value(cell, column, series),
                self._cell(line, "device"),
                self._cell(line, "comment"),
                has_time=moment.time() != time(),
            )


def read_sheet(
    data: bytes, machine: Machine | None = None, kind: str = "", energy: str = "", date_order: str = ""
) -> list[Reading]:
    """Every reading, or InputError with the rows that cannot be read: a row that was left out could be a failure.

    The linac, test and energy are for a sheet that has no such column.
    """
    reader, problems = _Reader(data, machine, kind, energy, date_order), []
    found: list[Reading] = []
    for line in reader.table.lines:
        try:
            found += reader.readings(line)
        except InputError as error:
            problems.append(f"{line.place}: {str(error).rstrip('.')}")
    if problems:
        more = len(problems) - MOST_PROBLEMS
        raise InputError(
            "; ".join([*problems[:MOST_PROBLEMS], *([f"and {more:,} more"] if more > 0 else [])])
        )
    if not found:
        raise InputError("it holds no reading")
    return found
