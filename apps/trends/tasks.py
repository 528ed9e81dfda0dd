from apps.jobs.handlers import Context, Pause, job, periodic
from apps.jobs.models import Queue
from apps.trends import services
from apps.trends.models import Stale


@job(services.CATCH_UP_JOB, Queue.CPU, "Bring the trends up to date", optional=True)
def catch_up(context: Context) -> None:
    marks = Stale.objects.count()
    while services.rebuild_next_quarter():
        context.report(max(1 - Stale.objects.count() / max(marks, 1), 0), "Summarising days")
        if context.should_pause():
            raise Pause


periodic(services.catch_up_if_due)
