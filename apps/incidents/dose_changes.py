"""What an incident's fault did to each plan's dose."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from apps.dose_checks.models import DeliveredDose, DeliveredVerdict
from apps.dose_checks.selectors import courses, current_doses
from ml_engine.dose_check.delivered_results import CourseDose


@dataclass(frozen=True)
class DoseChange:
    words: str
    verdict: str = ""  # of its worst fraction with the fault
    tone: str = ""
    page: str = ""

    def __str__(self) -> str:
        return f"{self.verdict}. {self.words}" if self.verdict else self.words


def dose_changes(field_ids: Mapping[int, Sequence[int]]) -> dict[int, DoseChange]:
    """By plan id, from the fractions that hold these fields of it. The plan's latest may well be sound again."""
    every_field = [pk for own in field_ids.values() for pk in own]
    rows = (
        current_doses().filter(plan__in=field_ids, field_ids__overlap=every_field).exclude(worst_percent=None)
    )
    fractions = defaultdict(list)
    for row in rows.only("plan_id", "number", "field_ids", "verdict", "worst_percent", "effect", "in_water"):
        fractions[row.plan_id].append(row)
    so_far = courses(fractions)
    return {pk: _change(own, field_ids[pk], so_far.get(pk)) for pk, own in fractions.items()}


def _change(
    fractions: list[DeliveredDose], field_ids: Sequence[int], course: CourseDose | None
) -> DoseChange:
    worst = min(
        fractions, key=lambda one: (DeliveredVerdict.values.index(one.verdict), -abs(one.worst_percent or 0))
    )
    assert worst.effect
    words = f"Fraction {worst.number}: {worst.effect.worst_words}."
    if course:
        words += f" The course so far: {course.so_far.worst_words}."
    words += " Calculated in a water cylinder." if worst.in_water else ""
    if set(field_ids).difference(*(one.field_ids for one in fractions)):
        words += " Some of its fields have not been calculated."
        if worst.verdict == DeliveredVerdict.WITHIN:
            return DoseChange(words, "Not assessed", "unknown", worst.get_absolute_url())
    return DoseChange(words, worst.get_verdict_display(), worst.tone, worst.get_absolute_url())
