"""Puts a backup into an empty database.

The database is marked as an unfinished restore before anything is written, and the mark goes after the last
check. No other command opens a marked database, and running the restore again finishes it.
"""

import shutil
import tempfile
from pathlib import Path

from django.db import transaction

from apps.audit.services import record
from apps.files import services as files
from apps.operations import archive, dumps, encryption, services
from apps.operations.encryption import PrivateKey
from apps.operations.models import Chore
from apps.operations.pools import pool_in
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from qaplatform import home
from qaplatform.launcher import installation, postgres, restore_mark
from qaplatform.launcher.restore_mark import Mark


class Backup:
    """A backup that is whole, and that this release can restore."""

    def __init__(self, path: Path, progress: Progress, private_key: PrivateKey | None = None) -> None:
        self.path, self.key = path, private_key if encryption.is_encrypted(path) else None
        self.manifest = manifest = archive.read_manifest(path, progress, self.key)
        self.pool = pool_in(path.parent, private_key=self.key)
        self.name = f"the backup of {manifest.made_at} (audit head {manifest.audit_head[:16]})"
        if installation.unknown_migrations(manifest.migrations):
            raise InputError(
                f"it was made by a later release ({manifest.release}); install that one to restore it"
            )
        if manifest.beside and not self.pool.folder.is_dir():
            raise InputError(f"it needs the folder '{self.pool.folder.name}' that was beside it")


def check_beside(backup: Backup, progress: Progress) -> None:
    """Check the originals that are kept beside a backup, which its checksum does not cover."""
    lost = 0
    for done, sha256 in enumerate(backup.manifest.beside):
        progress(done / len(backup.manifest.beside), "Checking originals")
        lost += not backup.pool.is_sound(sha256)
    if lost:
        raise InputError(f"{lost:,} of its originals are missing or damaged in {backup.pool.folder}")


def _refuse_unusable(backup: Backup, database: dumps.Snapshot, mark: Mark | None) -> None:
    if database.tables() and not (mark and mark.backup == backup.name):
        where = home.data_dir() if home.is_embedded() else "the database is not empty: it"
        holds = f"an unfinished restore of {mark.backup}" if mark else "an installation"
        raise InputError(
            f"{where} already holds {holds}, and restoring never overwrites one. "
            "Name a new QAPLATFORM_DATA_DIR, or an empty database"
        )
    if database.major < (needed := backup.manifest.postgres_major):
        raise InputError(f"it needs PostgreSQL {needed} or later, not {database.major}")


def _keep(sha256: str, packed: bytes | None) -> None:
    # A store that outlived its database is left as it is.
    if packed is not None and files.intact_copy(sha256) is None:
        files.put(sha256, packed)


def _load(backup: Backup, major: int, progress: Progress) -> None:
    """Write the originals and secrets, and then the database in one transaction."""
    total = max(backup.manifest.rows["files_storedfile"], 1)
    for done, sha256 in enumerate(backup.manifest.beside):
        progress(done / total, "Restoring originals")
        _keep(sha256, backup.pool.intact_copy(sha256))
    with tempfile.TemporaryFile(dir=home.private_dir()) as dump:
        for done, (name, file) in enumerate(archive.contents(backup.path, backup.key)):
            progress(min(done / total, 1), "Restoring originals")
            if name.startswith(archive.ORIGINALS):
                _keep(Path(name).stem, file.read())
            elif name.startswith(archive.SECRETS):
                home.replace_private(home.private_dir("secrets") / Path(name).name, file.read().decode())
            else:
                shutil.copyfileobj(file, dump)
        progress(1, "Restoring the database")
        dumps.load(dump, major)


def _compare_rows(manifest: archive.Manifest) -> None:
    with dumps.snapshot() as database:
        rows = database.rows()
    if short := [table for table, count in manifest.rows.items() if rows.get(table) != count]:
        raise InputError(f"these tables do not hold the rows that were backed up: {', '.join(short)}")


@transaction.atomic
def _take_over(manifest: archive.Manifest) -> None:
    services.pause()
    record(
        None,
        "backup.restored",
        f"Restored the backup of {manifest.made_at}",
        head=manifest.audit_head,
        head_before=home.kept_audit_head(),  # if it is later, the entries between were lost
    )
    home.keep_audit_head(manifest.audit_head)


def restore(backup: Backup, progress: Progress) -> Chore:
    """Restore a backup, and return the check of what was written. The installation is left paused."""
    with postgres.running(backup.manifest.postgres_major), installation.changing():
        mark = restore_mark.read()
        with dumps.snapshot() as database:
            _refuse_unusable(backup, database, mark)
            is_loaded = bool(database.tables())
        if not is_loaded:
            restore_mark.write(Mark(backup.name))
            _load(backup, database.major, progress)
        if not (mark and mark.rows_compared):  # only once, since migrating changes the counts
            _compare_rows(backup.manifest)
            restore_mark.write(Mark(backup.name, rows_compared=True))
        installation.migrate()
        _take_over(backup.manifest)
        check = services.check(progress)
        restore_mark.remove()
        return check
