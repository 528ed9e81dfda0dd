"""What the dose check and the delivered dose show. Good news makes no point, so it reopens nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.urls import reverse

from apps.audit.services import digest
from apps.deliveries.wording import fraction_numbers
from apps.dose_checks import selectors
from apps.dose_checks.models import CheckVerdict, DeliveredDose, DeliveredVerdict, DoseCheck, PlanDose
from apps.review.evidence import Evidence
from apps.review.marks import Check
from apps.review.models import Kind, Status
from apps.review.points import Cause, Point, day
from apps.review.providers.delivered import ACTION, TOLERANCE
from apps.review.relatives import Relation, Relative

LATER = "A later calculation does not take this away."
CRASHED = Cause(
    "delivered:crashed",
    "The job that calculates the delivered dose failed or was cancelled.",
    "Retry the job",
)


def _bad_checks(plan_ids: list[int]) -> QuerySet[DoseCheck]:
    """Every failure ever, and a current check that is out of tolerance."""
    rows = selectors.checks().annotate(
        is_current=Exists(PlanDose.objects.filter(current_check=OuterRef("pk")))
    )
    is_bad = Q(verdict=CheckVerdict.ACTION) | Q(verdict=CheckVerdict.TOLERANCE, is_current=True)
    return rows.filter(is_bad, plan__in=plan_ids)


def checks(evidence: Evidence) -> Iterator[Point]:
    # The same words about the same calculation are no news, as when a plan's linac becomes known.
    rows = reversed(evidence.sources.rows_of(_bad_checks)[evidence.plan.pk])
    for key, check in {f"dose_check:{row.basis_id}:{digest(row.sentence)[:16]}": row for row in rows}.items():
        is_current = check.is_current  # type: ignore[attr-defined]
        yield Point(
            key,
            Status.FAILED_DOSE_CHECK,
            check.sentence if is_current else f"An earlier dose check failed. {check.sentence} {LATER}",
            page=check.get_absolute_url(),
            urgency=(0 if check.is_failure else 2) + (not is_current),
            is_failure=check.is_failure,
            subject=check,
            check=Check.DOSE,
            cause=_calibration(evidence, check),
        )


def _calibration(evidence: Evidence, check: DoseCheck) -> Cause | None:
    """A plan that stands out from the linac's others keeps a row of its own."""
    sources = evidence.sources
    if not (check.is_failure and check.is_generic and check.machine_id):
        return None
    if not selectors.differs_like_the_others(check, sources.generic_checks(check.machine_id, check.energy)):
        return None
    return Cause(
        f"calibration:{check.machine_id}:{check.energy}",
        f"{sources.machines[check.machine_id]}, {check.energy}: plans differ alike from the generic beam. "
        "The linac is probably not calibrated to 1 cGy/MU at the maximum at SSD 1000 mm, as that beam is.",
        "Fit the linac's beam, then decide on each plan",
        reverse("beams:overview"),
    )


def _bad_fractions(plan_ids: list[int]) -> QuerySet[DeliveredDose]:
    """Those from before dose was calculated were judged by their findings, and are not judged again."""
    rows = selectors.delivered_doses().exclude(state=DeliveredDose.State.OUTDATED)
    verdicts = DeliveredVerdict.ACTION, DeliveredVerdict.TOLERANCE
    return rows.filter(plan__in=plan_ids, verdict__in=verdicts, is_from_before=False, is_of_a_course=True)


def _words(alike: Sequence[DeliveredDose]) -> str:
    """One sentence for all of them, so that a fault which stays is said once."""
    worst = max(alike, key=lambda row: abs(row.worst_percent or 0))
    assert worst.effect
    limit = "the action limit" if worst.is_failure else "tolerance"
    where = " in the water cylinder" if worst.in_water else ""
    most = "at worst, " if len(alike) > 1 else ""
    which = fraction_numbers(row.number for row in alike)
    words = f"The delivered dose{where} was beyond {limit} in {which} ({most}{worst.effect.words})."
    return words if worst.is_current else f"{words} {LATER}"


def fractions(evidence: Evidence) -> Iterator[Point]:
    if not (rows := evidence.sources.rows_of(_bad_fractions)[evidence.plan.pk]):
        return
    # A log does not say that it was of a phantom, for which beams are left out and repeated at will.
    measured_days = {day(one.measured_at) for one in evidence.results if one.measured_at}
    groups: dict[tuple[str, str, bool], list[DeliveredDose]] = {}
    for row in rows:
        may_be_measured = bool(row.is_irregular and measured_days and day(row.at) in measured_days)
        groups.setdefault((row.verdict, row.state, may_be_measured), []).append(row)
    for (_, _, may_be_measured), alike in groups.items():
        words = _words(alike) + (" Deliveries for a measurement count too." if may_be_measured else "")
        for row in alike:
            is_failure = row.is_failure and not may_be_measured
            yield Point(
                f"delivered_dose:{row.key}",  # the same logs under another beam model are no news
                Status.DELIVERY_FAULT,
                words,
                page=row.get_absolute_url(),
                urgency=(ACTION if is_failure else TOLERANCE) + 0.5,  # after the finding that caused it
                is_failure=is_failure,
                subject=row,
                check=Check.LOGS,
            )


def _uncalculated(plan_ids: list[int]) -> QuerySet[DeliveredDose]:
    rows = selectors.current_doses().filter(plan__in=plan_ids, is_from_before=False, is_of_a_course=True)
    return rows.filter(effect__isnull=True)


def unknown_fractions(evidence: Evidence) -> Iterator[Point]:
    """Clean logs are no all-clear while their dose could not be worked out."""
    if not evidence.checks.needs.logs:
        return
    point = partial(Point, status=Status.NOT_ASSESSED, is_need=True, check=Check.LOGS)
    if any(row.has_crashed for row in evidence.sources.rows_of(selectors.awaiting_dose)[evidence.plan.pk]):  # type: ignore[attr-defined]
        cause = replace(CRASHED, page=reverse("jobs:list"))
        yield point("need:delivered_dose", words="The dose of its newest logs is not known.", cause=cause)
    for row in evidence.sources.rows_of(_uncalculated)[evidence.plan.pk]:
        words = f"Fraction {row.number}: {row.sentence}"
        yield point(f"uncalculated:{row.key}", words=words, page=row.get_absolute_url())


def of_relative(relative: Relative, other: Evidence) -> Iterator[Point]:
    """Another plan's failures that may be this one's too."""
    is_partly = relative.relation == Relation.SHARED_BEAM
    shared = {str(beam.number) for beam in other.beams if beam.pk in relative.beams} if is_partly else set()
    failures = [
        point
        for point in checks(other)
        if point.is_failure and (not is_partly or _failed_beams(point.subject) & shared)
    ]
    if relative.relation == Relation.COPY:
        # A fault is of one delivery, so two physicists need answer it on only one of the copies.
        answered = {key for step in other.steps if step.kind == Kind.COUNTERSIGN for key in step.covers}
        failures += [point for point in fractions(other) if point.is_failure and not point.keys <= answered]
    return (replace(point, key=f"elsewhere:{point.key}") for point in failures)


def _failed_beams(check: object) -> set[str]:
    assert isinstance(check, DoseCheck)
    return {
        one.subject for one in check.result.findings if one.code == "beam_point" and one.level == "action"
    }
