from collections import Counter
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from apps.deliveries.models import Field, Log
from apps.intake.models import COUNT_LABELS, Arrival, Folder, Run
from apps.jobs import clock
from apps.jobs.models import Job
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.predictions.models import Prediction

READ_FOLDER_JOB = "intake.read_folder"
RUN_GRACE = timedelta(minutes=10)
RUN_TOO_LONG = timedelta(hours=2)
NOT_COUNTED = (Arrival.State.REPLACED, Arrival.State.UNPACKED, Arrival.State.SKIPPED)


def folders_in_use() -> QuerySet[Folder]:
    return Folder.objects.filter(withdrawn_at=None)


def watched() -> QuerySet[Folder]:
    return Folder.objects.filter(watched=True).select_related("machine")


def latest_occurrence(time_of_day: time, zone: ZoneInfo) -> datetime:
    """The latest moment, up to now, at which the clinic's clocks showed this time."""
    now = timezone.now()
    today = now.astimezone(zone).date()
    # In UTC, since times in one zone compare by the clock, which a change of summer time skips or repeats.
    moments = (
        datetime.combine(today - timedelta(days), time_of_day, zone).astimezone(UTC) for days in range(3)
    )
    return next(moment for moment in moments if moment <= now)


def last_due_at() -> datetime:
    """When the nightly run was last due."""
    settings = clinic()
    return latest_occurrence(settings.nightly_at, settings.zone)


def overdue_folders(grace: timedelta = RUN_GRACE) -> QuerySet[Folder]:
    """Watched folders that have been read, but not since the nightly run was due this long ago."""
    due_at = last_due_at()
    if timezone.now() - due_at <= grace:
        due_at -= timedelta(hours=25)
    return watched().filter(~Q(read_at__range=clock.since(due_at)), read_at__isnull=False)


def overlong_runs() -> QuerySet[Run]:
    return Run.objects.filter(finished_at=None).exclude(started_at__range=clock.within(RUN_TOO_LONG))


def is_behind() -> bool:
    """Whether a run has gone on too long, or the nightly run has missed a folder."""
    return overlong_runs().exists() or overdue_folders(grace=RUN_TOO_LONG).exists()


def open_runs_of(folder: Folder) -> QuerySet[Run]:
    """Unfinished runs that read this folder, or that retry one of its files."""
    running = Run.objects.filter(finished_at=None)
    readings = Job.objects.filter(kind=READ_FOLDER_JOB, arguments__folder_id=folder.pk)
    return running.filter(
        Q(pk__in=[run.pk for run in running if readings.filter(group=run.group).exists()])
        | Q(Exists(Arrival.objects.filter(run=OuterRef("pk"), folder=folder)))
    )


def logs_from(folder: Folder) -> QuerySet[Log]:
    """The logs that were first stored from this folder."""
    brought = Arrival.objects.filter(folder=folder, state__in=[Arrival.State.STORED, Arrival.State.IMAGING])
    return Log.objects.filter(pk__in=brought.values("log"))


def logs_by_machine(folder: Folder) -> dict[Machine, int]:
    """How many of the folder's logs are stored under each machine."""
    found = dict(logs_from(folder).order_by().values_list("machine").annotate(Count("pk")))
    return {machine: found[machine.pk] for machine in Machine.objects.filter(pk__in=found)}


def stuck() -> QuerySet[Arrival]:
    """The files that are waiting or were rejected."""
    return Arrival.objects.filter(state__in=Arrival.STUCK)


def counts(run: Run) -> dict[str, int]:
    """A run's counts. A log with its sidecar or partner counts once, and an archive as the files in it."""
    grouped = run.arrivals.order_by().values_list("kind", "state").annotate(Count("pk"))
    states: Counter[str] = Counter()
    for _, state, count in grouped:
        states[state] += count
    fields = Field.objects.filter(log__in=run.arrivals.filter(state=Arrival.State.STORED).values("log"))
    readings = Job.objects.filter(group=run.group, kind=READ_FOLDER_JOB).order_by("pk")
    results = dict(readings.values_list("arguments__folder_id", "result"))  # each folder's latest
    earlier = Counter(stuck().filter(folder__in=results).exclude(run=run).values_list("state", flat=True))
    return {
        "received": states.total() - sum(states[state] for state in NOT_COUNTED),
        "treatment_fields": fields.count(),
        "predicted": Prediction.objects.filter(field__in=fields).values("field").distinct().count(),
        "imaging_logs": states[Arrival.State.IMAGING],
        "other_files": sum(count for kind, state, count in grouped if kind != "log" and state == "stored"),
        "duplicates": states[Arrival.State.DUPLICATE],
        "waiting": states[Arrival.State.WAITING] + earlier[Arrival.State.WAITING],
        "rejected": states[Arrival.State.REJECTED],
        "rejected_earlier": earlier[Arrival.State.REJECTED],
        "unchanged_files": sum(result["unchanged_files"] for result in results.values() if result),
        "ignored_files": states[Arrival.State.SKIPPED],
    }


def labelled_counts(run: Run) -> dict[str, int]:
    found = run.counts or counts(run)
    return {label: found[key] for key, label in COUNT_LABELS.items()}
