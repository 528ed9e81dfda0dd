"""A machine test has no patient and no course. What goes wrong in one is news about its linac."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from apps.review.evidence import Evidence
from apps.review.points import Cause, Point

# The kinds of point that only make sense of a patient's course. Any other kind stays.
OF_A_COURSE = {
    *("surplus", "missing", "twice", "course"),
    *("same_name", "shape", "differs", "doubt", "unchecked", "incomplete"),
}


def for_the_linac(evidence: Evidence, points: Iterable[Point]) -> Iterator[Point]:
    for point in points:
        if point.key.removeprefix("elsewhere:").partition(":")[0] in OF_A_COURSE:
            continue
        if point.cause or not point.status.is_urgent:
            yield point
        else:
            machine_id = getattr(point.subject, "machine_id", None) or evidence.plan.machine_id or 0
            name = evidence.sources.machines.get(machine_id, "an unknown machine")
            words = f"A machine test on {name} has a finding."
            yield replace(point, cause=Cause(f"machine_test:{machine_id}", words, "Review the machine test"))
