"""Which stored result each row of a sheet is, even after a cell was corrected. Nothing here writes.

A row that has not changed is known by its key. A changed one is paired, as in a diff, with a stored row
that the file no longer holds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from enum import IntEnum
from functools import partial
from operator import itemgetter
from typing import Any

from django.db.models import Q

from apps.measurements.models import Measurement, Sheet
from apps.measurements.stored_rows import StoredRow, stored_rows
from ml_engine.identifiers import name_key, unpadded

# What tells one result from another, in the order in which a difference is tried as the mended one.
IDENTITY = (
    "pass_rate",
    "measured_at",
    "criteria",
    "field_name",
    "plan_name",
    "plan_uid",
    "patient_identifier",
)
# A person may state these for one import and not for the next, so a blank contradicts nothing.
STATED = ("cutoff_percent", "normalisation", "device")
LENIENCIES = ("relative", "with_uncertainty")
COMPARED = (
    *(name for name in IDENTITY if name != "criteria"),
    "dose_percent",
    "distance_mm",
    *STATED,
    *LENIENCIES,
)
_MOST_LOOKALIKES = 20  # that are searched for one with the same settings

Pairs = dict[int, StoredRow]  # by the row's index among those read


class _Relation(IntEnum):
    """How close an earlier import is to this one. The closer one's rows are paired first."""

    SAME_FILE = 1
    VERSION = 2  # this file holds at least half of its rows unchanged
    OVERLAPPING = 3  # it holds some, or has the same name
    NONE = 4


# A row with another time as well as another cell could be any later measurement, so the time must agree.
_FALLBACK_KEYS = {
    _Relation.SAME_FILE: [["pass_rate"]],
    _Relation.VERSION: [["measured_at", "criteria", name] for name in ("patient_identifier", "pass_rate")],
}


@dataclass
class Matches:
    """The stored rows that a sheet's rows were paired with, and those that were left over."""

    by_key: Pairs = field(default_factory=dict)
    by_likeness: Pairs = field(default_factory=dict)
    # Stored from this very file, which no longer gives them.
    dropped: list[StoredRow] = field(default_factory=list)
    # In an earlier version of the sheet, and not in this one.
    absent: list[StoredRow] = field(default_factory=list)


def is_blank(value: Any) -> bool:
    return value is None or value is False or value == ""


def _compared(row: Measurement, name: str) -> Any:
    """A value without what changes when a spreadsheet saves it again."""
    if name == "criteria":
        return row.dose_percent, row.distance_mm
    value = getattr(row, name)
    if name == "pass_rate":
        return f"{value:.2f}"
    if name == "measured_at":
        return value and value.astimezone(UTC).replace(second=0, microsecond=0)
    if name == "patient_identifier":
        return unpadded(value) or name_key(value)
    return name_key(value) if isinstance(value, str) else value


def changes(old: Measurement, new: Measurement) -> dict[str, Any]:
    """The new row's values that differ from the old one's, by field of ``Result``."""
    found = {}
    for name in COMPARED:
        value = getattr(new, name)
        if value == getattr(old, name) or (name in STATED and is_blank(value)):
            continue
        if _compared(old, name) != _compared(new, name) or only_adds(old, name, value):
            found[name] = value
    return found


def only_adds(old: Measurement, name: str, value: Any) -> bool:
    """Whether the value only adds to the stored one: it fills a blank, or gives an ID its leading zeros."""
    stored = getattr(old, name)
    if name == "patient_identifier" and stored:
        return unpadded(stored) == unpadded(value) and len(name_key(value)) > len(name_key(stored))
    return is_blank(stored)


def match(rows: Sequence[Measurement], sheet: Sheet) -> Matches:
    """Pair a sheet's rows with stored ones. ``rows`` are unsaved and have distinct keys.

    Of ``sheet``, only the name and the file are used.
    """
    stored = stored_rows(_earlier_imports(rows, sheet))
    known = {key: one for one in stored for key in one.keys}
    found = Matches({index: known[row.key] for index, row in enumerate(rows) if row.key in known})
    kept = set(found.by_key.values())
    free = {index: row for index, row in enumerate(rows) if index not in found.by_key}
    left = [one for one in stored if one not in kept]
    sizes, shared = (Counter(one.sheet for one in some) for some in (stored, kept))
    versions = {source for source, count in shared.items() if 2 * count >= sizes[source]}

    def relation_to(source: Sheet) -> _Relation:
        if source.original_id == sheet.original_id:
            return _Relation.SAME_FILE
        if source in versions:
            return _Relation.VERSION
        return _Relation.OVERLAPPING if source in shared or source.name == sheet.name else _Relation.NONE

    by_relation = defaultdict(list)
    for one in left:
        by_relation[relation_to(one.sheet)].append(one)
    for relation, among in sorted(by_relation.items()):
        pairs = _pair(free, among, _FALLBACK_KEYS.get(relation, []))
        rates = defaultdict(list)
        for one in pairs.values():
            rates[one.sheet].append(one.imported.pass_rate)
        for source, alike in rates.items():
            # Another patient's rows can look alike by chance, above all at 100%.
            is_no_chance = relation != _Relation.NONE or kept or len(set(alike) - {100}) > 1
            if is_no_chance and 2 * (shared[source] + len(alike)) >= sizes[source]:
                versions.add(source)
        for index, one in pairs.items():
            if (
                relation == _Relation.SAME_FILE
                or one.sheet in versions
                or _is_same_attempt(one.imported, rows[index])
            ):
                found.by_likeness[index] = one
                del free[index]
        taken = set(found.by_likeness.values())
        gone = [one for one in among if one not in taken and not one.latest.withdrawn]
        if relation == _Relation.SAME_FILE:
            found.dropped = gone
        else:
            found.absent += [one for one in gone if one.sheet in versions]
    return found


def _earlier_imports(rows: Sequence[Measurement], sheet: Sheet) -> set[int | None]:
    """The imports that could hold one of these rows. After one correction, a row keeps its patient or time."""
    standing = Sheet.objects.filter(stored_at__isnull=False, undone_at=None)
    alike = Measurement.objects.filter(
        Q(key__in=[row.key for row in rows])
        | Q(patient_key__in={row.patient_key for row in rows} - {""})
        | Q(measured_at__in={row.measured_at for row in rows} - {None})
    )
    last_of_its_name = standing.filter(name=sheet.name).order_by("-pk").values("pk")[:1]
    wanted = Q(original=sheet.original_id) | Q(pk__in=last_of_its_name) | Q(pk__in=alike.values("sheet"))
    return set(standing.filter(wanted).values_list("pk", flat=True))


def _pair(free: dict[int, Measurement], stored: list[StoredRow], fallback_keys: list[list[str]]) -> Pairs:
    """First the rows that agree in all that the stored one states, then those that differ in one thing.

    Any that are left are paired if they agree in one of the lists of ``fallback_keys``.
    """
    if not (free and stored):
        return {}
    waiting = {index: _identity(row) for index, row in free.items()}
    left = {one: _identity(one.imported) for one in stored}
    pairs: Pairs = {}

    def pair_on(names: Sequence[str], *, exactly: bool = False) -> None:
        among = {one: facts for one, facts in left.items() if exactly or not one.latest.withdrawn}
        for index, alike in _lookalikes(waiting, among, names):
            agreeing = (
                one for one in alike[:_MOST_LOOKALIKES] if not _settings_differ(one.imported, free[index])
            )
            if chosen := next(agreeing, None if exactly else alike[0]):
                alike.remove(chosen)
                pairs[index] = chosen
                del waiting[index], left[chosen]

    pair_on(IDENTITY, exactly=True)
    pair_on(IDENTITY)
    for mended in IDENTITY:
        pair_on([name for name in IDENTITY if name != mended])
    for names in fallback_keys:
        pair_on(names)
    return pairs


def _identity(row: Measurement) -> dict[str, Any]:
    return dict(zip(IDENTITY, map(partial(_compared, row), IDENTITY), strict=True))


def _lookalikes(
    waiting: dict[int, dict[str, Any]], stored: dict[StoredRow, dict[str, Any]], names: Sequence[str]
) -> Iterator[tuple[int, list[StoredRow]]]:
    """For each waiting row, the stored rows that agree with it in those of ``names`` that they state."""
    by_stated = defaultdict(list)
    for one, facts in stored.items():
        by_stated[tuple(name for name in names if facts[name])].append(one)
    for stated in sorted(by_stated, key=len, reverse=True):
        values_of, lookup = itemgetter(*stated), defaultdict(list)
        for one in by_stated[stated]:
            lookup[values_of(stored[one])].append(one)
        for index, facts in list(waiting.items()):
            if alike := lookup.get(values_of(facts)):
                yield index, alike


def _settings_differ(old: Measurement, new: Measurement) -> bool:
    changed = changes(old, new)
    return any(name in changed and not only_adds(old, name, changed[name]) for name in (*STATED, *LENIENCIES))


def _is_same_attempt(old: Measurement, new: Measurement) -> bool:
    """Whether both are of one patient's field at the same criteria, with the same time or the same rate."""
    changed = changes(old, new)
    if not old.patient_key or _settings_differ(old, new) or changed.keys() & LENIENCIES:
        return False
    return changed.keys() - STATED <= ({"pass_rate"} if old.measured_at else {"measured_at"})
