"""Turn a table's lines into results, giving the reason for each one that is refused."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ml_engine.errors import InputError
from ml_engine.formats.results import cells
from ml_engine.formats.results.dates import Dates
from ml_engine.formats.results.layouts import Layout
from ml_engine.formats.results.result import Result
from ml_engine.formats.results.table import MAX_ROWS, Line, Table


@dataclass(frozen=True)
class Row:
    place: str
    result: Result | None
    refusal: str = ""
    # The same for the same result in any export, however it is spelled and whatever a person stated for it.
    key: str = ""
    disagrees: bool = False  # another row gives another rate for the same field, time and criteria


def read_rows(table: Table, layout: Layout) -> list[Row]:
    if not layout.rates:
        raise InputError("the column that holds the passing rate is not known; map the columns")
    for key in (*layout.rates, *(key for keys in layout.columns.values() for key in keys)):
        if key not in table.header:
            raise InputError(f"the sheet has no column {key!r}")
        if key in table.repeated:
            raise InputError(f"two columns are named {table.header[key]!r}; rename one")
    if not table.lines:
        raise InputError("the sheet has column names but no rows")
    if len(table.lines) * len(layout.rates) > 4 * MAX_ROWS:
        raise InputError(f"the file has more than {4 * MAX_ROWS:,} results; split it")

    reader = _Reader(table, layout)
    rows: list[tuple[Row, str]] = []
    spellings: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    rates: dict[str, set[float]] = defaultdict(set)
    for line in table.lines:
        filled = [key for key in layout.rates if not cells.is_blank(line.cells.get(key, ""))]
        if not filled:
            rows.append((Row(line.place, None, "it has no passing rate"), ""))
        for column in filled:
            try:
                result, attempt = reader.read(line, column)
            except InputError as error:
                rows.append((Row(line.place, None, str(error)), ""))
                continue
            # Lines that agree in all that we keep, but differ in another cell, are different measurements.
            identity = f"{attempt}{result.pass_rate:.2f}"
            seen = spellings[identity]
            nth = seen.setdefault((column, *line.cells.values()), len(seen))
            key = hashlib.sha256(f"{identity}#{nth}".encode()).hexdigest()[:32]
            rows.append((Row(line.place, result, key=key), attempt))
            if result.patient_identifier and result.measured_at:
                rates[attempt].add(round(result.pass_rate, 2))
    return [replace(row, disagrees=True) if len(rates[attempt]) > 1 else row for row, attempt in rows]


class _Reader:
    def __init__(self, table: Table, layout: Layout) -> None:
        self.header, self.layout = table.header, layout
        self.dates = Dates((self.text(line, "date") for line in table.lines), layout.date_order)
        percentages = (
            *layout.rates,
            *layout.columns.get("dose_percent", ()),
            *layout.columns.get("cutoff_percent", ()),
        )
        self.like_fractions = {key for key in percentages if _like_fractions(table, key, key in layout.rates)}

    def cell(self, line: Line, name: str) -> tuple[str, str]:
        """The first filled cell among the columns for this name, with its column."""
        for key in self.layout.columns.get(name, ()):
            if not cells.is_blank(cell := line.cells.get(key, "")):
                return cell, key
        return "", ""

    def text(self, line: Line, name: str) -> str:
        return self.cell(line, name)[0]

    def percent(self, name: str, cell: str, column: str) -> float:
        doubtful = column in self.like_fractions
        if doubtful and not self.layout.fractions and "%" not in cell:
            raise InputError(
                f"the {name} {cells.quoted(cell)} looks like a fraction; state that it is, or add % signs"
            )
        return cells.percent(name, cell, 100 if doubtful else 1)

    def criteria(self, line: Line, words: str) -> tuple[float, float]:
        dose, distance = cells.criteria(words) or (None, None)
        if dose is None and self.text(line, "criteria"):
            raise InputError(f"the criteria {cells.quoted(self.text(line, 'criteria'))} are not like 3%/2 mm")
        if dose is None or distance is None:
            dose_cell, distance_cell = self.cell(line, "dose_percent"), self.cell(line, "distance_mm")
            dose = self.percent("dose criterion", *dose_cell) if dose_cell[0] else self.layout.dose_percent
            distance = cells.millimetres(*distance_cell) if distance_cell[0] else self.layout.distance_mm
        if dose is None or distance is None:
            raise InputError("it has no dose or no distance criterion")
        return dose, distance

    def measured_at(self, line: Line) -> datetime | None:
        day, time = self.text(line, "date"), self.text(line, "time")
        if day and time:
            day = f"{day.removesuffix(' 00:00:00')} {time}"
        return self.dates.read(day) if day else None

    def read(self, line: Line, column: str) -> tuple[Result, str]:
        """The result, and what the line itself says of which attempt it was."""
        if line.overflows:
            raise InputError("it has more cells than there are columns; is a decimal comma unquoted?")
        method = cells.plain(self.text(line, "method"))
        if "dta" in method and "gamma" not in method:
            raise InputError("it is a distance-to-agreement analysis, not a gamma analysis")
        words = f"{self.header[column]} {self.text(line, 'criteria')}"
        dose, distance = self.criteria(line, words)
        cutoff_cell = self.cell(line, "cutoff_percent")
        cutoff = self.percent("low-dose cut-off", *cutoff_cell) if cutoff_cell[0] else cells.cutoff(words)
        normalisation = cells.normalisation(*self.cell(line, "normalisation")) or cells.normalisation(words)
        if self.text(line, "normalisation") and not normalisation and self.layout.normalisation:
            raise InputError("its own normalisation is not understood, so the stated one is not applied")
        device = self.text(line, "device") or self.layout.device
        result = Result(
            pass_rate=self.percent("passing rate", line.cells[column], column),
            dose_percent=dose,
            distance_mm=distance,
            cutoff_percent=self.layout.cutoff_percent if cutoff is None else cutoff,
            normalisation=normalisation or self.layout.normalisation,
            device=f"{device} (GC analysis)" if "gc analysis" in method else device,
            measured_at=self.measured_at(line),
            patient_identifier=cells.name(self.text(line, "patient_identifier")),
            plan_name=self.text(line, "plan_name"),
            plan_uid=self.text(line, "plan_uid"),
            field_name=cells.name(self.text(line, "field_name")),
            comment=self.text(line, "comment"),
        )
        at = result.measured_at
        # Spreadsheets drop seconds and leading zeros when they save a file again.
        minute = f"{at.astimezone(UTC) if at.tzinfo else at:%Y-%m-%d %H:%M}" if at else ""
        names = (result.patient_identifier.lstrip("0"), result.plan_name, result.plan_uid, result.field_name)
        said = (minute, float(dose), float(distance), cutoff, normalisation, self.text(line, "device"))
        return result, repr((*names, *said)).casefold()


def _like_fractions(table: Table, column: str, is_rate: bool) -> bool:
    """Bare numbers that are all too small to be meant as percent. A dose criterion of 0.5% is a real one."""
    found = filter(None, map(cells.quantity, {line.cells.get(column, "") for line in table.lines}))
    return 0 < max((value for value, unit in found if not unit), default=0) <= (1 if is_rate else 0.3)
