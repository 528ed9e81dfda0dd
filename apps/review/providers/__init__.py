"""Each kind of evidence is a function from a plan's ``Evidence`` to its points. A new kind joins this list."""

from collections.abc import Callable, Iterable

from apps.review.evidence import Evidence
from apps.review.points import Point, worst_first
from apps.review.providers import (
    decided,
    delivered,
    dosed,
    incidents,
    measured,
    needed,
    point_doses,
    predicted,
    recorded,
    related,
    reread,
)

PROVIDERS: list[Callable[[Evidence], Iterable[Point]]] = [
    measured.results,
    measured.strays,
    measured.undone,
    needed.shortfalls,
    point_doses.readings,
    point_doses.undone,
    dosed.checks,
    delivered.findings,
    incidents.delivered_doses,
    delivered.fractions,
    delivered.removals,
    delivered.doubts,
    delivered.course,
    delivered.shapes,
    recorded.surplus,
    recorded.wrong_mu,
    predicted.triage,
    needed.prediction,
    needed.measurement,
    needed.dose_check,
    needed.other_machines,
    needed.plan_itself,
    needed.new_test_patient,
    recorded.missing_logs,
    dosed.unknown_fractions,
    predicted.unread_beams,
    reread.differences,
    decided.replanned,
    decided.ordered,
    related.bad_news,
    needed.signature,
]


def points_of(evidence: Evidence) -> list[Point]:
    """Worst first. Among equals, in the order of the list."""
    return worst_first([point for provider in PROVIDERS for point in provider(evidence)])
