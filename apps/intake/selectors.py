from collections import Counter
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from apps.deliveries.models import Field
from apps.intake.models import Arrival, Folder, Run
from apps.jobs import clock
from apps.jobs.models import Job
from apps.machines.selectors import clinic
from apps.predictions.models import Prediction

RUN_GRACE = timedelta(minutes=10)
RUN_TOO_LONG = timedelta(hours=2)


def watched() -> QuerySet[Folder]:
    return Folder.objects.filter(watched=True).select_related("machine")


def last_time_it_was(time_of_day: time, zone: ZoneInfo) -> datetime:
    """The latest moment, up to now, at which the clinic's clocks showed this time."""
    now = timezone.now()
    today = now.astimezone(zone).date()
    # In UTC, since times in one zone compare by the clock, which a change of summer time skips or repeats.
    moments = (
        datetime.combine(today - timedelta(days), time_of_day, zone).astimezone(UTC) for days in range(3)
    )
    return next(moment for moment in moments if moment <= now)


def last_due_at() -> datetime:
    settings = clinic()
    return last_time_it_was(settings.nightly_at, settings.zone)


def overdue_folders(grace: timedelta = RUN_GRACE) -> QuerySet[Folder]:
    """Watched folders that have been read, but not since the nightly run was due this long ago."""
    due_at = last_due_at()
    if timezone.now() - due_at <= grace:
        due_at -= timedelta(hours=25)
    return watched().filter(~Q(read_at__range=clock.since(due_at)), read_at__isnull=False)


def overlong_runs() -> QuerySet[Run]:
    return Run.objects.filter(finished_at=None).exclude(started_at__range=clock.within(RUN_TOO_LONG))


def is_behind() -> bool:
    """For health checks: a run does not end, or the nightly run has not read a folder."""
    return overlong_runs().exists() or overdue_folders(grace=RUN_TOO_LONG).exists()


def stuck() -> QuerySet[Arrival]:
    return Arrival.objects.filter(state__in=Arrival.STUCK)


def counts(run: Run) -> dict[str, int]:
    """A log with its sidecar or partner counts once."""
    grouped = run.arrivals.order_by().values_list("kind", "state").annotate(Count("pk"))
    states: Counter[str] = Counter()
    for _, state, count in grouped:
        states[state] += count
    fields = Field.objects.filter(
        log__in=run.arrivals.filter(state=Arrival.State.STORED, kind=Arrival.Kind.LOG).values("log")
    )
    readings = Job.objects.filter(group=run.group, kind="intake.read_folder")
    of_folders = sum(
        (Counter(result) for result in readings.values_list("result", flat=True) if result), Counter[str]()
    )
    folder_ids = [arguments["folder_id"] for arguments in readings.values_list("arguments", flat=True)]
    earlier = Counter(stuck().filter(folder__in=folder_ids).exclude(run=run).values_list("state", flat=True))
    return {
        "received": states.total() - states[Arrival.State.REPLACED],
        "treatment_fields": fields.count(),
        "predicted": Prediction.objects.filter(field__in=fields).values("field").distinct().count(),
        "imaging_logs": states[Arrival.State.IMAGING],
        "other_files": sum(count for kind, state, count in grouped if kind != "log" and state == "stored"),
        "duplicates": states[Arrival.State.DUPLICATE],
        "waiting": states[Arrival.State.WAITING] + earlier[Arrival.State.WAITING],
        "rejected": states[Arrival.State.REJECTED],
        "rejected_earlier": earlier[Arrival.State.REJECTED],
        "unchanged_files": of_folders["unchanged_files"],
        "ignored_files": of_folders["ignored_files"],
    }


COUNT_LABELS = {
    "received": "Files received",
    "treatment_fields": "Treatment fields",
    "predicted": "Fields scored",
    "imaging_logs": "Imaging logs",
    "other_files": "Plans and other files",
    "duplicates": "Duplicates",
    "waiting": "Waiting",
    "rejected": "Rejected",
    "rejected_earlier": "Rejected earlier, still unresolved",
    "unchanged_files": "Unchanged files",
    "ignored_files": "Files of no known kind",
}


def labelled_counts(run: Run) -> dict[str, int]:
    found = run.counts or counts(run)
    return {label: found[key] for key, label in COUNT_LABELS.items()}
