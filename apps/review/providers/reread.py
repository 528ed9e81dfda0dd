"""Files that an upgrade found to say something other than what was stored."""

from collections.abc import Iterator

from apps.review.evidence import Evidence
from apps.review.models import Status
from apps.review.points import Point
from apps.upgrades.selectors import open_for_plans


def differences(evidence: Evidence) -> Iterator[Point]:
    for row in evidence.sources.rows_of(open_for_plans)[evidence.plan.pk]:
        words = f"A stored {row.kind} that it rests on is now read differently."
        yield Point(f"reread:{row.pk}", Status.NOT_ASSESSED, words, page=row.get_absolute_url())
