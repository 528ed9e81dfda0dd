"""What an import does, or would do, with each row of a sheet."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from django.utils import timezone

from apps.measurements.models import Measurement
from apps.measurements.services import RESULT_FIELDS


class RowStatus(StrEnum):
    NEW = "new"
    COMPLETES = "completes"  # only adds to a stored result, which it supersedes
    REPLACES = "replaces"  # a stored result that said something else
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"  # a mean or the like
    REFUSED = "refused"

    @property
    def tone(self) -> str:
        return {RowStatus.DUPLICATE: "neutral", RowStatus.SKIPPED: "neutral", RowStatus.REFUSED: "bad"}.get(
            self, "info"
        )


@dataclass
class RowOutcome:
    place: str
    status: RowStatus
    # Unsaved in a preview. A row that will not be stored is given as the sheet has it.
    measurement: Measurement | None = None
    note: str = ""
    stored: Measurement | None = None  # the result that it completes or may replace
    difference: str = ""  # from that result, in words

    @property
    def is_held(self) -> bool:
        """Whether it is refused only until a person says if it replaces a stored result."""
        return self.status == RowStatus.REFUSED and self.measurement is not None

    def to_json(self) -> dict[str, Any]:
        """The row as JSON. Whatever is unknown is null, and times are in the active zone."""
        values: dict[str, Any] = {"place": self.place, "status": self.status.value, "note": self.note}
        if row := self.measurement:
            values |= {name: getattr(row, name) for name in (*RESULT_FIELDS, "plan_id", "beam_id", "verdict")}
            values["measured_at"] = row.measured_at and timezone.localtime(row.measured_at).isoformat()
        return {name: None if value == "" else value for name, value in values.items()}


@dataclass(frozen=True)
class ImportReport:
    """What an import did, or would do, with a whole sheet."""

    outcomes: list[RowOutcome]
    # Stored from this very file, which no longer gives them.
    dropped: list[Measurement] = field(default_factory=list)
    withdrawals: list[Measurement] = field(default_factory=list)  # of those, if it is to replace them
    # In an earlier version of the sheet only; they stay.
    absent: list[Measurement] = field(default_factory=list)
    is_undecided: bool = False  # whether to replace stored results, or to keep both

    def __str__(self) -> str:
        counts = (
            f"{name.replace('_', ' ')}: {count}"
            for name, count in self.counts.items()
            if count or name == "new"
        )
        return f"{', '.join(counts).capitalize()}."

    @property
    def to_store(self) -> list[Measurement]:
        wanted = (RowStatus.NEW, RowStatus.COMPLETES, RowStatus.REPLACES)
        return [one.measurement for one in self.outcomes if one.measurement and one.status in wanted]

    @property
    def concerned(self) -> list[int]:
        """The stored results that it changes, or would change if told to replace them."""
        return sorted(row.pk for row in (*(one.stored for one in self.outcomes), *self.dropped) if row)

    @property
    def counts(self) -> dict[str, int]:
        statuses, rows = Counter(one.status for one in self.outcomes), self.to_store
        return {
            "new": statuses[RowStatus.NEW],
            "completed": statuses[RowStatus.COMPLETES],
            "replaced": statuses[RowStatus.REPLACES],
            "withdrawn": len(self.withdrawals),
            "duplicates": statuses[RowStatus.DUPLICATE],
            "skipped": statuses[RowStatus.SKIPPED],
            "refused": statuses[RowStatus.REFUSED],
            "without_plan": sum(row.plan_id is None for row in rows),
            "incomplete": sum(bool(row.missing) for row in rows),
        }

    @property
    def missing(self) -> list[str]:
        return sorted({name for row in self.to_store for name in row.missing})

    @property
    def warnings(self) -> list[str]:
        """Sentences about stored results that the file does not bear out, and that still count."""
        kinds = {
            "stored from this file earlier, and it no longer gives them": []
            if self.withdrawals
            else self.dropped,
            "in an earlier version of this sheet, and are not in this file": self.absent,
        }
        return [
            f"These results were {why}. They still count: {_listed(rows)}."
            for why, rows in kinds.items()
            if rows
        ]


def _listed(rows: list[Measurement], most: int = 10) -> str:
    named = ", ".join(f"{row} ({row.rate_text})" for row in rows[:most])
    return named if len(rows) <= most else f"{named} and {len(rows) - most} more"
