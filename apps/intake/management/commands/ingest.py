"""Run the nightly job on one folder and wait for it."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from apps.intake import selectors, services
from apps.intake.models import Arrival, Run
from apps.jobs.models import Queue
from apps.jobs.waiting import workers
from apps.machines.services import machine_named
from ml_engine.errors import InputError
from qaplatform.console import progress_printer


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="FOLDER")
        parser.add_argument("--machine", required=True, metavar="NAME", help="added if it is new")
        parser.add_argument("--json", action="store_true", help="print the counts as JSON and nothing else")

    def handle(self, *args: Any, **options: Any) -> None:
        path = options["folder"].resolve()
        if not path.is_dir():
            raise InputError(
                f"{options['folder']}: {'not a folder' if path.exists() else 'the folder cannot be reached'}"
            )
        folder = services.folder_at(path, machine_named(options["machine"]))
        with workers(*Queue) as running:
            run = services.read_folders(Run.Trigger.COMMAND, [folder])
            running.wait(run.group, progress_printer())
        services.close_if_done(run.pk)
        run.refresh_from_db()

        stuck = run.arrivals.filter(state__in=Arrival.STUCK).order_by("name")
        for line in [*(f"{arrival.name}: {arrival.cause}" for arrival in stuck), *run.problems]:
            print(line, file=sys.stderr)
        if options["json"]:
            self.stdout.write(json.dumps(run.counts))
        else:
            for label, count in selectors.labelled_counts(run).items():
                self.stdout.write(f"{count:7,}  {label}")
        if run.problems or run.counts["rejected"]:
            sys.exit(1)
