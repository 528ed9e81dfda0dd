"""Results from a sheet: preview what would be stored, then store it."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime, tzinfo
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, require_reason, save_and_record
from apps.core.db import lock
from apps.files import services as files
from apps.machines.selectors import clinic
from apps.measurements import linking, row_matching, selectors, services
from apps.measurements.models import ColumnMapping, Measurement, Sheet
from apps.measurements.outcomes import ImportReport, RowOutcome, RowStatus
from apps.measurements.stored_rows import StoredRow
from apps.plans.services import LINKING
from ml_engine.errors import InputError
from ml_engine.formats.results import Layout, ResultRow, ResultSheet, open_table, read_rows, recognise

COMPLETED = "Completed by importing its sheet again with more stated."
_ASK = "say whether to replace what is stored, or to keep both"
_LABELS = {
    "pass_rate": "passing rate",
    "measured_at": "date",
    "dose_percent": "dose criterion",
    "distance_mm": "distance criterion",
    "cutoff_percent": "cut-off",
    "field_name": "field",
    "plan_name": "plan",
    "plan_uid": "plan UID",
    "patient_identifier": "patient ID",
    "relative": "relative dose",
    "with_uncertainty": "measurement uncertainty",
}


@dataclass(frozen=True)
class ConflictChoice:
    """What to do with rows that look like stored results with a cell changed. By default they are refused.

    A typo put right and a second attempt can look exactly alike, and the second must not replace a failure.
    """

    replace_because: str = ""
    keep_both: bool = False

    def __post_init__(self) -> None:
        if self.replace_because and self.keep_both:
            raise InputError("Either replace the stored results or keep both.")
        if self.replace_because:
            require_reason(self.replace_because)


UNDECIDED = ConflictChoice()


def remembered_layout(table: ResultSheet) -> Layout | None:
    mapping = ColumnMapping.objects.filter(header_sha256=table.fingerprint).first()
    return mapping.layout if mapping else None


def layout_for(table: ResultSheet) -> Layout:
    """The layout that was remembered for this header, or else the one that is recognised."""
    return remembered_layout(table) or recognise(table.header)


def upload(user: User | None, name: str, data: bytes) -> Sheet:
    """Keep a readable sheet, byte for byte, for a preview."""
    open_table(data)
    return Sheet.objects.create(original=files.store(data), name=name, uploaded_by=user)


def preview(
    table: ResultSheet, layout: Layout, choice: ConflictChoice = UNDECIDED, *, name: str = ""
) -> ImportReport:
    """What ``store`` would do with a file of this name. It writes nothing."""
    return _Import(Sheet(original_id=table.sha256, name=name), None, choice).report(table, layout)


class _Import:
    """Works out the unsaved rows that one sheet gives."""

    def __init__(self, sheet: Sheet, user: User | None, choice: ConflictChoice) -> None:
        self.sheet, self.choice, self.zone = sheet, choice, clinic().zone
        self.origin: dict[str, Any] = {
            "source": Measurement.Source.IMPORTED,
            "sheet": sheet,
            "recorded_by": user,
            "recorded_at": timezone.now(),
        }

    def report(self, table: ResultSheet, layout: Layout) -> ImportReport:
        outcomes = [self.read(row) for row in read_rows(table, layout)]
        firsts: dict[UUID | None, tuple[RowOutcome, Measurement]] = {}
        for outcome in outcomes:
            if (row := outcome.measurement) and firsts.setdefault(row.key, (outcome, row))[0] is not outcome:
                outcome.status, outcome.note = RowStatus.DUPLICATE, "it repeats an earlier row"
        matches = row_matching.match([row for _, row in firsts.values()], self.sheet)
        dropped = [one.latest for one in matches.dropped]
        earlier = []
        for index, (outcome, row) in enumerate(firsts.values()):
            if stored := matches.by_key.get(index) or matches.by_likeness.get(index):
                self.against_stored(outcome, row, stored, has_its_key=index in matches.by_key)
                if outcome.status in (RowStatus.DUPLICATE, RowStatus.COMPLETES, RowStatus.REPLACES):
                    earlier.append((stored.latest, outcome.measurement or row))
            elif dropped and self.choice == UNDECIDED:
                outcome.status, outcome.note = (
                    RowStatus.REFUSED,
                    f"this file gave other results before; {_ASK}",
                )

        reason = self.choice.replace_because
        withdrawals = [self.successor(old, {}, reason, withdrawn=True) for old in dropped if reason]
        services.carry_links([*earlier, *zip(dropped, withdrawals, strict=False)])
        linking.find_plans([row for one in outcomes if (row := one.measurement) and not row.verdict])
        is_undecided = self.choice == UNDECIDED and bool(dropped or any(one.is_held for one in outcomes))
        return ImportReport(
            outcomes, dropped, withdrawals, [one.latest for one in matches.absent], is_undecided
        )

    def read(self, row: ResultRow) -> RowOutcome:
        if not row.result:
            return RowOutcome(
                row.place, RowStatus.SKIPPED if row.is_summary else RowStatus.REFUSED, note=row.refusal
            )
        try:
            measurement = services.build(row.result, self.zone, key=UUID(row.key), **self.origin)
        except InputError as error:
            return RowOutcome(row.place, RowStatus.REFUSED, note=str(error))
        note = (
            "another row gives a different rate for this measurement; both are kept" if row.disagrees else ""
        )
        return RowOutcome(row.place, RowStatus.NEW, measurement, note)

    def against_stored(
        self, outcome: RowOutcome, new: Measurement, stored: StoredRow, *, has_its_key: bool
    ) -> None:
        old, since = stored.latest, row_matching.changes(stored.latest, new)
        # A correction that was made by hand stands, except where the sheet itself has changed.
        changed = {
            name: value for name, value in row_matching.changes(stored.imported, new).items() if name in since
        }
        gains = {name: value for name, value in changed.items() if row_matching.only_adds(old, name, value)}
        if has_its_key:
            changed = gains
        is_sure = has_its_key or stored.sheet.original_id == self.sheet.original_id
        if old.withdrawn and changed and not is_sure:
            return
        if old.withdrawn or not changed:
            outcome.status, outcome.note = RowStatus.DUPLICATE, "it is already stored"
            new.recorded_at = old.recorded_at  # how long it has waited bears on which plan it may join
            if old.withdrawn:
                outcome.note += ", and was withdrawn"
            elif since:
                outcome.note += (
                    f", as {old.rate_text} at {old.criteria_text} on {old.device or 'no stated device'}"
                )
            return

        outcome.stored, outcome.difference = old, _difference(old, changed, self.zone)
        if changed == gains and (is_sure or changed.keys() <= {"measured_at", *row_matching.STATED}):
            outcome.status, outcome.note = RowStatus.COMPLETES, outcome.difference
            outcome.measurement = self.successor(old, changed, COMPLETED, key=new.key)
        elif reason := self.choice.replace_because:
            outcome.status, outcome.note = RowStatus.REPLACES, outcome.difference
            changed["comment"] = new.comment or old.comment
            outcome.measurement = self.successor(old, changed, reason, key=new.key)
        elif not self.choice.keep_both:
            # Without the values, which may name a patient: a refusal reaches logs.
            what = " and ".join(_LABELS.get(name, name) for name in changed)
            outcome.status, outcome.note = (
                RowStatus.REFUSED,
                f"it is stored as {old} with another {what}; {_ASK}",
            )

    def successor(self, old: Measurement, changes: dict[str, Any], reason: str, **more: Any) -> Measurement:
        result = replace(services.result_of(old), **changes)
        return services.build(result, self.zone, supersedes=old, reason=reason, **self.origin, **more)


def _difference(old: Measurement, changes: dict[str, Any], zone: tzinfo) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, datetime):
            return f"{value.astimezone(zone):%Y-%m-%d %H:%M}"
        return f"{value:g}" if isinstance(value, float | int) else value or "blank"

    return "; ".join(
        f"{_LABELS.get(name, name)} {shown(value)}, stored as {shown(getattr(old, name))}"
        for name, value in changes.items()
    )


def _take_over_held_rows(sheet: Sheet, report: ImportReport) -> None:
    """A held row waits with the latest import that has it, so that each is asked about once."""
    rows = [(one.measurement.key, one.is_held) for one in report.outcomes if one.measurement]
    keys = {key for key, _ in rows}
    for earlier in selectors.undecided_sheets():
        is_same_file = earlier.original_id == sheet.original_id
        earlier.held_keys = [] if is_same_file else [key for key in earlier.held_keys if key not in keys]
        earlier.save(update_fields=["held_keys"])
    sheet.held_keys = [key for key, is_held in rows if key and is_held]


@transaction.atomic
def store(
    user: User | None,
    sheet: Sheet,
    layout: Layout,
    choice: ConflictChoice = UNDECIDED,
    *,
    remember: bool = False,
) -> ImportReport:
    """Store every row that is not refused. ``remember`` keeps the layout for sheets with these columns."""
    table = open_table(files.read(sheet.original_id))
    lock(LINKING)
    if Sheet.objects.filter(pk=sheet.pk, stored_at__isnull=False).exists():
        # A sheet keeps the layout that its rows were read with, so another reading is another sheet.
        sheet = Sheet.objects.create(original_id=sheet.original_id, name=sheet.name, uploaded_by=user)
    report = _Import(sheet, user, choice).report(table, layout)
    sheet.layout, sheet.stored_at = layout, timezone.now()
    _take_over_held_rows(sheet, report)
    sheet.save()
    summary = f"Imported {len(report.to_store)} results from {sheet} ({layout.name})"
    details: dict[str, Any] = {"sha256": sheet.original_id, "layout": asdict(layout), **report.counts}
    record(user, "measurement.imported", summary, subject=sheet, reason=choice.replace_because, **details)
    if remember:
        mapping = ColumnMapping.objects.filter(header_sha256=table.fingerprint).first()
        if not mapping or mapping.layout != layout:
            mapping = mapping or ColumnMapping(header_sha256=table.fingerprint)
            mapping.layout = layout
            save_and_record(user, mapping)
    services.save_all(user, [*report.to_store, *report.withdrawals])
    return report
