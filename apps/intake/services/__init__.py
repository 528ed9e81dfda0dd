from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.files.services import store
from apps.intake import selectors
from apps.intake.models import Arrival, Folder, Run, SeenFile
from apps.intake.signals import run_finished
from apps.intake.sorting import group_files, unused_name
from apps.jobs import clock, runner
from apps.jobs.models import Job
from apps.jobs.selectors import is_paused, refuse_if_paused, unfinished
from apps.jobs.services import enqueue, in_group, retry_owed
from apps.machines.models import Machine
from ml_engine.errors import InputError

LEAST_BATCH, MOST_BATCH = 25, 100
SHARE_OF_REST = 6


def batches(count: int) -> Iterator[slice]:
    """Large ones first, since each costs the same queries, and small ones last, so that workers end together."""
    start = 0
    while start < count:
        size = min(max((count - start) // SHARE_OF_REST, LEAST_BATCH), MOST_BATCH)
        yield slice(start, start + size)
        start += size


def queue_arrivals(arrivals: Sequence[Arrival], *, as_one_job: bool = False) -> None:
    """Save the arrivals, and queue jobs for those that are ready. Call it inside the run's job group."""
    Arrival.objects.bulk_create(arrivals)
    if ready := [arrival.pk for arrival in arrivals if arrival.state == Arrival.State.RECEIVED]:
        for batch in [slice(None)] if as_one_job else batches(len(ready)):
            enqueue("intake.process", arrival_ids=ready[batch])


def arrivals_of(hashes: Mapping[str, str], **origin: Any) -> list[Arrival]:
    """Unsaved arrivals for stored files, one for each file or for files that belong together."""
    return [
        Arrival(name=names[0], files={name: hashes[name] for name in names}, **origin)
        for names in group_files(hashes)
    ]


def supersede(folder: Folder, names: Sequence[str]) -> None:
    """Mark these files' earlier rejections, waits and skips as replaced, since they are being taken again."""
    earlier = Arrival.objects.filter(folder=folder, name__in=names)
    earlier.filter(state__in=[*Arrival.STUCK, Arrival.State.SKIPPED]).update(state=Arrival.State.REPLACED)


def supersede_rejected_copies(arrival_ids: Sequence[int]) -> None:
    """An upload that was rejected, such as for lack of its machine, is made good when the same files go in."""
    taken = Arrival.objects.filter(
        pk__in=arrival_ids, state__in=[Arrival.State.STORED, Arrival.State.IMAGING]
    )
    rejected = Arrival.objects.filter(state=Arrival.State.REJECTED, files__in=taken.values("files"))
    rejected.update(state=Arrival.State.REPLACED)


def _queue_reading(run: Run, folder: Folder) -> None:
    with in_group(run.group):
        enqueue(selectors.READ_FOLDER_JOB, by=run.by, run_id=run.pk, folder_id=folder.pk)


@transaction.atomic
def read_folders(trigger: Run.Trigger, folders: Iterable[Folder], by: User | None = None) -> Run:
    """Start a run, with a job for each of these folders."""
    refuse_if_paused()
    if not (folders := list(folders)):
        raise InputError("No folder is watched yet. An administrator adds them under Folders.")
    run = Run.objects.create(trigger=trigger, by=by)
    record(
        by,
        "run.started",
        f"Started {run} ({run.get_trigger_display()})",
        subject=run,
        folders=[one.path for one in folders],
    )
    for folder in folders:
        _queue_reading(run, folder)
    return run


def resume_command(folder: Folder) -> Run | None:
    """Take up the run of an `ingest` that was cut short, if there is one, and have it look for new files."""
    refuse_if_paused()
    runner.sweep()  # a reading that died is queued again, and then needs no second
    with transaction.atomic():
        cut_short = selectors.open_runs_of(folder).filter(trigger=Run.Trigger.COMMAND)
        run = cut_short.select_for_update(no_key=True).first()
        if (
            run
            and not unfinished(run.group)
            .filter(kind=selectors.READ_FOLDER_JOB, state=Job.State.QUEUED)
            .exists()
        ):
            _queue_reading(run, folder)
    return run


@transaction.atomic
def run_now(by: User) -> Run:
    """Read every watched folder, unless a run is already doing so."""
    refuse_if_paused()
    lock("runs")
    running = Run.objects.filter(
        trigger__in=[Run.Trigger.NIGHTLY, Run.Trigger.MANUAL], finished_at=None
    ).first()
    return running or read_folders(Run.Trigger.MANUAL, selectors.watched(), by)


@transaction.atomic
def start_if_due() -> Run | None:
    """Start the nightly run if none has begun since it was last due. After downtime, one run catches up."""
    lock("runs")
    last = Run.objects.filter(trigger=Run.Trigger.NIGHTLY).first()
    has_run = last and selectors.last_due_at() <= last.started_at <= clock.horizon()
    if has_run or is_paused() or not (folders := selectors.watched()):
        return None
    retry_owed()
    return read_folders(Run.Trigger.NIGHTLY, folders)


def upload(
    files: Iterable[tuple[str, bytes]],
    machine: Machine | None,
    by: User | None,
    trigger: Run.Trigger = Run.Trigger.UPLOAD,
) -> Run:
    """Take files that were sent to us, one in memory at a time. On return they are safely stored."""
    hashes: dict[str, str] = {}
    for name, data in files:
        hashes[unused_name(name, hashes)] = store(data).sha256
    if not hashes:
        raise InputError("No file was sent.")
    with transaction.atomic():
        run = Run.objects.create(trigger=trigger, by=by)
        record(by, "run.started", f"Sent {len(hashes)} file(s) as {run}", subject=run, files=hashes)
        with in_group(run.group):
            queue_arrivals(arrivals_of(hashes, run=run, machine=machine))
    return run


def _stuck(arrival: Arrival) -> Arrival:
    if not (
        locked := Arrival.objects.select_for_update().filter(pk=arrival.pk, state__in=Arrival.STUCK).first()
    ):
        raise InputError("That file is no longer rejected or waiting.")
    return locked


@transaction.atomic
def retry(user: User, arrival: Arrival) -> Run:
    """Process the stored copy again. Without one, unpack its archive or read its folder again."""
    arrival = _stuck(arrival)
    record(user, "file.retried", f"Retried {arrival}", subject=arrival, file=arrival.name)
    source = arrival if arrival.files else arrival.archive
    if not source:
        if not arrival.folder or arrival.folder.withdrawn_at:
            raise InputError("No copy of it was stored, and its folder is no longer read.")
        SeenFile.objects.filter(folder=arrival.folder, name=arrival.name).delete()
        return read_folders(Run.Trigger.RETRY, [arrival.folder], user)
    again = Q(pk=arrival.pk) | Q(archive=source, state__in=Arrival.STUCK)
    Arrival.objects.filter(again).update(state=Arrival.State.REPLACED)
    run = Run.objects.create(trigger=Run.Trigger.RETRY, by=user)
    kept = {name: getattr(source, name) for name in ("folder", "archive", "name", "files", "file_time")}
    # The folder may have been given its machine since.
    machine = source.folder.machine if source.folder else source.machine
    with in_group(run.group):
        queue_arrivals([Arrival(run=run, machine=machine, **kept)])
    return run


@transaction.atomic
def dismiss(user: User, arrivals: Iterable[Arrival], reason: str) -> None:
    """Take files off Today. Their stored copies stay."""
    for arrival in map(_stuck, arrivals):
        Arrival.objects.filter(pk=arrival.pk).update(state=Arrival.State.DISMISSED)
        record(
            user,
            "file.dismissed",
            f"Dismissed {arrival}",
            subject=arrival,
            reason=reason,
            file=arrival.name,
            cause=arrival.cause,
        )


@transaction.atomic
def close_if_done(run_id: int) -> None:
    """Once its last job has ended, keep the run's counts and what went wrong."""
    run = Run.objects.select_for_update(no_key=True).get(pk=run_id)
    if run.finished_at or unfinished(run.group).exists():
        return
    failed = Job.objects.filter(group=run.group).exclude(state=Job.State.DONE)
    run.problems = sorted({job.error or f"Cancelled: {job.title}" for job in failed})
    # Their job failed or was cancelled, and they must not pass for being on their way.
    unprocessed = run.arrivals.filter(state=Arrival.State.RECEIVED)
    for folder_id, files in unprocessed.exclude(folder=None).values_list("folder", "files"):
        SeenFile.objects.filter(folder=folder_id, name__in=files).delete()  # so the next run takes them again
    unprocessed.update(
        state=Arrival.State.REJECTED, cause=f"it was not processed: {' '.join(run.problems)}"[:500]
    )
    run.counts, run.finished_at = selectors.counts(run), timezone.now()
    run.save()
    record(
        None, "run.finished", f"{run.outcome}: {run}", subject=run, counts=run.counts, problems=run.problems
    )
    run_finished.send(Run, run=run)
