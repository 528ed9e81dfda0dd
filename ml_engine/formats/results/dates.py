"""Dates in any common spelling. Whether 01/02 is January or February is never guessed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from dateutil import parser

from ml_engine.errors import InputError
from ml_engine.formats.results.cells import quoted
from ml_engine.formats.sheets import EPOCH

ORDERS = {"day-first": "Day/month/year", "month-first": "Month/day/year"}
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?![\d:])")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})[./-]\d{1,2}[./-]\d{1,2}(?!\d)|^(?:19|20)\d{6}(?:[ T]|\d{4}|$)")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# A spreadsheet's count of days, from 1982 on, or a time as a fraction of a day.
_DAYS = re.compile(r"[3-7]\d{4}(?:[.,]\d{1,20})?")
_PART_OF_A_DAY = re.compile(r"0(?:[.,]\d{3,20}|[.,]5|[.,][27]5)?")
_MAX_CHARACTERS = 60
_DEFAULTS = (datetime.fromisoformat("2001-01-01"), datetime.fromisoformat("2003-03-03"))


class Dates:
    """Reads one sheet's dates. A day above 12 settles the order for the dates spelled the same way."""

    def __init__(self, cells: Iterable[str], stated_order: str = "", epoch: datetime = EPOCH) -> None:
        self.stated_order, self.epoch = stated_order, epoch
        self.shown: dict[str, set[str]] = defaultdict(set)  # the orders seen, by separator
        self.known: dict[str, datetime] = {}
        for match in filter(None, (_YEAR_LAST.search(cell[:_MAX_CHARACTERS]) for cell in set(cells))):
            first, second = int(match[1]), int(match[3])
            if min(first, second) <= 12 < max(first, second) <= 31:
                self.shown[match[2]].add("day-first" if first > 12 else "month-first")

    def read(self, cell: str, time: str = "") -> datetime:
        """Read a date cell. ``time`` is the time of day, where that has a column of its own."""
        if _DAYS.fullmatch(cell):
            cell = str(self._after_epoch(cell))
        if _PART_OF_A_DAY.fullmatch(time):
            time = str(self._after_epoch(time).time())
        if time:
            cell = f"{cell.removesuffix(' 00:00:00')} {time}"
        if cell not in self.known:
            self.known[cell] = self._parse(cell)
        return self.known[cell]

    def _after_epoch(self, days: str) -> datetime:
        return self.epoch + timedelta(seconds=round(float(days.replace(",", ".")) * 86_400))

    def _parse(self, cell: str) -> datetime:
        unreadable = InputError(f"the date {quoted(cell)} cannot be read; write it like 2025-12-31 14:30")
        text = cell.lstrip("'")
        if len(text) > _MAX_CHARACTERS:
            raise unreadable
        if match := _YEAR_LAST.search(text):
            text = f"{text[: match.start()]}{self._year_first(match)}{text[match.end() :]}"
        elif not (_YEAR_FIRST.search(text) or _MONTH_NAME.search(text)):
            raise unreadable
        if not re.search(r" \d\d\.\d\d", text):  # 14.30 is not 14 hours and 0.3 seconds
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        text = re.sub(
            r"(?<= )(\d{1,2})\.(\d\d)(?:\.(\d\d))?$", lambda m: ":".join(filter(None, m.groups())), text
        )
        try:
            # dateutil fills in what is missing from its default, so two defaults show whether anything was.
            one, other = (
                parser.parse(text, default=default, tzinfos=lambda _, offset: offset) for default in _DEFAULTS
            )
            one.utcoffset()  # raises for a zone such as +99:99
            if one == other and _written_month(text) <= 12:
                return one
        except (ValueError, ArithmeticError):
            pass
        raise unreadable

    def _year_first(self, match: re.Match[str]) -> str:
        first, separator, second, year = int(match[1]), match[2], int(match[3]), int(match[4])
        shown = self.shown[separator]
        if self.stated_order and shown - {self.stated_order}:
            raise InputError(f"the dates were said to be {self.stated_order}, but some cannot be")
        if not self.stated_order:
            if separator == "-" and year < 100:
                raise InputError(f"{match[0]} could start with its year; state the order of the dates")
            if len(shown) > 1 and first != second and max(first, second) <= 12:
                raise InputError(f"{match[0]} is ambiguous: the sheet mixes day-first and month-first dates")
            if not shown and first != second and max(first, second) <= 12:
                raise InputError(
                    f"{match[0]} could be day-first or month-first; state the order of the dates"
                )
        day_first = first > 12 or (second <= 12 and "day-first" in {self.stated_order, *shown})
        day, month = (first, second) if day_first else (second, first)
        if year < 100:
            year += 1900 if year >= 90 else 2000
        return f"{year:04}-{month:02}-{day:02}"


def _written_month(text: str) -> int:
    """The month of a year-first date, to check it: dateutil would quietly read 2025-31-12 as December."""
    match = re.search(r"\d{4}[./-](\d{1,2})[./-]", text)
    return int(match[1]) if match else 0
