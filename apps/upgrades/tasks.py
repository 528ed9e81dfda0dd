from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.upgrades import evidence, services


@job("upgrades.catch_up", Queue.CPU, "Weigh stored plans again after the upgrade")
def catch_up(context: Context) -> None:
    evidence.catch_up(context.report)


@job("upgrades.reread", Queue.CPU, "Read stored files again after the upgrade")
def reread(context: Context) -> None:
    services.reread_everything(context.report)
