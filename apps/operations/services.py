import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.template.defaultfilters import filesizeformat, pluralize
from django.utils import timezone

from apps.accounts.models import User
from apps.audit import chain
from apps.audit.services import record
from apps.core.db import lock
from apps.jobs import clock
from apps.jobs.models import Job, Standby
from apps.jobs.selectors import is_paused, refuse_if_paused, unfinished
from apps.jobs.services import enqueue, in_group
from apps.operations import backups, checker, selectors
from apps.operations.encryption import PrivateKey
from apps.operations.models import Chore
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from qaplatform import home
from qaplatform.console import cause

Kind = Chore.Kind
LISTED_HASHES = 100
RESUMED = "Resumed. The platform reads its folders, receives files, sends mail and backs up again."


@contextmanager
def _chore(kind: Kind) -> Iterator[Chore]:
    """Keeps the outcome, good or bad. Trouble with a disk or a tool becomes its ``problem``."""
    chore = Chore(kind=kind, started_at=timezone.now())
    try:
        yield chore
    except (InputError, OSError) as error:
        folder = getattr(error, "filename", None)
        chore.problem = f"{cause(error)}: {folder}" if folder else cause(error)
    chore.finished_at = timezone.now()
    with transaction.atomic():
        chore.save()
        record(None, f"{kind}.finished", f"{kind.label}: {chore.problem or chore.summary}", **chore.details)
        if not chore.problem:  # there is nothing left to retry
            Job.objects.filter(group=kind, state=Job.State.FAILED).update(state=Job.State.CANCELLED)


def _lost(hashes: list[str]) -> str:
    return f"{len(hashes):,} stored file{pluralize(hashes, ' is,s are')} missing or damaged" if hashes else ""


def _back_up_to_folder(progress: Progress) -> backups.WrittenBackup:
    made = backups.make_in_folder(backups.NIGHTLY, progress)
    backups.remove_old(made.path)
    return made


def back_up(progress: Progress, path: Path | None = None) -> Chore:
    """Back up to one file that holds everything, or without a path to the backup folder."""
    if not path:
        # A drill's copy may see the real installation's backup folder, and would push out its backups.
        refuse_if_paused()
    with _chore(Kind.BACKUP) as chore:
        made = backups.make(path, progress) if path else _back_up_to_folder(progress)
        size_bytes = made.path.stat().st_size
        originals = f"{made.originals:,} original{pluralize(made.originals)} {'in' if path else 'beside'} it"
        chore.summary = f"{made.path} ({filesizeformat(size_bytes)}), with {originals}"
        chore.problem = _lost(made.lost) and f"{_lost(made.lost)}; all else is in {made.path}"
        chore.details = {"path": str(made.path), "size_bytes": size_bytes, "lost": made.lost[:LISTED_HASHES]}
        if key := backups.public_key():
            chore.details["public_key"] = str(key)
        if not path:
            disk = shutil.disk_usage(settings.BACKUP_DIR)
            chore.details |= {
                "disk": {"free_bytes": disk.free, "total_bytes": disk.total},
                "on_data_disk": backups.is_on_data_disk(),
                "holds_clear_backups": backups.holds_clear_backups(),
            }
    return chore


def check(progress: Progress, private_key: PrivateKey | None = None) -> Chore:
    """Verify the audit chain and every stored file, and record the outcome."""
    with _chore(Kind.CHECK) as chore:
        trail = chain.verify(home.kept_audit_head())
        store = checker.check_store(progress, private_key)
        chore.summary = f"{store.files:,} originals and {trail.links:,} audit links"
        if store.repaired:
            chore.summary += f"; {len(store.repaired):,} damaged copies replaced from sound ones"
        broken = trail.problem and f"the audit trail is broken: {trail.problem}"
        chore.problem = "; ".join(filter(None, [broken, _lost(store.damaged)]))
        chore.details = {
            "head": trail.head,
            "damaged": store.damaged[:LISTED_HASHES],
            "repaired": store.repaired[:LISTED_HASHES],
        }
    return chore


@transaction.atomic
def accept_head(reason: str) -> None:
    """Replace the kept audit head, after the database was knowingly put back in time. This is recorded."""
    record(None, "audit.head_replaced", "Gave up the kept head", reason=reason, head=home.kept_audit_head())
    transaction.on_commit(lambda: home.keep_audit_head(chain.head()))


@transaction.atomic
def start(kind: Kind, by: User | None = None) -> Job:
    """Queue a backup or a check, unless one is under way."""
    if kind == Kind.BACKUP:
        refuse_if_paused()
    lock("chores")
    with in_group(kind):
        return unfinished(kind).first() or enqueue(f"operations.{kind}", by=by)


def start_if_due() -> None:
    """Queue the backup or check that is due, one at a time, so that a worker is always left for other work."""
    if is_paused():
        return
    for kind in Kind:
        if unfinished(kind).exists():
            return
        due_at = selectors.last_due_at(kind)
        if due_at and not Job.objects.filter(group=kind, created_at__range=clock.since(due_at)).exists():
            start(kind)
            return


@transaction.atomic
def pause() -> None:
    """Keep a restored copy from acting on the world until an administrator resumes it."""
    Standby.objects.get_or_create()
    # A nightly backup holds its own job as running.
    Job.objects.filter(group__in=Kind.values, state__in=Job.UNFINISHED).update(
        state=Job.State.CANCELLED, finished_at=timezone.now()
    )


@transaction.atomic
def resume(user: User | None) -> None:
    deleted, _ = Standby.objects.all().delete()
    if not deleted:
        raise InputError("The platform is not paused.")
    record(user, "platform.resumed", "Resumed the restored copy")
