from collections.abc import Sequence
from typing import Any

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record, require_reason
from apps.core.db import lock
from apps.dose_checks import backlog, selectors
from apps.dose_checks.models import DeliveredDose, GoalSet, PlanDose
from apps.dose_checks.status import lacking_pieces
from apps.jobs.services import enqueue, enqueue_unless_queued
from apps.plans.models import Plan
from apps.plans.services import lock_plans
from apps.plans.signals import evidence_changed
from ml_engine.errors import InputError
from ml_engine.planning.dvh_goals import DoseGoal


@transaction.atomic
def follow_pieces(plans: Sequence[Plan]) -> None:
    """A CT, structure set or planned dose of these plans has arrived or changed."""
    if not (plan_ids := [plan.pk for plan in plans]):
        return
    lock_plans(plan_ids)
    lacking = lacking_pieces(plans)
    backlog.ask_for_checks(pk for pk in plan_ids if pk not in lacking)
    # Fractions that were calculated in water, or without a planned dose, gain from any piece.
    calculated = PlanDose.objects.filter(plan__in=lacking, basis__isnull=False)
    backlog.ask_for_rechecks(calculated.values_list("pk", flat=True))
    evidence_changed.send(Plan, plan_ids=plan_ids)


@transaction.atomic
def check_again(user: User, plan: Plan) -> None:
    """Have a plan checked with today's limits and goals too. Earlier results stay."""
    if lacking := lacking_pieces([plan]).get(plan.pk):
        raise InputError(lacking.words)
    lock_plans([plan.pk])
    backlog.ask_for_rechecks([plan.pk])
    job = enqueue_unless_queued(backlog.UPDATE_JOB, by=user, plan_id=plan.pk, by_todays_limits=True)
    PlanDose.objects.filter(pk=plan.pk).update(job=job)
    summary = f"Asked for a dose check of {plan}"
    record(user, "dose_check.asked", summary, subject=plan, patient=plan.patient_identifier)
    evidence_changed.send(Plan, plan_ids=[plan.pk])


@transaction.atomic
def ask_for_volumes(user: User, fraction: DeliveredDose) -> None:
    """Have a fraction's 3D dose calculated again, since only its figures are kept."""
    row = DeliveredDose.objects.select_for_update(no_key=True).defer("record").get(pk=fraction.pk)
    if not (row.is_current and row.effect):
        raise InputError("Only a fraction's current result can be shown in 3D.")
    if not row.volumes and not (row.job and not row.job.is_finished):
        row.job = enqueue("dose_checks.volumes", by=user, fraction_id=row.pk)
        row.save(update_fields=["job"])


@transaction.atomic
def set_goals(user: User, goals: Sequence[DoseGoal], reason: str) -> GoalSet:
    """Replace the clinic's DVH goals. Stored checks keep the goals that they were judged by."""
    require_reason(reason)
    lock("DVH goals")
    before = in_force.goals if (in_force := selectors.goals_in_force()) else ()
    if tuple(goals) == before:
        raise InputError("Nothing was changed.")
    new = GoalSet.objects.create(goals=tuple(goals), reason=reason, set_by=user)
    lists: dict[str, Any] = {"before": list(map(str, before)), "after": list(map(str, goals))}
    record(user, "dose_goals.changed", "Changed the DVH goals", subject=new, reason=reason, **lists)
    return new
