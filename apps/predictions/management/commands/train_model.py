"""Train a passing-rate model on the clinic's measured results, and wait for it."""

import json
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from apps.jobs.models import Job, Queue
from apps.jobs.waiting import workers
from apps.predictions import dataset, services
from apps.registry.models import ModelVersion, Run
from ml_engine.criteria import LABELS, TG218
from ml_engine.errors import InputError
from ml_engine.gpr.calibration import Cutoff
from ml_engine.gpr.recipes import METHODS, RECIPES
from qaplatform.console import progress_printer


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--device", help="needed only when results come from several")
        parser.add_argument("--criteria", choices=LABELS, default=TG218.label, metavar="3%/2mm")
        parser.add_argument(
            "--limit", type=float, default=95.0, help="a result under this fails (default: 95)"
        )
        parser.add_argument("--sensitivity", type=float, default=95.0, help="percent of failures to catch")
        parser.add_argument("--recipe", choices=RECIPES, default="fine-tune")
        parser.add_argument("--mu", action="store_true", help="give the network each field's MU")
        parser.add_argument("--json", action="store_true", help="print JSON and nothing else")

    def handle(self, *args: Any, **options: Any) -> None:
        run = services.start_training(
            None,
            _device(options["device"], options["criteria"]),
            recipe=options["recipe"],
            use_mu=options["mu"],
            criteria=options["criteria"],
            limit_percent=options["limit"],
            sensitivity_percent=options["sensitivity"],
        )
        assert run.job
        with workers(Queue.ML) as running:
            running.wait(run.job.group, progress_printer(5))
        if not (version := Run.objects.get(pk=run.pk).version):
            raise InputError(Job.objects.get(pk=run.job.pk).error or "The training was cancelled.")
        self.stdout.write(json.dumps(_report(version)) if options["json"] else _words(version))


def _device(named: str | None, criteria: str) -> str:
    devices = {row["named"]: row["device_name"] for row in dataset.available() if row["criteria"] == criteria}
    if not devices:
        raise InputError(
            f"Too few results: none of a known plan has a device, a date and {criteria}, global, 10% cut-off."
        )
    if device := devices.get(named.lower()) if named else len(devices) == 1 and next(iter(devices.values())):
        return device
    raise InputError(f"Name a device with --device: {', '.join(devices.values())}.")


def _report(version: ModelVersion) -> dict[str, Any]:
    config, metrics = version.card.config, version.card.metrics
    return {
        "model": version.pk,
        "method": config["method"],
        "cutoff": config["cutoff"]
        | {"more_failures_needed": Cutoff(**config["cutoff"]).more_failures_needed},
        **{key: metrics[key] for key in ("triage", "test", "coverage")},
    }


def _words(version: ModelVersion) -> str:
    report, criteria = _report(version), version.card.config["criteria"]
    caught, spared = (
        f"{one['count']} of {one['total']}" for one in map(report["triage"].get, ("caught", "spared"))
    )
    own, median = (report["test"][key][criteria]["mae"] for key in (report["method"], "median"))
    lines = [
        f"{version}: {METHODS[report['method']]}.",
        f"On the latest patients it caught {caught} failures and spared {spared} measurements.",
        f"MAE {own:.2f} points at {criteria}, against {median:.2f} for the clinic's median.",
    ]
    if more := report["cutoff"]["more_failures_needed"]:
        lines.append(f"It can clear nothing until it is trained on {more} more failed plans.")
    return "\n".join([*lines, "It does nothing until a physicist commissions it, under Training."])
