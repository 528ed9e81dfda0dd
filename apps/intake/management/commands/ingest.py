"""Run the nightly job on one folder and wait for it."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from apps.core.db import holding
from apps.intake import selectors, services
from apps.intake.models import Arrival, Folder, Run
from apps.intake.services import watching
from apps.jobs.models import Queue
from apps.jobs.waiting import workers
from apps.machines.services import machine_named
from ml_engine.errors import InputError
from qaplatform.console import progress_printer


def _read(folder: Folder) -> list[Run]:
    """Read the folder and wait. Returns this command's run, then any other that held files of the folder."""
    queues = Queue.INTAKE, Queue.CPU, Queue.ML  # dose is no part of a run, and follows it
    with holding(f"ingest:{folder.pk}", wait=False) as is_alone, workers(*queues) as running:
        # With no other `ingest` of this folder alive, an open run of one was cut short.
        own = (is_alone and services.resume_command(folder)) or services.read_folders(
            Run.Trigger.COMMAND, [folder]
        )
        runs = [own, *selectors.open_runs_of(folder).exclude(pk=own.pk)]
        for run in runs:
            running.wait(run.group, progress_printer())
            services.close_if_done(run.pk)
            run.refresh_from_db()
    return runs


def _remarks(folder: Folder, runs: list[Run]) -> Iterator[str]:
    named = Arrival.objects.filter(
        run__in=runs, folder=folder, state__in=[*Arrival.STUCK, Arrival.State.SKIPPED]
    )
    for name, state, cause in named.order_by("name").values_list("name", "state", "cause"):
        yield f"{name}: skipped, since {cause}" if state == Arrival.State.SKIPPED else f"{name}: {cause}"
    for run in runs:
        yield from run.problems
    folder.refresh_from_db()
    if folder.missing:
        yield from (f"{subfolder}: all its files are gone" for subfolder in folder.missing if subfolder)
        yield "If they were taken away on purpose, run this again with --forget-missing."
    for machine, count in selectors.logs_by_machine(folder).items():
        if machine != folder.machine:
            yield f"{count:,} earlier log(s) from here stay under {machine}. If that is wrong, move them under Folders."


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="FOLDER")
        parser.add_argument("--machine", required=True, metavar="NAME", help="added if it is new")
        parser.add_argument("--json", action="store_true", help="print the counts as JSON and nothing else")
        parser.add_argument(
            "--forget-missing",
            action="store_true",
            help="the files that the last run found missing were taken away on purpose",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        path = options["folder"].resolve()
        if not path.is_dir():
            raise InputError(
                f"{options['folder']}: {'not a folder' if path.exists() else 'the folder cannot be reached'}"
            )
        folder = watching.folder_at(path, machine_named(options["machine"]))
        if options["forget_missing"] and folder.missing:
            watching.forget_missing(None, folder, "Confirmed with ingest --forget-missing.")
        runs = _read(folder)

        for line in _remarks(folder, runs):
            print(line, file=sys.stderr)
        if options["json"]:
            self.stdout.write(json.dumps(runs[0].counts))
        else:
            for label, count in selectors.labelled_counts(runs[0]).items():
                self.stdout.write(f"{count:7,}  {label}")
        has_rejected = Arrival.objects.filter(
            run__in=runs, folder=folder, state=Arrival.State.REJECTED
        ).exists()
        if has_rejected or any(run.problems for run in runs):
            sys.exit(1)
