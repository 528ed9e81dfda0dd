"""Put a backup into a new data folder or an empty database, and verify what was written."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ml_engine.errors import InputError
from qaplatform.console import progress_printer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--dry-run", action="store_true", help="only check the backup")
    parser.add_argument("--private-key", type=Path, metavar="FILE", help="for an encrypted backup")


def run(args: Namespace) -> int:
    import django

    django.setup()
    from apps.operations import encryption, restoring

    key = encryption.read_private_key(args.private_key) if args.private_key else None
    try:
        backup = restoring.Backup(args.file, progress_printer(), key)
        if args.dry_run:
            restoring.check_beside(backup, progress_printer())
            release, made_at = backup.manifest.release, backup.manifest.made_at
            print(f"{args.file} matches its checksum. Release {release} made it at {made_at}.")
            return 0
        check = restoring.restore(backup, progress_printer())
    except InputError as error:
        raise InputError(f"{args.file}: {error}.") from error
    print("The copy is paused. Unless this is a drill, resume it under Status or with `qaplatform resume`.")
    if check.problem:
        raise InputError(f"{args.file} was restored, but {check.problem}.")
    print(f"Restored and verified {check.summary}.")
    return 0
