"""Makes backups while the platform runs.

An original is on disk before its row exists and is never removed. So the originals that one snapshot of the
database lists can be copied at leisure afterwards, and the two agree.
"""

import errno
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from apps.files import services as files
from apps.files.storage import require_folder
from apps.operations import archive, dumps, encryption
from apps.operations.encryption import PublicKey
from apps.operations.pools import pool_in
from ml_engine.errors import InputError
from ml_engine.progress import Progress, silent
from qaplatform import RELEASE, home

NIGHTLY = "nightly"
BEFORE_UPGRADE = "before-upgrade"
ABANDONED_AFTER_S = 20 * 3600


@dataclass(frozen=True)
class WrittenBackup:
    path: Path
    originals: int
    lost: list[str]  # missing or damaged in the store, so not in the backup


def public_key() -> PublicKey | None:
    """The key that new backups are encrypted to, or None."""
    return None if (text := settings.BACKUP_PUBLIC_KEY) in ("", "off") else PublicKey.from_str(text)


def is_on_data_disk() -> bool:
    return settings.BACKUP_DIR.stat().st_dev == home.private_dir().stat().st_dev


def holds_clear_backups() -> bool:
    """Whether the backup folder holds anything that is not encrypted."""
    return any(settings.BACKUP_DIR.glob("*Z.tar")) or pool_in(settings.BACKUP_DIR).folder.exists()


def _secrets() -> dict[str, str]:
    # A database's passwords stay with it: the one that is restored into has its own.
    names = {path.name for path in home.private_dir("secrets").iterdir()} | {"secret_key"}
    return {name: home.secret(name) for name in sorted(names) if not name.startswith(("database_", "."))}


def _refuse_forgotten_key(database: dumps.Snapshot) -> None:
    """A shell or a cron job that lacks the service's variables must not write patients' data in the clear."""
    earlier = database.earlier_backups()
    if not settings.BACKUP_PUBLIC_KEY and earlier and earlier[-1].get("public_key"):
        raise InputError(
            "backups have been encrypted, but QAPLATFORM_BACKUP_PUBLIC_KEY is not set here. "
            "Set it to the key, or to off"
        )


def make(path: Path, progress: Progress = silent, *, beside: bool = False) -> WrittenBackup:
    """Write a backup. With ``beside``, originals go in a folder that backups share, so each is copied once."""
    files.require_store()
    pool = pool_in(path.parent, key := public_key())
    scratch = home.private_dir() if key else path.parent  # the dump is in the clear
    with tempfile.TemporaryFile(dir=scratch) as dump:
        progress(0, "Copying the database")
        with dumps.snapshot() as database:
            _refuse_forgotten_key(database)
            originals = database.originals()
            manifest = archive.Manifest(
                release=RELEASE,
                made_at=timezone.now().isoformat(timespec="seconds"),
                postgres_major=database.major,
                audit_head=database.audit_head(),
                migrations=database.migrations(),
                rows=database.rows(),
                beside=originals if beside else [],
            )
            database.dump(dump, scratch)
        copied = pool.hashes() if beside else set()
        wanted, lost = [sha256 for sha256 in originals if sha256 not in copied], []
        with archive.writing(path, manifest, key) as backup:
            for done, sha256 in enumerate(wanted):
                progress(done / len(wanted), f"Copying original {done + 1:,} of {len(wanted):,}")
                if (packed := files.intact_copy(sha256)) is None:
                    lost.append(sha256)
                elif beside:
                    pool.put(sha256, packed)
                else:
                    backup.add(f"{archive.ORIGINALS}/{files.storage_name(sha256)}", packed)
            backup.add(archive.DUMP, dump)
            for name, value in _secrets().items():  # last, so that a draft on a share hardly ever holds them
                backup.add(f"{archive.SECRETS}/{name}", value.encode())
            if lost and not beside and path.exists() and path.stat().st_size:  # it may hold their last copies
                backup.path = path.with_stem(f"{path.stem}.incomplete")
    return WrittenBackup(backup.path, len(originals) - len(lost), lost)


def _need_backup_folder() -> None:
    """Make it, unless it has been on another disk: then it is a share, and that is not mounted."""
    folder = settings.BACKUP_DIR
    with dumps.snapshot() as database:
        here = [one for one in database.earlier_backups() if Path(one["path"]).parent == folder]
    if any(one.get("on_data_disk") is False for one in here):
        require_folder(folder)
        if is_on_data_disk() and not any(folder.iterdir()):  # the bare mount point
            words = (
                "The folder is empty and now on the data's disk; see that it is mounted, or put a file in it"
            )
            raise OSError(errno.ENODEV, words, str(folder))
    folder.mkdir(mode=0o700, exist_ok=True)


def make_in_folder(prefix: str, progress: Progress = silent) -> WrittenBackup:
    """Write a backup, named by its time, to the backup folder."""
    _need_backup_folder()
    for pattern in (".draft-*", f"{archive.ORIGINALS}*/??/.draft-*"):  # of a process that was killed
        for draft in settings.BACKUP_DIR.glob(pattern):
            if time.time() - draft.stat().st_mtime > ABANDONED_AFTER_S:
                shutil.rmtree(draft, ignore_errors=True)
    name = f"{prefix}-{timezone.now():%Y%m%dT%H%M%SZ}.tar{encryption.SUFFIX if public_key() else ''}"
    return make(settings.BACKUP_DIR / name, progress, beside=True)


def remove_old(newest: Path) -> None:
    """Keep only the last backup of each recent day, so that many in one day cannot push out last week's.

    Only this installation's own: after a loss, an empty one must not push out those that hold the data. They
    count in the order in which they were made, since a name can come from a clock that was wrong.
    """
    with dumps.snapshot() as database:
        names = [*(Path(one["path"]).name for one in database.earlier_backups()), newest.name]
    present = {path.name for path in settings.BACKUP_DIR.glob(f"{NIGHTLY}-*Z.tar*")}
    own = [name for name in names if name in present]
    last_by_day: dict[str, str] = {}
    for name in reversed(own):
        last_by_day.setdefault(name.partition("T")[0], name)
    for name in set(own) - set(list(last_by_day.values())[: settings.BACKUPS_KEPT]):
        (settings.BACKUP_DIR / name).unlink()
