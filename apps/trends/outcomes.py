"""Adds to a month's findings whose they are, and what came of them. Later days change both, so neither is signed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.utils import timezone

from apps.deliveries.models import Field
from apps.dose_checks.models import DeliveredDose, DoseCheck
from apps.incidents.models import Incident
from apps.plans.models import Plan
from apps.review.models import CLOSING, Kind, Status, Step
from apps.trends.models import Section

CHECK, FRACTION = "Dose check", "Fraction"
NUMBER, KIND = 1, 2  # columns of a table of findings


def _outcome(key: str, status: int | None, steps: list[Step]) -> str:
    """The decision that answered this point of a plan's evidence, or else where the plan stands."""
    if not key:
        return "For information"
    answers = [step for step in steps if key in step.covers]
    if not answers:
        return Status(status).label if status and status >= Status.ACCEPTED else "Not answered yet"
    # A later decision that follows a complete one only repeats it.
    index = next((index for index, step in enumerate(answers) if not step.needs_second), len(answers) - 1)
    last = answers[index]
    first = answers[index - 1] if index and last.kind == Kind.COUNTERSIGN else last
    words = f"{first.get_kind_display()} by {first.user} on {timezone.localdate(first.at)}"
    if last is not first:
        words += f", and countersigned by {last.user}"
    elif first.needs_second:
        words += ", and not yet countersigned"
    return f"{words}. {first.text}".strip()


def _with_outcomes(section: Section, points: Sequence[tuple[int, str]]) -> Section:
    """``points`` gives each row's plan id, and the key by which a decision covers it, if one must."""
    plan_ids, steps = {plan_id for plan_id, _ in points}, defaultdict(list)
    for step in Step.objects.filter(plan__in=plan_ids, kind__in=CLOSING).select_related("user"):
        steps[step.plan_id].append(step)
    found = Plan.with_uncheckable.filter(pk__in=plan_ids).values_list(
        "pk", "patient__identifier", "label", "review__status"
    )
    plans = {pk: (patient, label, status) for pk, patient, label, status in found}
    rows = []
    for row, (plan_id, key) in zip(section.rows, points, strict=True):
        patient, label, status = plans[plan_id]
        rows.append([*row, patient, label, _outcome(key, status, steps[plan_id])])
    header = [*section.header, "Patient ID*", "Plan*", "Outcome*"]
    return replace(section, header=header, rows=rows, widths=(2.2, 1.4, 2, 5, 2.4, 2.2, 4.4))


def _numbers(section: Section) -> list[int]:
    return [row[NUMBER] for row in section.rows]


def of_fields(section: Section) -> Section:
    found = Field.objects.filter(pk__in=_numbers(section)).values_list("pk", "plan", "revision")
    points = {pk: (plan_id, f"field:{pk}:{revision}") for pk, plan_id, revision in found}
    return _with_outcomes(section, [points[pk] for pk in _numbers(section)])


def of_doses(section: Section) -> Section:
    points: dict[tuple[str, Any], tuple[int, str]] = {}
    for pk, plan_id in DoseCheck.objects.filter(pk__in=_numbers(section)).values_list("pk", "plan"):
        points[CHECK, pk] = plan_id, f"dose_check:{pk}"
    fractions = DeliveredDose.objects.filter(pk__in=_numbers(section))
    for one in fractions.only("plan_id", "key", "is_of_a_course", "is_from_before"):
        is_evidence = one.is_of_a_course and not one.is_from_before
        points[FRACTION, one.pk] = one.plan_id, f"delivered_dose:{one.key}" if is_evidence else ""
    return _with_outcomes(section, [points[row[KIND], row[NUMBER]] for row in section.rows])


def of_incidents(section: Section) -> Section:
    found = Incident.objects.in_bulk(_numbers(section))
    rows = [[*row, (one := found[row[NUMBER]]).error, one.get_state_display()] for row in section.rows]
    return replace(
        section, header=[*section.header, "Fault*", "State*"], rows=rows, widths=(2.5, 1, 2.5, 5, 3)
    )
