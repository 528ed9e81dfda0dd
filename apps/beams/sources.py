"""Stored scans and output factors, in the form that the engine's commissioning takes."""

from collections.abc import Iterable, Sequence

from apps.scans import selectors
from apps.scans.models import FactorTable, Scan, ScanSet
from ml_engine.beams.model import nominal_mv
from ml_engine.commissioning.inputs import GivenFactors
from ml_engine.errors import InputError
from ml_engine.formats.scans.model import BeamScan


def scans_of(scan_sets: Iterable[ScanSet]) -> list[Scan]:
    return [row for one in scan_sets for row in selectors.prepared_scans(one)]


def scans_as_they_were(revisions: Sequence[tuple[int, int]]) -> list[Scan]:
    """The scans of sets given by id and revision. Raises InputError if any has changed since."""
    scan_sets = ScanSet.objects.filter(pk__in=dict(revisions)).order_by("pk")
    rows = scans_of(scan_sets)
    # Asked after the scans were read, so that a change made meanwhile shows too.
    if set(scan_sets.values_list("pk", "revision")) != set(revisions):
        raise InputError("The scans have changed since the fit was asked for. Start a new fit.")
    return rows


def files_of(rows: Iterable[Scan]) -> dict[str, list[BeamScan]]:
    """The final curves by their file's name. Files of one name are told apart by a number."""
    by_file: dict[int, list[Scan]] = {}
    for row in rows:
        by_file.setdefault(row.file_id, []).append(row)
    files: dict[str, list[BeamScan]] = {}
    for number, own in enumerate(by_file.values(), 1):
        name = own[0].file.name
        files[f"{name} ({number})" if name in files else name] = [row.final for row in own]
    return files


def factor_table(scan_sets: Sequence[ScanSet], energy: str) -> FactorTable | None:
    """The newest table of this beam's total factors, or failing that, of its phantom scatter factors."""
    beam = f"{nominal_mv(energy)} MV{' FFF' if energy.endswith('FFF') else ''}"
    tables = [table for one in scan_sets for table in selectors.output_factors(one, beam)]
    return max(tables, key=lambda table: (table.kind == FactorTable.Kind.TOTAL, table.pk), default=None)


def given_factors(table: FactorTable | None, *, insist: bool) -> GivenFactors | None:
    if not table:
        return None
    return GivenFactors(
        values=tuple(table.factors.items()),
        kind="phantom" if table.kind == FactorTable.Kind.PHANTOM else "total",
        is_certain=insist,
        depth_mm=table.depth_mm,
        ssd_mm=table.ssd_mm,
    )
