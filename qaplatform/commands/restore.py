"""Put a backup into a new data folder or an empty database, and verify what was written."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ml_engine.errors import InputError
from qaplatform.console import progress_printer


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--dry-run", action="store_true", help="only check the backup")


def run(args: Namespace) -> int:
    import django

    django.setup()
    from apps.operations import restoring

    try:
        if args.dry_run:
            manifest = restoring.examine(args.file, progress_printer())
            restoring.check_beside(args.file, manifest, progress_printer())
            print(
                f"{args.file} matches its checksum. Release {manifest.release} made it at {manifest.made_at}."
            )
            return 0
        check = restoring.restore(args.file, progress_printer())
    except InputError as error:
        raise InputError(f"{args.file}: {error}.") from error
    if check.problem:
        raise InputError(f"{args.file} was restored, but {check.problem}.")
    print(f"Restored and verified {check.summary}.")
    return 0
