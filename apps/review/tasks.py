from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.predictions.selectors import live_plans
from apps.review import selectors, services

PLANS_A_TRANSACTION = 25  # a signature waits for their locks


@job("review.refresh_open", Queue.CPU, "Check open plans against new limits or models")
def refresh_open(context: Context) -> None:
    """Those on the worklist, and accepted ones that a patient may still receive."""
    open_ids = selectors.worklist().values_list("plan_id", flat=True)
    plan_ids = sorted({*open_ids, *live_plans().values_list("pk", flat=True)})
    for start in range(0, len(plan_ids), PLANS_A_TRANSACTION):
        services.refresh(plan_ids[start : start + PLANS_A_TRANSACTION])
