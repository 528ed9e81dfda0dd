"""Makes backups while the platform runs.

An original is on disk before its row exists and is never removed. So the originals that one snapshot of the
database lists can be copied at leisure afterwards, and the two agree.
"""

import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from apps.files import services as files
from apps.files.storage import DurableStorage
from apps.operations import archive, dumps
from ml_engine.progress import Progress, silent
from qaplatform import RELEASE, home

NIGHTLY = "nightly"
BEFORE_UPGRADE = "before-upgrade"
ABANDONED_AFTER_S = 20 * 3600


@dataclass(frozen=True)
class Made:
    path: Path
    originals: int
    lost: list[str]  # missing or damaged in the store, so not in the backup


def _secrets() -> dict[str, str]:
    # A database's passwords stay with it: the one that is restored into has its own.
    names = {path.name for path in home.private_dir("secrets").iterdir()} | {"secret_key"}
    return {name: home.secret(name) for name in sorted(names) if not name.startswith(("database_", "."))}


def originals_beside(path: Path) -> DurableStorage:
    return DurableStorage(location=path.parent / archive.ORIGINALS)


def make(path: Path, progress: Progress = silent, *, beside: bool = False) -> Made:
    """With ``beside``, originals go in a folder that backups share, so each is copied once."""
    pool = originals_beside(path)
    with tempfile.TemporaryFile(dir=path.parent) as dump:
        progress(0, "Copying the database")
        with dumps.snapshot() as database:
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
            database.dump(dump, path.parent)
        copied = {file.stem for file in Path(pool.location).glob("??/*.zst")} if beside else set()
        wanted, lost = [sha256 for sha256 in originals if sha256 not in copied], []
        with archive.writing(path, manifest) as backup:
            for name, value in _secrets().items():
                backup.add(f"{archive.SECRETS}/{name}", value.encode())
            backup.add(archive.DUMP, dump)
            for done, sha256 in enumerate(wanted):
                progress(done / len(wanted), f"Copying original {done + 1:,} of {len(wanted):,}")
                if (packed := files.sound_copy(sha256)) is None:
                    lost.append(sha256)
                elif beside:
                    files.put(sha256, packed, pool)
                else:
                    backup.add(f"{archive.ORIGINALS}/{files.storage_name(sha256)}", packed)
            if lost and not beside and path.exists() and path.stat().st_size:  # it may hold their last copies
                backup.path = path.with_stem(f"{path.stem}.incomplete")
    return Made(backup.path, len(originals) - len(lost), lost)


def make_in_folder(prefix: str, progress: Progress = silent) -> Made:
    settings.BACKUP_DIR.mkdir(mode=0o700, exist_ok=True)
    for draft in settings.BACKUP_DIR.glob(".draft-*"):  # of a backup that was killed
        if time.time() - draft.stat().st_mtime > ABANDONED_AFTER_S:
            shutil.rmtree(draft, ignore_errors=True)
    return make(settings.BACKUP_DIR / f"{prefix}-{timezone.now():%Y%m%dT%H%M%SZ}.tar", progress, beside=True)


def remove_old(own_names: set[str]) -> None:
    """Keep the newest of each day. By days, so that pressing the button often cannot push out last week's.

    Only this installation's own: after a loss, an empty one must not push out those that hold the data.
    """
    paths = sorted(path for path in settings.BACKUP_DIR.glob(f"{NIGHTLY}-*Z.tar") if path.name in own_names)
    newest_by_day = {path.name.partition("T")[0]: path for path in paths}
    for path in set(paths) - set(list(newest_by_day.values())[-settings.BACKUPS_KEPT :]):
        path.unlink()
