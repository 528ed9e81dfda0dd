from datetime import timedelta

from django.db.models import Exists, Q, QuerySet
from django.db.models.functions import Greatest, Now

from apps.jobs import clock
from apps.jobs.handlers import HANDLERS
from apps.jobs.models import Job, Queue, Standby, Worker
from ml_engine.errors import InputError

SILENT_AFTER = timedelta(seconds=20)
HUNG_AFTER = timedelta(hours=1)
LATE_AFTER = timedelta(minutes=10)
PAUSED = "This restored copy is paused. An administrator can resume it under Status."


def is_paused() -> bool:
    """Whether this is a restored copy that no administrator has resumed yet."""
    return Standby.objects.exists()


def refuse_if_paused() -> None:
    if is_paused():
        raise InputError(PAUSED)


def startable() -> QuerySet[Job]:
    """The unfinished jobs, but for those that would take files into a paused copy."""
    held_back = Q(Exists(Standby.objects.all()), queue=Queue.INTAKE)
    return Job.objects.filter(~held_back, state__in=Job.UNFINISHED)


def live_workers() -> QuerySet[Worker]:
    # By the database's clock, which wrote it. A heartbeat from the future is no sign of life.
    return Worker.objects.filter(seen_at__range=(Now() - SILENT_AFTER, Now() + SILENT_AFTER))


def served_queues() -> set[str]:
    """The queues that have a live worker."""
    return {queue for queues in live_workers().values_list("queues", flat=True) for queue in queues}


def unfinished(group: str) -> QuerySet[Job]:
    return Job.objects.filter(group=group, state__in=Job.UNFINISHED)


def failed() -> QuerySet[Job]:
    """The failed jobs that need a person. Intake's show in their run instead, and the next run repeats them."""
    return Job.objects.filter(state=Job.State.FAILED).exclude(kind__startswith="intake.")


def silent_for(span: timedelta) -> QuerySet[Job]:
    """Running jobs that have neither begun nor reported progress within this time."""
    running = Job.objects.filter(state=Job.State.RUNNING).alias(
        heard_at=Greatest("started_at", "reported_at")
    )
    return running.exclude(heard_at__range=clock.within(span))


def hung() -> QuerySet[Job]:
    """The running jobs that have reported no progress for an hour."""
    return silent_for(HUNG_AFTER)


def _required() -> QuerySet[Job]:
    return Job.objects.filter(kind__in=[kind for kind, handler in HANDLERS.items() if not handler.optional])


def given_up() -> QuerySet[Job]:
    """The required jobs that were cancelled. The platform's results are not right until they are done."""
    return _required().filter(state=Job.State.CANCELLED)


def owed() -> QuerySet[Job]:
    """Required work that failed or was given up."""
    return _required().filter(state__in=[Job.State.FAILED, Job.State.CANCELLED])


def late() -> QuerySet[Job]:
    """The required jobs that are still unfinished after ten minutes."""
    return _required().filter(~Q(created_at__range=clock.within(LATE_AFTER)), state__in=Job.UNFINISHED)


def to_retry() -> QuerySet[Job]:
    return failed() | given_up()
