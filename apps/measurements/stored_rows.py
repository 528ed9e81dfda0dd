"""Stored results with all their versions, read for thousands at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet, prefetch_related_objects

from apps.measurements.models import Comparison, Measurement, Sheet


def histories(rows: QuerySet[Measurement]) -> list[list[Measurement]]:
    """Each result's versions, oldest first, with a query or two for each round of corrections."""
    found = {row.pk: row for row in rows}
    fresh = list(found.values())
    while fresh:
        superseded = {row.supersedes_id for row in found.values()}
        earlier = [pk for pk in superseded if pk and pk not in found]
        last = [row.pk for row in fresh if row.pk not in superseded]
        fresh = [
            *Measurement.objects.filter(pk__in=earlier),
            *Measurement.objects.filter(supersedes__in=last),
        ]
        found |= {row.pk: row for row in fresh}
    prefetch_related_objects(list(found.values()), "sheet")

    versions: list[list[Measurement]] = []
    ending_in: dict[int | None, list[Measurement]] = {}
    for pk in sorted(found):
        if (history := ending_in.pop(found[pk].supersedes_id, None)) is None:
            versions.append(history := [])
        history.append(found[pk])
        ending_in[pk] = history
    return versions


def latest_rates(comparison: Comparison) -> list[Measurement]:
    """The latest version of each of a comparison's rates, withdrawn or not, in the standard criteria's order."""
    return [versions[-1] for versions in histories(comparison.measurements.all())]


def is_undone(row: Measurement) -> bool:
    """Whether the row came from an import that was undone."""
    return bool(row.sheet and row.sheet.undone_at)


@dataclass(frozen=True, eq=False)
class StoredRow:
    """A row of an imported sheet, and what has become of it."""

    imported: Measurement  # as the last import to change it stored it
    sheet: Sheet  # that import
    latest: Measurement
    keys: frozenset[UUID | None]  # under which any import has read it


def stored_rows(sheet_ids: Iterable[int | None]) -> list[StoredRow]:
    """These imports' rows, in the order stored, but for those that an import or an undo has taken back.

    A row that a person withdrew is among them, so that no later import brings it back.
    """
    found = []
    for versions in histories(Measurement.objects.filter(sheet__in=list(sheet_ids))):
        imported = [row for row in versions if row.sheet and not (row.withdrawn or is_undone(row))]
        latest = versions[-1]
        if imported and (sheet := imported[-1].sheet) and not (latest.withdrawn and latest.sheet):
            found.append(StoredRow(imported[-1], sheet, latest, frozenset(row.key for row in imported)))
    return found
