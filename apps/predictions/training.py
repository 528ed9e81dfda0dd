"""Carries out a training run. Only the ML worker imports this."""

import shutil
from dataclasses import replace

from django.conf import settings
from django.db import transaction

from apps.jobs.handlers import Context, Pause
from apps.jobs.models import Job
from apps.predictions import dataset
from apps.predictions.models import TrainingRun
from apps.registry.services import register
from ml_engine.gpr.clinic import Aim, train_clinic
from ml_engine.gpr.recipes import RECIPES


def train(context: Context, run: TrainingRun) -> None:
    def give_way() -> None:
        if context.should_pause():
            raise Pause

    def show(curves: object) -> None:
        TrainingRun.objects.filter(pk=run.pk).update(curves=curves)

    root = settings.DATA_DIR / "work" / "passing-rates"
    if not run.version_id:
        context.report(0, "reading the results")
        bundle = train_clinic(
            dataset.examples(run.device, run.created_at),
            Aim(run.device, run.criteria, run.limit_percent, run.sensitivity_percent),
            replace(RECIPES[run.recipe], use_mu=run.use_mu),
            name=f"{'Demo' if settings.DEMO else 'Clinic'} model {run.pk}",
            checkpoints=root / str(run.pk),
            progress=context.report,
            on_curves=show,
            on_saved=give_way,
        )
        with transaction.atomic():
            run.version, run.curves = register(bundle, run.requested_by), bundle.card.data["losses"]
            run.save(update_fields=["version", "curves"])
    # A cancelled or failed run keeps its checkpoints for a retry, until another run succeeds.
    for pk in TrainingRun.objects.exclude(job__state__in=Job.UNFINISHED, version=None).values_list(
        "pk", flat=True
    ):
        shutil.rmtree(root / str(pk), ignore_errors=True)
