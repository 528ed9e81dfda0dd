"""Save the database, originals, models and secrets in one file. The platform can stay running."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from apps.operations import services
from ml_engine.errors import InputError
from qaplatform.console import progress_printer


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file", nargs="?", type=Path, metavar="FILE", help="without it, do what the nightly backup does"
        )
        parser.add_argument(
            "--replace", action="store_true", help="if FILE exists, once the new one is whole"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if path := options["file"] and options["file"].resolve():
            if not path.parent.is_dir():
                raise InputError(f"{path.parent}: there is no such folder")
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: name a file to write")
            if path.exists() and path.stat().st_size and not options["replace"]:
                raise InputError(f"{path}: it already exists; choose another name, or add --replace")
        chore = services.back_up(progress_printer(), path)
        if chore.problem:
            raise InputError(f"The backup failed: {chore.problem}.")
        self.stdout.write(f"Wrote {chore.result}")
