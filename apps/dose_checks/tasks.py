from collections.abc import Iterable

from django.db import transaction

from apps.deliveries.selectors import live_plans
from apps.dose_checks import backlog, selectors
from apps.dose_checks.visits import with_a_course
from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue
from apps.plans.models import Plan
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
    _recheck(plans.values_list("pk", flat=True))


@job("dose_checks.follow_policy", Queue.CPU, "Find the plans that became, or ceased to be, machine tests")
def follow_policy(context: Context) -> None:
    calculated = set(selectors.current_doses().order_by().values_list("plan", "is_of_a_course").distinct())
    treating = with_a_course([pk for pk, _ in calculated])
    _recheck(pk for pk, had_a_course in calculated if had_a_course != (pk in treating))


def _recheck(found: Iterable[int]) -> None:
    plan_ids = sorted(found)
    for start in range(0, len(plan_ids), PLANS_A_TRANSACTION):
        with transaction.atomic():
            lock_plans(some := plan_ids[start : start + PLANS_A_TRANSACTION])
            backlog.ask_for_rechecks(some)
            evidence_changed.send(Plan, plan_ids=some)
