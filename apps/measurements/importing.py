"""Results from a sheet: preview what would be stored, then store it."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.files import services as files
from apps.machines.selectors import clinic
from apps.measurements import linking, selectors, services
from apps.measurements.models import ColumnMapping, Measurement, Sheet
from apps.plans.services import LINKING
from ml_engine.errors import InputError
from ml_engine.formats.results import Layout, Table, open_table, read_rows, recognise


class Status(StrEnum):
    NEW = "new"
    COMPLETES = "completes"  # adds stated criteria or a device to a stored row, which it supersedes
    DUPLICATE = "duplicate"
    REFUSED = "refused"

    @property
    def tone(self) -> str:
        return "neutral" if self is Status.DUPLICATE else "info"


@dataclass
class Outcome:
    place: str
    status: Status
    measurement: Measurement | None = None  # unsaved in a preview; for a duplicate, as the sheet has it
    note: str = ""

    def to_json(self) -> dict[str, Any]:
        """Whatever is unknown is null, and times are in the active zone."""
        values: dict[str, Any] = {"place": self.place, "status": self.status.value, "note": self.note}
        if row := self.measurement:
            values |= {
                name: getattr(row, name) for name in (*services.FACTS, "plan_id", "beam_id", "verdict")
            }
            values["measured_at"] = row.measured_at and timezone.localtime(row.measured_at).isoformat()
        return {name: None if value == "" else value for name, value in values.items()}


@dataclass(frozen=True)
class Report:
    outcomes: list[Outcome]

    def __str__(self) -> str:
        counts = (
            f"{name.replace('_', ' ')}: {count}"
            for name, count in self.counts.items()
            if count or name == "new"
        )
        return f"{', '.join(counts).capitalize()}."

    @property
    def to_store(self) -> list[Measurement]:
        wanted = (Status.NEW, Status.COMPLETES)
        return [one.measurement for one in self.outcomes if one.measurement and one.status in wanted]

    @property
    def counts(self) -> dict[str, int]:
        statuses, rows = Counter(one.status for one in self.outcomes), self.to_store
        return {
            "new": statuses[Status.NEW],
            "completed": statuses[Status.COMPLETES],
            "duplicates": statuses[Status.DUPLICATE],
            "refused": statuses[Status.REFUSED],
            "without_plan": sum(row.plan_id is None for row in rows),
            "incomplete": sum(bool(row.missing) for row in rows),
        }

    @property
    def missing(self) -> list[str]:
        return sorted({name for row in self.to_store for name in row.missing})


def remembered_layout(table: Table) -> Layout | None:
    mapping = ColumnMapping.objects.filter(header_sha256=table.fingerprint).first()
    return Layout.from_json(mapping.layout) if mapping else None


def layout_for(table: Table) -> Layout:
    return remembered_layout(table) or recognise(table.header)


def upload(user: User | None, name: str, data: bytes) -> Sheet:
    """Keep a readable sheet, byte for byte, for a preview."""
    open_table(data)
    return Sheet.objects.create(original=files.store(data), name=name, uploaded_by=user)


def preview(table: Table, layout: Layout, **origin: Any) -> Report:
    """What ``store`` would do. It writes nothing."""
    zone, outcomes = clinic().zone, []
    origin |= {"source": Measurement.Source.IMPORTED, "recorded_at": timezone.now()}
    for row in read_rows(table, layout):
        try:
            if not row.result:
                raise InputError(row.refusal)
            measurement = services.build(row.result, zone, key=UUID(row.key), **origin)
        except InputError as error:
            outcomes.append(Outcome(row.place, Status.REFUSED, note=str(error)))
        else:
            note = "another row gives a different rate for this measurement; both are kept" * row.disagrees
            outcomes.append(Outcome(row.place, Status.NEW, measurement, note))

    stored = selectors.latest_by_key(one.measurement.key for one in outcomes if one.measurement)
    seen = set()
    for outcome in outcomes:
        if new := outcome.measurement:
            if new.key in seen:
                outcome.status, outcome.note = Status.DUPLICATE, "it repeats an earlier row"
            elif new.key in stored:
                _against_stored(outcome, new, stored[new.key], zone, origin)
            seen.add(new.key)
    linking.find_plans([new for one in outcomes if (new := one.measurement) and not new.plan_id])
    return Report(outcomes)


def _against_stored(
    outcome: Outcome, new: Measurement, old: Measurement, zone: Any, origin: dict[str, Any]
) -> None:
    stated = {name: getattr(new, name) for name in ("normalisation", "cutoff_percent", "device")}
    stated = {name: value for name, value in stated.items() if value not in ("", None)}
    gains = {name: value for name, value in stated.items() if getattr(old, name) in ("", None)}
    if old.withdrawn or not gains:
        differs = any(getattr(old, name) != value for name, value in stated.items())
        outcome.status, outcome.note = Status.DUPLICATE, "it is already stored"
        new.recorded_at = old.recorded_at  # how long it has waited bears on which plan it may join
        services.keep_link(old, new)
        if old.withdrawn or differs:
            outcome.note += (
                ", and was withdrawn" if old.withdrawn else f", as {old.criteria_text} on {old.device}"
            )
        return
    reason = "Completed by importing its sheet again with more stated."
    result = replace(services.result_of(old), **gains)
    completed = services.build(result, zone, supersedes=old, reason=reason, **origin)
    services.keep_link(old, completed)
    outcome.status, outcome.measurement = Status.COMPLETES, completed


@transaction.atomic
def store(user: User | None, sheet: Sheet, layout: Layout, *, remember: bool = False) -> Report:
    """Store every row that is not refused. ``remember`` keeps the layout for sheets with these columns."""
    table = open_table(files.read(sheet.original_id))
    lock(LINKING)
    if Sheet.objects.filter(pk=sheet.pk, stored_at__isnull=False).exists():
        # A sheet keeps the layout that its rows were read with, so another reading is another sheet.
        sheet = Sheet.objects.create(original_id=sheet.original_id, name=sheet.name, uploaded_by=user)
    report = preview(table, layout, sheet=sheet, recorded_by=user)
    rows = Measurement.objects.bulk_create(report.to_store, batch_size=1000)
    sheet.layout, sheet.stored_at = layout.to_json(), timezone.now()
    sheet.save()
    summary = f"Imported {len(rows)} results from {sheet} ({layout.name})"
    details: dict[str, Any] = {"sha256": sheet.original_id, "layout": sheet.layout, **report.counts}
    record(user, "measurement.imported", summary, subject=sheet, **details)
    if remember:
        mapping = ColumnMapping.objects.filter(header_sha256=table.fingerprint).first()
        if not mapping or Layout.from_json(mapping.layout) != layout:
            mapping = mapping or ColumnMapping(header_sha256=table.fingerprint)
            mapping.layout = sheet.layout
            save_and_record(user, mapping)
    services.announce(rows)
    return report
