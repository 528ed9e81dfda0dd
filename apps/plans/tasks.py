from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.plans.models import Plan
from apps.plans.services import complete


@job("plans.complete", Queue.CPU, "Read stored plans' prescriptions and imaging after the upgrade")
def complete_stored(context: Context) -> None:
    plans = Plan.with_uncheckable.filter(prescriptions__isnull=True).exclude(original=None)
    total = plans.count()
    for done, plan in enumerate(plans.select_related("patient").iterator(200)):
        context.report(done / total, f"Plan {done + 1:,} of {total:,}")
        complete(plan)
