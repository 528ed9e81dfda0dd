from collections.abc import Iterable, Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.template.defaultfilters import pluralize
from django.utils import timezone

from apps.deliveries.models import Field
from apps.dose_checks.models import IS_DUE, DeliveredDose, DoseCheck, GoalSet, PlanDose
from apps.jobs.models import Job
from apps.jobs.selectors import LATE_AFTER
from apps.plans.models import Plan
from ml_engine.dose_check.delivered_results import CourseBasis, CourseDose

RECENT_CHECKS, ALIKE_PERCENT = 20, 5.0


def goals_in_force() -> GoalSet | None:
    return GoalSet.objects.first()


def checks() -> QuerySet[DoseCheck]:
    """Every check ever made, without its large columns."""
    return DoseCheck.objects.defer("result", "volumes")


def current_checks() -> QuerySet[DoseCheck]:
    """The check in force of each plan that has one."""
    return checks().filter(current_for__isnull=False)


def checks_of(plan: Plan) -> QuerySet[DoseCheck]:
    """Newest first."""
    return checks().filter(plan=plan)


def recent_generic_checks(machine_id: int | None, energy: str) -> list[DoseCheck]:
    """The latest of each patient, among those that a generic beam made for this linac and energy."""
    rows = checks().filter(machine=machine_id, energy=energy, is_commissioned=False).select_related("plan")
    latest = reversed(rows.order_by("-at")[:RECENT_CHECKS])
    return list({row.plan.patient_id: row for row in latest if row.is_generic}.values())


def differs_like_the_others(check: DoseCheck, others: Sequence[DoseCheck]) -> bool:
    """Whether most of these patients' doses are off as this one is, as they are under another calibration."""
    if not check.is_generic or abs(own := check.target_difference_percent or 0) <= ALIKE_PERCENT:
        return False
    alike = [one for one in others if abs((one.target_difference_percent or 0) - own) <= ALIKE_PERCENT]
    return len(alike) > max(1, len(others) / 2)


def delivered_doses() -> QuerySet[DeliveredDose]:
    """Every fraction ever calculated, without its large columns."""
    return DeliveredDose.objects.defer("record", "volumes")


def current_doses() -> QuerySet[DeliveredDose]:
    """The dose of each fraction as the logs now give it."""
    return delivered_doses().filter(state=DeliveredDose.State.CURRENT)


def due() -> QuerySet[PlanDose]:
    """The plans that have something still to be calculated."""
    return PlanDose.objects.filter(IS_DUE)


def awaiting_dose(plan_ids: Iterable[int]) -> QuerySet[PlanDose]:
    """Those whose newest logs have no dose yet. ``has_crashed`` says that its job failed or was cancelled."""
    rows = PlanDose.objects.filter(plan__in=list(plan_ids)).exclude(fractions_asked_at=None).only("pk")
    ended_badly = Job.objects.filter(pk=OuterRef("job"), state__in=(Job.State.FAILED, Job.State.CANCELLED))
    return rows.annotate(has_crashed=Exists(ended_badly))


def with_late_logs() -> QuerySet[PlanDose]:
    """The plans that have waited long enough for the log of a beam."""
    return PlanDose.objects.filter(logs_due_at__lte=timezone.now())


def is_behind() -> bool:
    """Whether the dose of a new plan or of new logs has waited so long that the worklist may lack a failure."""
    late = timezone.now() - LATE_AFTER
    return due().filter(Q(check_asked_at__lt=late) | Q(fractions_asked_at__lt=late)).exists()


def fractions_up_to(fraction: DeliveredDose) -> list[DeliveredDose]:
    """The course as far as this fraction, with its records; or none if the fraction is not part of a course."""
    if not (
        fraction.is_current and PlanDose.objects.filter(plan=fraction.plan_id, course__isnull=False).exists()
    ):
        return []
    return list(current_doses().defer(None).filter(plan=fraction.plan_id, number__lte=fraction.number))


def course_after(basis: CourseBasis, fractions: Sequence[DeliveredDose]) -> CourseDose | None:
    """The course up to the last of these fractions. Load them with their records."""
    from ml_engine.dose_check.course import course_dose

    if not (records := [one.record for one in fractions if one.record]):
        return None
    course = course_dose(basis, records, fractions[-1].limits)
    if unknown := [str(one.number) for one in fractions if not one.record]:
        words = f"This leaves out fraction{pluralize(unknown)} {', '.join(unknown)}, whose dose is not known."
        return course.model_copy(update={"sentence": f"{course.sentence} {words}"})
    return course


def courses(plan_ids: Iterable[int]) -> dict[int, CourseDose]:
    """By plan, its course after the latest fraction. A plan whose newest logs are still waiting is left out."""
    rows = PlanDose.objects.filter(plan__in=list(plan_ids), course__isnull=False, fractions_asked_at=None)
    return {pk: course for pk, course in rows.values_list("pk", "course") if course}


def course_of(plan: Plan) -> CourseDose | None:
    return courses([plan.pk]).get(plan.pk)


def doses_of_fields(fields: Sequence[Field]) -> dict[int, DeliveredDose]:
    """By field id, the fraction that was calculated with that field as it is now analysed."""
    found: dict[tuple[int, int], DeliveredDose] = {}
    for row in current_doses().filter(plan__in={field.plan_id for field in fields}):
        found |= dict.fromkeys(zip(row.field_ids, row.revisions, strict=True), row)
    return {
        field.pk: found[field.pk, field.revision] for field in fields if (field.pk, field.revision) in found
    }
