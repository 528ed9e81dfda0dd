"""Take back a whole import. Nothing is deleted: each of its results is superseded."""

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.core.db import lock
from apps.machines.selectors import clinic
from apps.measurements import services
from apps.measurements.models import Measurement, Sheet
from apps.measurements.stored_rows import histories, is_undone
from apps.plans.services import LINKING
from ml_engine.errors import InputError


def reversals(sheet: Sheet) -> list[tuple[Measurement, Measurement | None]]:
    """Each result that an undo would change, with the earlier version to restore, or None to withdraw it.

    What the import brought in goes, with any later corrections. What it only changed goes back, unless
    that has been changed again since.
    """
    found: list[tuple[Measurement, Measurement | None]] = []
    for versions in histories(sheet.measurements.all()):
        first, latest = versions[0], versions[-1]
        standing = [row for row in versions if not is_undone(row)]
        if first.sheet == sheet:
            if not latest.withdrawn:
                found.append((latest, None))
        elif not is_undone(first) and standing[-1].sheet == sheet:
            found.append((latest, standing[-2]))
    return found


@transaction.atomic
def undo(user: User | None, sheet: Sheet, reason: str) -> list[Measurement]:
    """Undo a sheet's import, and return the rows that this adds. The sheet can then be imported again."""
    require_reason(reason)
    lock(LINKING)
    sheet.refresh_from_db()
    if not sheet.stored_at or sheet.undone_at:
        raise InputError("This sheet is not imported, or its import has already been undone.")
    zone, pairs = clinic().zone, []
    origin = {"source": Measurement.Source.IMPORTED, "sheet": sheet, "recorded_by": user, "reason": reason}
    for latest, earlier in reversals(sheet):
        result = services.result_of(earlier or latest)
        row = services.build(result, zone, supersedes=latest, withdrawn=not earlier, **origin)
        pairs.append((latest, row))
    services.carry_links(pairs)
    rows = [row for _, row in pairs]
    sheet.undone_at, sheet.undone_by, sheet.undo_reason = timezone.now(), user, reason
    sheet.save()
    record(
        user, "measurement.import_undone", f"Undid {sheet}", subject=sheet, reason=reason, results=len(rows)
    )
    services.save_all(user, rows)
    return rows
