from collections.abc import Callable, Iterable, Iterator

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.beams.selectors import ct_calibration_in_force
from apps.deliveries.models import Field, Fraction
from apps.deliveries.selectors import AWAITING_TREATMENT, live_plans
from apps.dose_checks import backlog, selectors
from apps.dose_checks.visits import with_a_course
from apps.imaging.selectors import scanner_of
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
    # A single delivery may have been to a phantom, before a course that is still to come.
    not_begun = Q(
        ~Exists(Fraction.objects.filter(plan=OuterRef("pk"), number__gt=1)),
        received_at__gte=timezone.now() - AWAITING_TREATMENT,
        fractions__gt=1,
        dose__current_check__isnull=False,
    )
    plans = Plan.objects.filter(Q(pk__in=live_plans()) | not_begun, dose__isnull=False)
    if machine_ids is None:
        _ask(backlog.ask_for_checks, _on_another_calibration(plans))
    else:
        plans = plans.filter(machine__in=machine_ids)
    _ask(backlog.ask_for_rechecks, plans.values_list("pk", flat=True))


def _on_another_calibration(plans: QuerySet[Plan]) -> Iterator[int]:
    """Their checks rest on densities that the clinic has since corrected, so they verify nothing meanwhile."""
    for check in selectors.current_checks().filter(plan__in=plans).select_related("plan__structure_set"):
        if (structure_set := check.plan.structure_set) and structure_set.anatomy_id:
            scanner = scanner_of(structure_set)
            if check.inputs.calibration != ct_calibration_in_force(scanner.name, scanner.kvp).key:
                yield check.plan_id


@job("dose_checks.compare", Queue.CPU, "Find the plans that differ alike from a generic beam")
def compare(context: Context, machine_id: int | None, energy: str) -> None:
    failed = (one for one in selectors.recent_generic_checks(machine_id, energy) if one.is_failure)
    with transaction.atomic():
        evidence_changed.send(Plan, plan_ids=[one.plan_id for one in failed])


@job("dose_checks.late_logs", Queue.CPU, "Find the beams whose logs never came")
def late_logs(context: Context) -> None:
    _ask(backlog.ask_for_fractions, selectors.with_late_logs().values_list("pk", flat=True))


@job("dose_checks.follow_policy", Queue.CPU, "Find the plans that became, or ceased to be, machine tests")
def follow_policy(context: Context) -> None:
    calculated = set(selectors.current_doses().order_by().values_list("plan", "is_of_a_course").distinct())
    # A machine test without a finding has no fraction calculated.
    bare = live_plans().filter(
        Exists(Field.objects.filter(plan=OuterRef("pk"), beam__isnull=False)),
        ~Exists(selectors.current_doses().filter(plan=OuterRef("pk"))),
        dose__isnull=False,
    )
    calculated |= {(pk, False) for pk in bare.values_list("pk", flat=True)}
    treating = with_a_course([pk for pk, _ in calculated])
    _ask(
        backlog.ask_for_rechecks, (pk for pk, had_a_course in calculated if had_a_course != (pk in treating))
    )


def _ask(mark: Callable[[Iterable[int]], None], found: Iterable[int]) -> None:
    plan_ids = sorted(found)
    for start in range(0, len(plan_ids), PLANS_A_TRANSACTION):
        with transaction.atomic():
            lock_plans(some := plan_ids[start : start + PLANS_A_TRANSACTION])
            mark(some)
            evidence_changed.send(Plan, plan_ids=some)
