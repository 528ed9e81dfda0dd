from contextlib import suppress

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.plans.models import Plan
from apps.plans.selectors import outline_of, reread
from apps.plans.services import find_machine, update_from_export
from ml_engine.delivery.leaf_speed import fastest_leaves
from ml_engine.errors import InputError


@job("plans.complete", Queue.CPU, "Read stored plans' prescriptions and imaging after the upgrade")
def complete_stored(context: Context) -> None:
    plans = Plan.with_uncheckable.filter(prescriptions__isnull=True).exclude(original=None)
    total = plans.count()
    for done, plan in enumerate(plans.select_related("patient").iterator(200)):
        context.report(done / total, f"Plan {done + 1:,} of {total:,}")
        with suppress(InputError):  # the check of stored files reports a plan that is now refused
            update_from_export(plan, outline_of(plan.original_id or ""))


@job("plans.find_machines", Queue.CPU, "Give stored plans the machine that they name")
def find_machines(context: Context) -> None:
    for plan in Plan.objects.filter(machine=None).select_related("patient"):
        find_machine(plan)


@job("plans.add_leaf_speeds", Queue.CPU, "Work out stored plans' leaf speeds after the upgrade")
def add_leaf_speeds(context: Context) -> None:
    plans = Plan.objects.filter(leaf_speed__isnull=True).exclude(original=None)
    total = plans.count()
    for done, plan in enumerate(plans.iterator(200)):
        context.report(done / total, f"Plan {done + 1:,} of {total:,}")
        with suppress(InputError):  # as above
            Plan.objects.filter(pk=plan.pk).update(leaf_speed=fastest_leaves(reread(plan)))
