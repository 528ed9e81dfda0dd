"""Preparing scans, and undoing that. The scans as read and their corrections never change."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.scans import replaying, selectors
from apps.scans.models import Preparation, Scan, ScanSet, Step
from apps.scans.services import locked, reopen, require_reason_to_reopen
from ml_engine.errors import InputError
from ml_engine.formats.scans.model import BeamScan

MAX_SCANS_AT_ONCE = 1000


@dataclass(frozen=True)
class Prepared:
    summary: str
    left_out: list[str]  # a sentence for each cause


@transaction.atomic
def prepare(
    user: User,
    scan_set: ScanSet,
    scan_ids: Collection[int],
    kind: str,
    amount_mm: float | None = None,
    reason: str = "",
) -> Prepared:
    """Do one thing to each of these scans that it suits, and reopen the set. A join finds their other parts."""
    scan_set, scan_ids = locked(scan_set), set(scan_ids)
    require_reason_to_reopen(scan_set, reason)
    preparation = Preparation(kind=kind, amount_mm=amount_mm, reason=reason, made_by=user)
    steps, causes = [], Counter[str]()
    curves: dict[Scan, BeamScan | None] = {}
    for row, part in _work(selectors.prepared_scans(scan_set), scan_ids, kind):
        try:
            deeper = part.final if part else None
            curves[row] = replaying.carry_out(preparation, curves.get(row) or row.final, deeper)
        except InputError as error:
            causes[str(error)] += 1
            continue
        steps.append(Step(preparation=preparation, scan=row, part=part))
        if part:
            part.joined_into = row
    left_out = [f"{count} scan(s) left out, because {cause}." for cause, count in causes.items()]
    if not steps:
        raise InputError(f"Nothing was done. {' '.join(left_out)}")
    preparation.save()
    Step.objects.bulk_create(steps, batch_size=500)
    replaying.keep(curves)
    Scan.objects.bulk_update([step.part for step in steps if step.part], ["joined_into"], 500)
    reopen(ScanSet.objects.filter(pk=scan_set.pk))
    summary = f"{preparation}: done to {len(curves)} scan(s) of {scan_set}"
    done = {str(row.pk): row.done for row in curves}
    record(user, "scans.prepared", summary, subject=scan_set, reason=reason, scans=done)
    return Prepared(summary, left_out)


def _work(rows: list[Scan], scan_ids: set[int], kind: str) -> list[tuple[Scan, Scan | None]]:
    """Each scan to prepare, with the part to join to it if this is a join."""
    from ml_engine.profiles.preparation import find_parts

    chosen = [row for row in rows if row.pk in scan_ids]
    if not chosen or len(chosen) < len(scan_ids):
        raise InputError("These scans are no longer all in the set. Open the set and choose them again.")
    if len(chosen) > MAX_SCANS_AT_ONCE:
        raise InputError(f"At most {MAX_SCANS_AT_ONCE:,} scans are prepared at once. Narrow the filter.")
    if kind == Preparation.Kind.SHIFT and len({row.facts.axis for row in chosen}) > 1:
        raise InputError("A shift is along one axis. Filter the set by its kind of scan first.")
    if kind != Preparation.Kind.JOIN:
        return [(row, None) for row in chosen]
    runs = [[rows[index] for index in run] for run in find_parts([row.final for row in rows])]
    runs = [run for run in runs if any(row.pk in scan_ids for row in run)]
    if not runs:
        raise InputError("None of these scans is a depth dose with a deeper or shallower part in this set.")
    return [(upper, part) for upper, *deeper in runs for part in deeper]


@transaction.atomic
def undo(user: User, scan_set: ScanSet, step_ids: Collection[int], reason: str = "") -> None:
    """Take steps back, and reopen the set. Later steps on the same scans are done again without them."""
    scan_set = locked(scan_set)
    require_reason_to_reopen(scan_set, reason)
    standing = selectors.steps_of(scan_set).filter(pk__in=step_ids, undone_at=None)
    if not (steps := list(standing.select_related("preparation", "scan"))):
        raise InputError("This is already undone.")
    standing.update(undone_by=user, undone_at=timezone.now(), problem="")
    places = {(step.scan.file_id, step.scan.number) for step in steps}
    scan_ids = [row.pk for row in selectors.scans_of(scan_set) if (row.file_id, row.number) in places]
    replaying.replay(scan_set, scan_ids)
    reopen(ScanSet.objects.filter(pk=scan_set.pk))
    summary = f"{steps[0]}: undone on {len(places)} scan(s) of {scan_set}"
    record(user, "scans.preparation_undone", summary, subject=scan_set, reason=reason, scans=scan_ids)
