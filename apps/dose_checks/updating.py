"""Brings one plan's dose results up to date. Only the dose worker imports this."""

from django.db import transaction

from apps.core.db import holding
from apps.dose_checks import fractions
from apps.dose_checks.checking import Checker
from apps.dose_checks.models import ASKED, PlanDose
from apps.jobs.services import enqueue_unless_queued
from apps.plans.models import Plan
from apps.plans.services import lock_plans
from apps.plans.signals import evidence_changed
from ml_engine.progress import Progress, silent

CHECK_COLUMNS = ["current_check", "cause", "obstacle", "basis", "no_basis"]


def update(plan_id: int, progress: Progress = silent, *, by_todays_limits: bool = False) -> None:
    """Calculate what has changed, and no more. The patient is loaded once for all of the plan's fractions.

    The slow parts hold no lock. Where files or logs arrive meanwhile, their results are dropped and the plan stays due.
    """
    with holding(f"dose of plan:{plan_id}"):
        row, _ = PlanDose.objects.get_or_create(plan_id=plan_id)
        plan = Plan.objects.select_related("patient", "structure_set").get(pk=plan_id)
        visits = fractions.visits_of(plan)
        has_moved = row.current_check and row.current_check.machine_id != plan.machine_id
        if by_todays_limits or row.check_asked_at or row.recheck_asked_at or has_moved or not row.basis_id:
            progress(0, "Recalculating the plan")
            checker = Checker(plan, row, by_todays_limits=by_todays_limits)
            checker.calculate(is_delivered=bool(visits))
            with transaction.atomic():
                if _was_overtaken(row, "check_asked_at"):
                    return
                checker.save()
                row.check_asked_at = None
                row.save(update_fields=[*CHECK_COLUMNS, "check_asked_at"])
                evidence_changed.send(Plan, plan_ids=[plan_id])
                if (check := row.current_check) and check.is_failure and not check.is_commissioned:
                    enqueue_unless_queued(
                        "dose_checks.compare", machine_id=check.machine_id, energy=check.energy
                    )
        results = fractions.calculate(plan, row, visits, progress)
        with transaction.atomic():
            if _was_overtaken(row, *ASKED):
                return
            has_changed = fractions.save(plan, row, visits, results)
            due_at = min((visit.awaited_until for visit in visits if visit.awaited_until), default=None)
            PlanDose.objects.filter(pk=plan_id).update(
                course=row.course, logs_due_at=due_at, **dict.fromkeys(ASKED)
            )
            if has_changed or row.fractions_asked_at:
                evidence_changed.send(Plan, plan_ids=[plan_id])


def _was_overtaken(row: PlanDose, *columns: str) -> bool:
    """Take the plan's lock, and say whether one of these marks is newer than the work."""
    lock_plans([row.pk])
    marks = PlanDose.objects.select_for_update(no_key=True).values(*columns).get(pk=row.pk)
    return any(at != getattr(row, column) for column, at in marks.items())
