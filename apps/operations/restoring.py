"""Puts a backup into an empty database. The database goes in last but whole, so a failed restore can be run again."""

from pathlib import Path

from django.db import transaction

from apps.audit.services import record
from apps.files import services as files
from apps.operations import archive, dumps, services
from apps.operations.backups import originals_beside
from apps.operations.models import Chore
from ml_engine.errors import InputError
from ml_engine.progress import Progress
from qaplatform import home
from qaplatform.launcher import installation, postgres


def examine(path: Path, progress: Progress) -> archive.Manifest:
    """Everything that can be known of a backup without restoring it."""
    manifest = archive.read_manifest(path, progress)
    if installation.unknown_migrations(manifest.migrations):
        raise InputError(
            f"it was made by a later release ({manifest.release}); install that one to restore it"
        )
    if manifest.beside and not Path(originals_beside(path).location).is_dir():
        raise InputError(f"it needs the folder '{archive.ORIGINALS}' that was beside it")
    return manifest


def check_beside(path: Path, manifest: archive.Manifest, progress: Progress) -> None:
    """The file's checksum does not cover the originals that are kept beside it."""
    pool, lost = originals_beside(path), 0
    for done, sha256 in enumerate(manifest.beside):
        progress(done / len(manifest.beside), "Checking originals")
        lost += files.sound_copy(sha256, pool) is None
    if lost:
        raise InputError(f"{lost:,} of its originals are missing or damaged in {pool.location}")


def _refuse_unusable(manifest: archive.Manifest) -> int:
    """The server's major version."""
    with dumps.snapshot() as database:
        if database.tables():
            where = f"{home.data_dir()} already holds an installation" if home.is_embedded() else ""
            raise InputError(
                f"{where or 'the database is not empty'}, and restoring never overwrites one. "
                "Name a new QAPLATFORM_DATA_DIR, or an empty database"
            )
        if database.major < manifest.postgres_major:
            raise InputError(f"it needs PostgreSQL {manifest.postgres_major} or later, not {database.major}")
        return database.major


def _keep(sha256: str, packed: bytes | None) -> None:
    # A store that outlived its database is left as it is.
    if packed is not None and files.sound_copy(sha256) is None:
        files.put(sha256, packed)


def _write_files(path: Path, manifest: archive.Manifest, progress: Progress) -> None:
    total = max(manifest.rows["files_storedfile"], 1)
    for done, sha256 in enumerate(manifest.beside):
        progress(done / total, "Restoring originals")
        _keep(sha256, files.sound_copy(sha256, originals_beside(path)))
    for done, (name, file) in enumerate(archive.contents(path)):
        progress(min(done / total, 1), "Restoring originals")
        if name.startswith(archive.ORIGINALS):
            _keep(Path(name).stem, file.read())
        elif name.startswith(archive.SECRETS):
            home.replace_private(home.private_dir("secrets") / Path(name).name, file.read().decode())


def restore(path: Path, progress: Progress) -> Chore:
    """Returns the check of what was written."""
    manifest = examine(path, progress)
    with postgres.running(manifest.postgres_major), installation.changing():
        major = _refuse_unusable(manifest)
        _write_files(path, manifest, progress)
        progress(1, "Restoring the database")
        for name, file in archive.contents(path):
            if name == archive.DUMP:
                dumps.load(file, major)
                break
        with dumps.snapshot() as database:
            rows = database.rows()
        if short := [table for table, count in manifest.rows.items() if rows.get(table) != count]:
            raise InputError(f"these tables do not hold the rows that were backed up: {', '.join(short)}")
        installation.migrate()
        with transaction.atomic():
            record(
                None,
                "backup.restored",
                f"Restored the backup of {manifest.made_at}",
                head=manifest.audit_head,
                head_before=home.kept_audit_head(),  # if it is later, the entries between were lost
            )
            home.keep_audit_head(manifest.audit_head)
        return services.check(progress)
