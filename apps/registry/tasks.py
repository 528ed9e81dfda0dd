from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Job, Queue
from apps.jobs.services import enqueue
from apps.machines.selectors import today
from apps.registry import services
from apps.registry.models import Task


@job("registry.watch", Queue.CPU, "Hold signed models against their evidence")
def watch(context: Context, task: str, day: str) -> None:
    services.recheck_models(task)


@periodic
def watch_daily() -> None:
    for task in filter(services.is_recheck_due, Task.values):
        arguments = {"task": task, "day": today().isoformat()}
        if not Job.objects.filter(kind="registry.watch", arguments=arguments).exists():
            enqueue("registry.watch", by=None, **arguments)
