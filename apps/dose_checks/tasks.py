from django.db import transaction

from apps.deliveries.selectors import live_plans
from apps.dose_checks import backlog
from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue
from apps.plans.services import lock_plans
from apps.plans.signals import evidence_changed

PLANS_A_TRANSACTION = 25  # a signature waits for their locks

periodic(backlog.dispatch)


@job(backlog.UPDATE_JOB, Queue.DOSE, "Calculate a plan's dose")
def update(context: Context, plan_id: int, by_todays_limits: bool = False) -> None:
    from apps.dose_checks import updating

    updating.update(plan_id, context.report, by_todays_limits=by_todays_limits)


@job("dose_checks.volumes", Queue.DOSE, "Calculate a fraction's 3D dose", optional=True)
def volumes(context: Context, fraction_id: int) -> None:
    from apps.dose_checks.fractions import store_volumes

    store_volumes(fraction_id)


@job("dose_checks.recheck", Queue.CPU, "Find the plans that a beam model or CT calibration bears on")
def recheck(context: Context, machine_ids: list[int] | None) -> None:
    """Those that a patient may still receive, on these linacs or on any."""
    plans = live_plans().filter(dose__isnull=False)
    if machine_ids is not None:
        plans = plans.filter(machine__in=machine_ids)
    plan_ids = sorted(plans.values_list("pk", flat=True))
    for start in range(0, len(plan_ids), PLANS_A_TRANSACTION):
        with transaction.atomic():
            lock_plans(some := plan_ids[start : start + PLANS_A_TRANSACTION])
            backlog.ask_for_rechecks(some)
            evidence_changed.send(plans.model, plan_ids=some)
