from apps.accounts.models import User
from apps.deliveries import linking
from apps.deliveries.services import corrections, relinking
from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.machines.models import Machine
from apps.plans.models import Plan


@job("deliveries.link_plan", Queue.CPU, "Link earlier logs to a new plan")
def link_plan(context: Context, plan_id: int) -> None:
    relinking.relink(linking.fields_that_may_deliver(Plan.objects.get(pk=plan_id)))


@job("deliveries.relink", Queue.CPU, "Link logs to their plans")
def relink(context: Context, field_ids: list[int]) -> None:
    relinking.relink(field_ids)


@job("deliveries.reread_dynalogs", Queue.CPU, "Analyse Dynalogs with their linac's MLC")
def reread_dynalogs(context: Context, machine_id: int) -> None:
    corrections.reread_dynalogs(Machine.objects.get(pk=machine_id))


@job("deliveries.move_logs", Queue.CPU, "Move logs to another linac", optional=True)
def move_logs(context: Context, log_ids: list[int], machine_id: int, user_id: int, reason: str) -> None:
    user, step = User.objects.get(pk=user_id), relinking.LOGS_AT_ONCE
    for start in range(0, len(log_ids), step):
        context.report(start / len(log_ids), f"{start:,} of {len(log_ids):,} logs")
        corrections.move_logs(user, log_ids[start : start + step], Machine.objects.get(pk=machine_id), reason)
