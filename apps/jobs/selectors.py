from datetime import timedelta

from django.db.models import QuerySet
from django.db.models.functions import Now

from apps.jobs.models import Job, Worker

SILENT_AFTER = timedelta(seconds=20)


def live_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(seen_at__gt=Now() - SILENT_AFTER)


def served_queues() -> set[str]:
    return {queue for queues in live_workers().values_list("queues", flat=True) for queue in queues}


def unfinished(group: str) -> QuerySet[Job]:
    return Job.objects.filter(group=group, state__in=Job.UNFINISHED)


def failed() -> QuerySet[Job]:
    """Those that wait for a person. Intake's failures show in their run, and the next run makes them good."""
    return Job.objects.filter(state=Job.State.FAILED).exclude(kind__startswith="intake.")
