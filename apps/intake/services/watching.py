"""Which folders are read: adding, correcting and withdrawing them."""

from pathlib import Path

from django.db import transaction
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, save_and_record
from apps.core.db import lock
from apps.intake import selectors
from apps.intake.importers.logs import LogImporter
from apps.intake.listing import folders_above
from apps.intake.models import Arrival, Folder, SeenFile
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from ml_engine.errors import InputError

NOTHING_MISSING = "Nothing is missing from this folder."
WITHDRAWN = "This folder has been withdrawn. To read it again, add it anew."


def _locked(folder: Folder) -> Folder:
    lock("folders")
    stored = Folder.objects.select_for_update(no_key=True).get(pk=folder.pk)
    if stored.withdrawn_at:
        raise InputError(WITHDRAWN)
    return stored


def _take_stuck_files_again(folder: Folder) -> None:
    """They may have been refused for their linac, so the next run tries them under the new one."""
    stuck = selectors.stuck().filter(folder=folder)
    names = stuck.values_list(Coalesce("archive__name", "name"))
    SeenFile.objects.filter(folder=folder, name__in=names).delete()


@transaction.atomic
def save_folder(user: User | None, folder: Folder, reason: str = "") -> None:
    """Add a folder, or give it this path, machine and ``watched``."""
    lock("folders")
    if selectors.folders_in_use().filter(path=folder.path).exclude(pk=folder.pk).exists():
        raise InputError("That path is already listed.")
    if folder.pk:
        stored = _locked(folder)
        # Its files stay remembered, so a share that only moved is not read all over again.
        last_reading = stored if folder.path == stored.path else Folder()
        folder.read_at, folder.problem = last_reading.read_at, last_reading.problem
        folder.missing = last_reading.missing
        if folder.machine != stored.machine:
            _take_stuck_files_again(folder)
    save_and_record(user, folder, reason=reason, hidden=("missing",))


@transaction.atomic
def move_logs(user: User, folder: Folder, wrong_machine: Machine, reason: str) -> None:
    """Give the folder's own machine the logs that it brought under another."""
    log_ids = list(selectors.logs_from(folder).filter(machine=wrong_machine).values_list("pk", flat=True))
    # A sidecar or partner that comes late looks for its log among the arrivals of its own machine.
    Arrival.objects.filter(folder=folder, machine=wrong_machine, kind=LogImporter.kind).update(
        machine=folder.machine
    )
    enqueue(
        "deliveries.move_logs",
        by=user,
        log_ids=log_ids,
        machine_id=folder.machine_id,
        user_id=user.pk,
        reason=reason,
    )


@transaction.atomic
def folder_at(path: Path, machine: Machine) -> Folder:
    """The folder's row, which remembers its files. A new one is not read at night until someone asks."""
    lock("folders")
    folder = selectors.folders_in_use().filter(path=str(path)).first() or Folder(
        path=str(path), watched=False
    )
    if folder.watched and folder.machine and folder.machine != machine:
        raise InputError(f"{path} is the watched folder of {folder.machine}.")
    folder.machine = machine
    save_folder(None, folder)
    return folder


@transaction.atomic
def withdraw(user: User, folder: Folder, reason: str) -> None:
    """Stop reading a folder for good. It stays listed, and what it brought stays as it is."""
    folder = _locked(folder)
    folder.watched, folder.withdrawn_at, folder.withdrawn_reason = False, timezone.now(), reason
    folder.problem, folder.missing = "", []
    folder.save()
    record(user, "folder.withdrawn", f"Withdrew folder {folder}", subject=folder, reason=reason)


@transaction.atomic
def forget_missing(user: User | None, folder: Folder, reason: str) -> None:
    """Record that a folder's vanished files were taken away on purpose, and stop reporting them."""
    folder = _locked(folder)
    if not (missing := set(folder.missing)):
        raise InputError(NOTHING_MISSING)
    remembered = SeenFile.objects.filter(folder=folder)
    names = remembered.values_list("name", flat=True)
    gone = [name for name in names.iterator() if not missing.isdisjoint(folders_above(name))]
    remembered.filter(name__in=gone).delete()
    summary = f"Confirmed that {len(gone):,} file(s) were taken out of {folder} on purpose"
    record(user, "folder.emptied", summary, subject=folder, reason=reason, subfolders=folder.missing)
    Folder.objects.filter(pk=folder.pk).update(missing=[])
