from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.review import selectors, services


@job("review.refresh_open", Queue.CPU, "Check open plans against new limits")
def refresh_open(context: Context) -> None:
    for plan_id in selectors.worklist().values_list("plan_id", flat=True):
        services.refresh([plan_id])
