"""Turn a table's lines into results, giving the reason for each one that is refused."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC

from ml_engine.errors import InputError
from ml_engine.formats.results import cells, summaries
from ml_engine.formats.results.dates import Dates
from ml_engine.formats.results.layouts import Layout
from ml_engine.formats.results.result import Result
from ml_engine.formats.results.table import MAX_SHEET_ROWS, ResultSheet, SheetLine
from ml_engine.identifiers import name_key, unpadded


@dataclass(frozen=True)
class ResultRow:
    place: str
    result: Result | None
    refusal: str = ""
    # The same for the same result in any export, however it is spelled and whatever a person stated for it.
    key: str = ""
    disagrees: bool = False  # another row gives another rate for the same field, time and criteria
    is_summary: bool = False  # a mean or the like, so it has no result and is no fault


def read_rows(table: ResultSheet, layout: Layout) -> list[ResultRow]:
    """Give a row for each passing rate in the sheet, holding its result or the reason that it was refused."""
    layout = layout.with_leniencies(table.header)
    if not layout.rates:
        raise InputError("the column that holds the passing rate is not known; map the columns")
    for key in (*layout.rates, *(key for keys in layout.columns.values() for key in keys)):
        if key not in table.header:
            raise InputError(f"the sheet has no column {key!r}")
        if key in table.repeated:
            raise InputError(f"two columns are named {table.header[key]!r}; rename one")
    if not table.lines:
        raise InputError("the sheet has column names but no rows")
    if len(table.lines) * len(layout.rates) > 4 * MAX_SHEET_ROWS:
        raise InputError(f"the file has more than {4 * MAX_SHEET_ROWS:,} results; split it")

    reader = _Reader(table, layout)
    rows: list[tuple[ResultRow, str]] = []
    spellings: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    rates: dict[str, set[float]] = defaultdict(set)
    for line in reader.lines:
        if line.place in reader.summaries:
            rows.append((ResultRow(line.place, None, "it sums up other rows", is_summary=True), ""))
            continue
        filled = [key for key in layout.rates if not cells.is_blank(line.cells.get(key, ""))]
        if not filled:
            rows.append((ResultRow(line.place, None, "it has no passing rate"), ""))
        for column in filled:
            try:
                result, attempt = reader.read(line, column)
            except InputError as error:
                rows.append((ResultRow(line.place, None, str(error)), ""))
                continue
            # Lines that agree in all that we keep, but differ in another cell, are different measurements.
            identity = f"{attempt}{result.pass_rate:.2f}"
            seen = spellings[identity]
            nth = seen.setdefault((column, *line.cells.values()), len(seen))
            key = hashlib.sha256(f"{identity}#{nth}".encode()).hexdigest()[:32]
            rows.append((ResultRow(line.place, result, key=key), attempt))
            if result.patient_identifier and result.measured_at:
                rates[attempt].add(round(result.pass_rate, 2))
    return [replace(row, disagrees=True) if len(rates[attempt]) > 1 else row for row, attempt in rows]


class _Reader:
    def __init__(self, table: ResultSheet, layout: Layout) -> None:
        self.header, self.layout = table.header, layout
        self.summaries = summaries.summary_places(table.lines, layout)
        self.lines = self._filled_down(table.lines) if layout.fill_down else table.lines
        results = [line for line in self.lines if line.place not in self.summaries]
        self.doubtful = summaries.doubtful_places(results, layout)
        self.names_patients = any(self.text(line, "patient_identifier") for line in results)
        self.dates = Dates((self.text(line, "date") for line in results), layout.date_order, table.epoch)
        # Up to these, a bare number is too small to be meant as percent. A dose criterion of 0.5% is a real one.
        criteria = (*layout.columns.get("dose_percent", ()), *layout.columns.get("cutoff_percent", ()))
        self.largest_fraction = dict.fromkeys(criteria, 0.3) | dict.fromkeys(layout.rates, 1.0)
        self.all_fractions = {
            key for key, limit in self.largest_fraction.items() if _largest_bare(results, key) <= limit
        }

    def _filled_down(self, lines: list[SheetLine]) -> list[SheetLine]:
        """Fill the blanks of each row without a patient ID from the row above, as for merged cells."""
        columns = [key for name, keys in self.layout.columns.items() if name != "comment" for key in keys]
        filled: list[SheetLine] = []
        above: dict[str, str] = {}
        for line in lines:
            if line.place not in self.summaries:
                if not self.text(line, "patient_identifier"):
                    repeated = {key: above.get(key, "") for key in columns if not line.cells.get(key)}
                    line = replace(line, cells=line.cells | repeated)
                above = line.cells
            filled.append(line)
        return filled

    def cell(self, line: SheetLine, name: str) -> tuple[str, str]:
        return line.cell(self.layout, name)

    def text(self, line: SheetLine, name: str) -> str:
        return self.cell(line, name)[0]

    def percent(self, name: str, cell: str, column: str) -> float:
        value, unit = cells.quantity(cell) or (0.0, "")
        if unit or not 0 < value <= self.largest_fraction[column]:
            return cells.percent(name, cell, 1)
        doubt = f"the {name} {cells.quoted(cell)} looks like a fraction"
        if column not in self.all_fractions:
            raise InputError(f"{doubt} among percentages; write {100 * value:g}% or {value:g}%")
        if not self.layout.fractions:
            raise InputError(f"{doubt}; state that it is, or add % signs")
        return cells.percent(name, cell, 100)

    def criteria(self, line: SheetLine, words: str) -> tuple[float, float]:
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

    def leniencies(self, line: SheetLine, words: str) -> tuple[bool | None, bool | None]:
        """Whether it is relative, and whether measurement uncertainty was on. None where it does not say."""
        relative = None
        if any(
            map(cells.says_relative, (words, self.text(line, "normalisation"), self.text(line, "method")))
        ):
            relative = True
        elif (found := self.cell(line, "relative"))[0]:
            relative = cells.is_relative(found[0], self.header[found[1]])
        uncertainty = self.text(line, "with_uncertainty")
        return relative, cells.yes_or_no("measurement uncertainty", uncertainty) if uncertainty else None

    def check_names(self, line: SheetLine) -> None:
        if line.place in self.doubtful:
            raise InputError(
                "it looks like a summary: it has a word for a patient ID, and no plan, field or date"
            )
        if self.names_patients and not (self.text(line, "patient_identifier") or self.text(line, "plan_uid")):
            raise InputError(
                "it has no patient ID, though other rows do; fill it in, or state that blanks repeat the row above"
            )

    def read(self, line: SheetLine, column: str) -> tuple[Result, str]:
        """The result, and what the line itself says of which attempt it was."""
        if line.overflows:
            raise InputError("it has more cells than there are columns; is a decimal comma unquoted?")
        self.check_names(line)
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
        relative, with_uncertainty = self.leniencies(line, words)
        day = self.text(line, "date")
        result = Result(
            pass_rate=self.percent("passing rate", line.cells[column], column),
            dose_percent=dose,
            distance_mm=distance,
            cutoff_percent=self.layout.cutoff_percent if cutoff is None else cutoff,
            normalisation=normalisation or self.layout.normalisation,
            device=f"{device} (GC analysis)" if "gc analysis" in method else device,
            relative=self.layout.relative if relative is None else relative,
            with_uncertainty=self.layout.with_uncertainty if with_uncertainty is None else with_uncertainty,
            measured_at=self.dates.read(day, self.text(line, "time")) if day else None,
            patient_identifier=cells.name(self.text(line, "patient_identifier")),
            plan_name=self.text(line, "plan_name"),
            plan_uid=self.text(line, "plan_uid"),
            field_name=cells.name(self.text(line, "field_name")),
            comment=self.text(line, "comment"),
        )
        at = result.measured_at
        # Spreadsheets drop seconds and leading zeros when they save a file again.
        minute = f"{at.astimezone(UTC) if at.tzinfo else at:%Y-%m-%d %H:%M}" if at else ""
        names = map(name_key, (result.plan_name, result.plan_uid, result.field_name))
        said = (minute, float(dose), float(distance), cutoff, normalisation, self.text(line, "device"))
        # Only where one is on, so that the keys of stored absolute results stay as they are.
        lenient = (bool(relative), bool(with_uncertainty)) if relative or with_uncertainty else ()
        return result, repr((unpadded(result.patient_identifier), *names, *said, *lenient)).casefold()


def _largest_bare(lines: list[SheetLine], column: str) -> float:
    found = filter(None, map(cells.quantity, {line.cells.get(column, "") for line in lines}))
    return max((value for value, unit in found if not unit), default=0)
