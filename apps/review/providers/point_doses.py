"""Chamber point doses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from apps.measurements.models import PointDose
from apps.measurements.selectors import about_plans
from apps.review.evidence import Evidence
from apps.review.models import Status
from apps.review.points import FIRST, Point
from ml_engine.identifiers import name_key


class _Counted(NamedTuple):
    plan_id: int
    row: PointDose


def _versions(plan_ids: list[int]) -> list[_Counted]:
    rows = (
        PointDose.objects.filter(withdrawn=False)
        .select_related("superseded_by")
        .order_by("measured_at", "pk")
    )
    return [_Counted(row.counts_for_id, row) for row in about_plans(rows, plan_ids)]


def _all_of(evidence: Evidence) -> list[PointDose]:
    return [one.row for one in evidence.sources.rows_of(_versions)[evidence.plan.pk]]


def counted(evidence: Evidence) -> list[PointDose]:
    """The plan's current readings, with those of its verification plans and stand-ins, oldest first."""
    return [row for row in _all_of(evidence) if not hasattr(row, "superseded_by")]


def _repeats(one: PointDose, other: PointDose) -> bool:
    """Whether both are of the same beams at the same point."""
    names = ("plan_id", "beam_id", "point_mm", "expected_gy")
    is_same = all(getattr(one, name) == getattr(other, name) for name in names)
    return is_same and name_key(one.place) == name_key(other.place)


def _failure(key: str, words: str, row: PointDose) -> Point:
    """Its urgency is on the scale of passing rates, with which it shares a status."""
    urgency, page = 100 - abs(row.difference_percent), row.get_absolute_url()
    return Point(
        key, Status.FAILED_MEASUREMENT, words, row.field_name, page, urgency, is_failure=True, subject=row
    )


def readings(evidence: Evidence) -> Iterator[Point]:
    """The newest first. Each key begins as a passing rate's does, so that taking one away reopens a decision."""
    rows = counted(evidence)
    for row in reversed(rows):
        words = f"Chamber dose: {row.summary}, with a tolerance of {row.tolerance_percent:g}%."
        failure = _failure(f"result:chamber:{row.pk}", words, row)
        settled = replace(failure, status=Status.SIGNATURE_DUE, is_failure=False)
        if not row.is_failure:
            yield replace(settled, urgency=0, wants_reason=False)
        elif any(
            not one.is_failure and one.measured_at > row.measured_at and _repeats(one, row) for one in rows
        ):
            yield replace(settled, words=f"{words} A later attempt passed.", urgency=FIRST)
        else:
            yield failure


def undone(evidence: Evidence) -> Iterator[Point]:
    """Taking a failure away needs the signatures that accepting it would."""
    for row in _all_of(evidence):
        if not (row.is_failure and (later := getattr(row, "superseded_by", None))):
            continue
        still_fails = later.is_failure and later.measured_at == row.measured_at and _repeats(later, row)
        if later.withdrawn or not still_fails:
            how = "withdrawn" if later.withdrawn else f"corrected to {later.difference_text}"
            words = f"A failed chamber dose of {row.difference_text} was {how}: {later.reason}"
            yield replace(_failure(f"undone:chamber:{row.pk}", words, row), page=later.get_absolute_url())
