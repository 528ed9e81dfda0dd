from apps.deliveries import linking, services
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.plans.models import Plan


@job("deliveries.link_plan", Queue.CPU, "Link earlier logs to a new plan")
def link_plan(context: Context, plan_id: int) -> None:
    services.relink(linking.fields_that_may_deliver(Plan.objects.get(pk=plan_id)))


@job("deliveries.relink", Queue.CPU, "Link logs to their plans")
def relink(context: Context, field_ids: list[int]) -> None:
    services.relink(field_ids)
