"""Re-hash every stored file, and check the audit chain against the head kept outside the database."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from apps.operations import encryption, services
from ml_engine.errors import InputError
from qaplatform.console import progress_printer


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--accept-head",
            metavar="REASON",
            help="after the database was knowingly put back to an earlier time",
        )
        parser.add_argument(
            "--private-key", type=Path, metavar="FILE", help="to mend the store from encrypted backups"
        )
        parser.add_argument("--json", action="store_true", help="print JSON and nothing else")

    def handle(self, *args: Any, **options: Any) -> None:
        key = encryption.read_private_key(path) if (path := options["private_key"]) else None
        if options["accept_head"]:
            services.accept_head(options["accept_head"])
        chore = services.check(progress_printer(), key)
        if options["json"]:
            self.stdout.write(json.dumps({"problem": chore.problem or None, **chore.details}))
        if chore.problem:
            raise InputError(f"The check failed: {chore.problem}.")
        if not options["json"]:
            self.stdout.write(f"Checked {chore.summary}. All is sound.")
