from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from django.db import transaction
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.files.services import store_all
from apps.intake import selectors
from apps.intake.models import Arrival, Folder, Run, SeenFile
from apps.intake.signals import run_finished
from apps.intake.sorting import SNIFF_BYTES, kind_of, parcels
from apps.jobs import clock
from apps.jobs.models import Job
from apps.jobs.selectors import PAUSED, is_paused, unfinished
from apps.jobs.services import enqueue, in_group, retry_owed
from apps.machines.models import Machine
from ml_engine.errors import InputError

BATCH = 25


def queue_arrivals(arrivals: Sequence[Arrival]) -> None:
    """Save them, and queue those that are ready. Call it inside the run's group."""
    Arrival.objects.bulk_create(arrivals)
    ready = [arrival.pk for arrival in arrivals if arrival.state == Arrival.State.RECEIVED]
    for start in range(0, len(ready), BATCH):
        enqueue("intake.process", arrival_ids=ready[start : start + BATCH])


@transaction.atomic
def folder_at(path: Path, machine: Machine) -> Folder:
    """The folder's row, which remembers its files. A new one is not read at night until someone asks."""
    lock("folders")
    folder = Folder.objects.filter(path=str(path)).first() or Folder(path=str(path), watched=False)
    if folder.watched and folder.machine and folder.machine != machine:
        raise InputError(f"{path} is the watched folder of {folder.machine}.")
    folder.machine = machine
    save_and_record(None, folder)
    return folder


@transaction.atomic
def read_folders(trigger: Run.Trigger, folders: Iterable[Folder], by: User | None = None) -> Run:
    if is_paused():
        raise InputError(PAUSED)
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
    with in_group(run.group):
        for folder in folders:
            enqueue("intake.read_folder", by=by, run_id=run.pk, folder_id=folder.pk)
    return run


@transaction.atomic
def run_now(by: User) -> Run:
    """Read every watched folder, unless a run is already doing so."""
    if is_paused():
        raise InputError(PAUSED)
    lock("runs")
    running = Run.objects.filter(
        trigger__in=[Run.Trigger.NIGHTLY, Run.Trigger.MANUAL], finished_at=None
    ).first()
    return running or read_folders(Run.Trigger.MANUAL, selectors.watched(), by)


@transaction.atomic
def start_if_due() -> Run | None:
    """The nightly run, if none has begun since it was last due. After downtime, one run catches up on all."""
    lock("runs")
    last = Run.objects.filter(trigger=Run.Trigger.NIGHTLY).first()
    has_run = last and selectors.last_due_at() <= last.started_at <= clock.horizon()
    if has_run or is_paused() or not (folders := selectors.watched()):
        return None
    retry_owed()
    return read_folders(Run.Trigger.NIGHTLY, folders)


def _receive(
    hashes: Mapping[str, str], kinds: Mapping[str, Arrival.Kind], run: Run, machine: Machine | None
) -> None:
    arrivals = [
        Arrival(
            run=run,
            machine=machine,
            name=(name := parcel.names[0]),
            kind=Arrival.Kind.LOG if parcel.is_log else kinds[name],
            files={name: hashes[name] for name in parcel.names},
        )
        for parcel in parcels(hashes)
    ]
    with in_group(run.group):
        queue_arrivals(arrivals)


def upload(
    files: Iterable[tuple[str, bytes]],
    machine: Machine | None,
    by: User | None,
    trigger: Run.Trigger = Run.Trigger.UPLOAD,
) -> Run:
    """Take files that were sent to us, one in memory at a time. On return they are safely stored."""
    hashes: dict[str, str] = {}
    kinds = {}
    for number, (name, data) in enumerate(files, 1):
        name = f"{number}/{name}" if name in hashes else name
        hashes |= store_all({name: data})
        kinds[name] = kind_of(name, data[:SNIFF_BYTES])
    if not hashes:
        raise InputError("No file was sent.")
    with transaction.atomic():
        run = Run.objects.create(trigger=trigger, by=by)
        record(by, "run.started", f"Sent {len(hashes)} file(s) as {run}", subject=run, files=hashes)
        _receive(hashes, kinds, run, machine)
    return run


def _stuck(arrival: Arrival) -> Arrival:
    if not (
        locked := Arrival.objects.select_for_update().filter(pk=arrival.pk, state__in=Arrival.STUCK).first()
    ):
        raise InputError("That file is no longer rejected or waiting.")
    return locked


@transaction.atomic
def retry(user: User, arrival: Arrival) -> Run:
    """Process the stored copy again, or read its folder again if there is no copy."""
    arrival = _stuck(arrival)
    record(user, "file.retried", f"Retried {arrival}", subject=arrival, file=arrival.name)
    if arrival.folder and not arrival.files:
        SeenFile.objects.filter(folder=arrival.folder, name=arrival.name).delete()
        return read_folders(Run.Trigger.RETRY, [arrival.folder], user)
    Arrival.objects.filter(pk=arrival.pk).update(state=Arrival.State.REPLACED)
    arrival.pk, arrival.state, arrival.cause, arrival.received_at = (
        None,
        Arrival.State.RECEIVED,
        "",
        timezone.now(),
    )
    arrival.run = Run.objects.create(trigger=Run.Trigger.RETRY, by=user)
    if arrival.folder:
        arrival.machine = arrival.folder.machine  # it may have been set since
    with in_group(arrival.run.group):
        queue_arrivals([arrival])
    return arrival.run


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
