"""Store measured passing rates from a CSV or xlsx file."""

import json
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand
from django.utils import timezone

from apps.machines.selectors import clinic
from apps.measurements.models import Normalisation
from apps.measurements.outcomes import ImportReport, RowStatus
from apps.measurements.services import importing
from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.formats.results import Layout, ResultSheet, open_table, recognise
from ml_engine.formats.results.dates import ORDERS
from ml_engine.formats.results.layouts import COLUMNS, header_key
from ml_engine.formats.results.table import MAX_SHEET_BYTES
from qaplatform.console import cause

LAYOUT_OPTIONS = (
    "device",
    "normalisation",
    "cutoff_percent",
    "date_order",
    "fractions",
    "fill_down",
    "relative",
    "with_uncertainty",
)


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--dry-run", action="store_true", help="show every row and store nothing")
        parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
        parser.add_argument(
            "--column",
            action="append",
            default=[],
            metavar="NAME=HEADER",
            help=f"map a column, or with no HEADER leave it out; NAME is pass_rate, {', '.join(COLUMNS)}",
        )
        parser.add_argument("--remember", action="store_true", help="read sheets with these columns this way")
        changed = parser.add_argument_group(
            "for rows that differ from stored results"
        ).add_mutually_exclusive_group()
        changed.add_argument("--replace", metavar="REASON", help="the sheet puts the stored results right")
        changed.add_argument("--keep-both", action="store_true", help="its rows are other measurements")
        stated = parser.add_argument_group("for rows that do not say")
        stated.add_argument("--device")
        stated.add_argument("--criteria", help="such as 3%%/2mm")
        stated.add_argument("--normalisation", choices=Normalisation.values)
        stated.add_argument("--cutoff", dest="cutoff_percent", type=float, metavar="PERCENT")
        stated.add_argument("--dates", dest="date_order", choices=ORDERS)
        for flag, meaning in (
            ("--fractions", "0.95 means 95%%"),
            ("--fill-down", "a row with no patient ID takes its blank cells from the row above"),
            ("--relative", "the analyses are of relative dose"),
            ("--with-uncertainty", "measurement uncertainty was on"),
        ):
            stated.add_argument(flag, action="store_const", const=True, help=meaning)

    def handle(self, *args: Any, **options: Any) -> None:
        path = options["file"]
        printed: dict[str, Any] = {
            "file": str(path),
            "error": None,
            "dry_run": options["dry_run"],
            "results": [],
        }
        try:
            with timezone.override(clinic().zone):
                self._import(path, options, printed)
        except (InputError, OSError) as error:
            printed["error"] = f"{path.name}: {cause(error)}"
        if options["json"]:
            self.stdout.write(json.dumps(printed))
        if printed["error"]:
            raise InputError(printed["error"])

    def _import(self, path: Path, options: dict[str, Any], printed: dict[str, Any]) -> None:
        with path.open("rb") as file:
            data = file.read(MAX_SHEET_BYTES + 1)
        table = open_table(data)
        layout = _layout(table, options)
        choice = importing.ConflictChoice(options["replace"] or "", options["keep_both"])
        if options["dry_run"]:
            report = importing.preview(table, layout, choice, name=path.name)
        else:
            sheet = importing.upload(None, path.name, data)
            report = importing.store(None, sheet, layout, choice, remember=options["remember"])
        refusals = [
            {"place": one.place, "reason": one.note}
            for one in report.outcomes
            if one.status == RowStatus.REFUSED
        ]
        printed |= {
            "layout": layout.name,
            **report.counts,
            "results": [one.to_json() for one in report.outcomes if one.measurement and not one.is_held],
            "refusals": refusals,
            "warnings": report.warnings,
            "unread_sheets": table.unread_sheets,
        }
        if not options["json"]:
            self._describe(table, layout, report, options["dry_run"])
        if report.is_undecided:
            raise InputError("it differs from results that are stored; give --replace REASON or --keep-both")
        if refusals:
            first = refusals[0]
            raise InputError(f"{len(refusals)} refused; the first is {first['place']}: {first['reason']}")

    def _describe(self, table: ResultSheet, layout: Layout, report: ImportReport, dry_run: bool) -> None:
        self.stdout.write(f"Read as: {layout.name}")
        for one in report.outcomes:
            row = one.measurement
            if row and (dry_run or (one.note and one.status != RowStatus.DUPLICATE)):
                when = (
                    f"{timezone.localtime(row.measured_at):%Y-%m-%d %H:%M}" if row.measured_at else "no date"
                )
                facts = [f"{row.rate_text} at {row.criteria_text}", when, str(row.plan or "plan not found")]
                self.stdout.write(
                    f"  {one.place}, {one.status}: {'; '.join(filter(None, [*facts, one.note]))}"
                )
            elif not row:
                self.stdout.write(f"  {one.place}, {one.status}: {one.note}")
        for warning in report.warnings:
            self.stdout.write(warning)
        for number in table.unread_sheets:
            self.stdout.write(f"Sheet {number} has other columns and was not read.")
        self.stdout.write(f"Nothing was stored. {report}" if dry_run else str(report))
        if report.missing:
            self.stdout.write(
                f"Not stated: {', '.join(report.missing)}. Such a result cannot pass a plan or train a model. "
                "Import again with --normalisation, --cutoff or --device to complete it."
            )


def _layout(table: ResultSheet, options: dict[str, Any]) -> Layout:
    remembered = importing.remembered_layout(table)
    layout = remembered or recognise(table.header)
    columns, rates = dict(layout.columns), []
    for name, _, header in (text.partition("=") for text in options["column"]):
        if name == "pass_rate":
            rates.append(header_key(header))
        elif name in COLUMNS:
            columns[name] = (header_key(header),) if header else ()
        else:
            raise InputError(f"--column takes pass_rate or one of {', '.join(COLUMNS)}")
    layout = replace(layout, rates=tuple(rates) or layout.rates, columns=columns)

    used = {*layout.rates, *(key for keys in columns.values() for key in keys)}
    guessed = layout.rates and not (layout.vendor or remembered or options["dry_run"])
    if guessed and "field_name" not in columns and table.header.keys() - used:
        # One field's result, taken for the whole plan's, could pass a plan whose other fields fail.
        raise InputError(
            "it is not clear whether these results are per field or per plan; "
            "give --column field_name=HEADER, or --column field_name= for whole plans"
        )
    if options["criteria"]:
        criteria = Criteria.from_label(options["criteria"])
        layout = replace(layout, dose_percent=criteria.dose_percent, distance_mm=criteria.distance_mm)
    return replace(layout, **{name: options[name] for name in LAYOUT_OPTIONS if options[name] is not None})
