from django.db.models.functions import Now

from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue
from apps.operations import checker, services
from apps.operations.models import Chore, Tick
from ml_engine.errors import InputError


def _summary(chore: Chore) -> str:
    if chore.problem:
        raise InputError(chore.problem)
    return chore.summary


@job("operations.backup", Queue.CPU, "Back up", optional=True)
def backup(context: Context) -> str:
    return _summary(services.back_up(context.report))


@job("operations.check", Queue.CPU, "Check the store and the audit trail", optional=True)
def check(context: Context) -> str:
    return _summary(services.check(context.report))


@periodic
def run_maintenance() -> None:
    Tick.objects.update_or_create(defaults={"at": Now()})
    services.start_if_due()
    checker.keep_head()
