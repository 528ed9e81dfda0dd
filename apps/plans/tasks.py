from contextlib import suppress

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.plans.models import Plan
from apps.plans.selectors import outline_of
from apps.plans.services import update_from_export
from ml_engine.errors import InputError


@job("plans.complete", Queue.CPU, "Read stored plans' prescriptions and imaging after the upgrade")
def complete_stored(context: Context) -> None:
    plans = Plan.with_uncheckable.filter(prescriptions__isnull=True).exclude(original=None)
    total = plans.count()
    for done, plan in enumerate(plans.select_related("patient").iterator(200)):
        context.report(done / total, f"Plan {done + 1:,} of {total:,}")
        with suppress(InputError):  # the check of stored files reports a plan that is now refused
            update_from_export(plan, outline_of(plan.original_id or ""))
