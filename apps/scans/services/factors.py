"""Entering, changing and withdrawing a set's output factors."""

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.files import services as files
from apps.scans.models import FactorTable, ScanSet
from apps.scans.services import locked, reopen, require_reason_to_reopen
from ml_engine.errors import InputError


@transaction.atomic
def save_factors(
    user: User,
    table: FactorTable,
    *,
    original: bytes | None = None,
    replaces: FactorTable | None = None,
    reason: str = "",
) -> FactorTable:
    """Keep an unsaved table, with the file that it was read from, and reopen its set."""
    scan_set = locked(table.scan_set)
    if replaces:
        same = ("beam", "kind", "depth_mm", "ssd_mm", "entries")
        if all(getattr(table, name) == getattr(replaces, name) for name in same):
            return replaces
        _end(replaces)
        if original is None and table.entries == replaces.entries:
            table.stored_id, table.file_name = replaces.stored_id, replaces.file_name
    require_reason_to_reopen(scan_set, reason)
    if scan_set.factor_tables.filter(beam=table.beam, kind=table.kind, current=True).exists():
        raise InputError(f"This set already has its “{table}”. Change or withdraw those on the set’s page.")
    if original is not None:
        table.stored = files.store(original)
    table.added_by = user
    table.save()
    reopen(ScanSet.objects.filter(pk=scan_set.pk))
    record(
        user,
        "scans.factors_saved",
        f"{table}: {'changed' if replaces else 'added'}, with {len(table.entries)} field(s)",
        subject=scan_set,
        reason=reason,
        table=table.pk,
        replaces=replaces and replaces.pk,
        depth_mm=table.depth_mm,
        ssd_mm=table.ssd_mm,
        factors=table.entries,
        sha256=table.stored_id,
    )
    return table


@transaction.atomic
def withdraw_factors(user: User, table: FactorTable, reason: str) -> None:
    require_reason(reason)
    scan_set = locked(table.scan_set)
    _end(table)
    reopen(ScanSet.objects.filter(pk=scan_set.pk))
    record(
        user,
        "scans.factors_withdrawn",
        f"{table}: withdrawn",
        subject=scan_set,
        reason=reason,
        table=table.pk,
    )


def _end(table: FactorTable) -> None:
    if not FactorTable.objects.filter(pk=table.pk, current=True).update(current=False):
        raise InputError("These factors have since been changed or withdrawn. Open the set to see them.")
