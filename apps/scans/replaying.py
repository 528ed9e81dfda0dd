"""Works out prepared curves from scans, their corrections and the steps that stand. Call it with the set locked."""

from collections.abc import Iterable
from dataclasses import replace

from apps.scans import selectors
from apps.scans.models import Preparation, PreparedCurve, Scan, ScanSet, Step, pack
from ml_engine.errors import InputError
from ml_engine.formats.scans.model import DEPTH_DOSE, BeamScan
from ml_engine.profiles.results import ProfileMetrics


def carry_out(preparation: Preparation, scan: BeamScan, part: BeamScan | None) -> BeamScan:
    """The scan after one step. Raises InputError if that cannot be done to it."""
    from ml_engine.profiles import preparation as steps

    match preparation.kind:
        case Preparation.Kind.JOIN:
            return steps.join([scan, part] if part else [scan])
        case Preparation.Kind.SHIFT:
            return steps.shift(scan, preparation.amount_mm or 0)
        case Preparation.Kind.SMOOTH:
            return steps.smooth(scan, preparation.amount_mm or 0)
        case Preparation.Kind.CENTRE:
            return steps.centre(scan)
        case _:
            return steps.symmetrise(scan)


def replay(scan_set: ScanSet, changed_ids: Iterable[int]) -> None:
    """Prepare these scans anew, and every depth dose too, since joins tie those to one another."""
    steps = list(selectors.steps_of(scan_set).select_related("preparation", "scan", "part"))
    if not steps and not Scan.objects.filter(file__scan_set=scan_set, joined_into__isnull=False).exists():
        return
    changed = set(changed_ids)
    rows = {
        (row.file_id, row.number): row
        for row in selectors.scans_of(scan_set)
        if row.pk in changed or row.facts.kind == DEPTH_DOSE
    }

    def now(then: Scan) -> Scan:
        if (row := rows.get((then.file_id, then.number))) is None:
            raise InputError("its deeper part is no longer in the set")
        if (row.points, row.facts.kind, row.facts.mirrored) != (
            then.points,
            then.facts.kind,
            then.facts.mirrored,
        ):
            raise InputError("its file has since been read with other points")
        if row in joined_into:
            raise InputError("it has been joined into another scan")
        return row

    curves: dict[Scan, BeamScan] = {}
    joined_into: dict[Scan, Scan] = {}
    standing = [one for one in steps if not one.undone_at and (one.scan.file_id, one.scan.number) in rows]
    for step in standing:
        try:
            row, part = now(step.scan), step.part and now(step.part)
            deeper = curves.get(part, part.unprepared) if part else None
            curves[row] = carry_out(step.preparation, curves.get(row, row.unprepared), deeper)
            step.problem = ""
            if part:
                joined_into[part] = row
        except InputError as error:
            step.problem = str(error)
    Step.objects.bulk_update(standing, ["problem"], 500)
    for row in rows.values():
        row.joined_into = joined_into.get(row)
    keep({row: curves.get(row) for row in rows.values()})


def keep(curves: dict[Scan, BeamScan | None]) -> None:
    """Store each row's prepared curve, or that it has none, along with its ``joined_into``."""
    made = {row: _prepared(row, scan) if scan else None for row, scan in curves.items()}
    PreparedCurve.objects.bulk_create([one for one in made.values() if one and not one.pk], batch_size=200)
    for row, prepared in made.items():
        row.prepared = prepared
    Scan.objects.bulk_update(made, ["prepared", "joined_into"], 500)


def _prepared(row: Scan, scan: BeamScan) -> PreparedCurve:
    from ml_engine.profiles.metrics import measure

    # Turned back to the file's sense, in which the scan's other curves and metrics are kept.
    scan = replace(scan, mirrored=row.facts.mirrored).oriented()
    points, done = pack(scan), list(scan.processing[len(row.facts.processing) :])
    if row.prepared and (row.prepared.points, row.prepared.done) == (points, done):
        return row.prepared
    metrics, message = measure(scan, row.metrics.shape if isinstance(row.metrics, ProfileMetrics) else None)
    return PreparedCurve(scan=row, done=done, points=points, metrics=metrics, message=message or "")
