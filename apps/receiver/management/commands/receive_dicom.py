"""Run the DICOM receiver until interrupted; `up` does this for you."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from apps.receiver import selectors
from apps.receiver.daemon import Daemon


class Command(BaseCommand):
    help = __doc__
    requires_system_checks = []  # they load every page

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--check", action="store_true", help="only say whether it is listening as it should"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["check"] and (problem := selectors.problem()):
            raise CommandError(problem)
        self.stdout.write(f"DICOM receiver: {selectors.why_off() or selectors.listener()}")
        if not options["check"]:
            Daemon().run()
