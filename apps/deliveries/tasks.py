from apps.deliveries import linking, relinking
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.plans.models import Plan


@job("deliveries.link_plan", Queue.CPU, "Link earlier logs to a new plan")
def link_plan(context: Context, plan_id: int) -> None:
    relinking.relink(linking.fields_that_may_deliver(Plan.objects.get(pk=plan_id)))


@job("deliveries.relink", Queue.CPU, "Link logs to their plans")
def relink(context: Context, field_ids: list[int]) -> None:
    # These were matched on less than is now known, such as before their sidecar came.
    relinking.relink(field_ids, may_unlink=True)
