"""Carries out a training run. Only the ML worker imports this."""

from dataclasses import replace

from django.conf import settings

from apps.predictions import dataset
from apps.registry.training import TrainingAttempt
from ml_engine.bundles import Bundle
from ml_engine.gpr.clinic import TriageGoal, train_clinic
from ml_engine.gpr.recipes import RECIPES


def train(work: TrainingAttempt) -> Bundle:
    run, asked = work.run, work.run.options
    work.context.report(0, "reading the results")
    bundle = train_clinic(
        dataset.examples(asked.device, run.created_at),
        TriageGoal(asked.device, asked.criteria, asked.limit_percent, asked.sensitivity_percent),
        replace(RECIPES[asked.recipe], use_mu=asked.use_mu),
        name=f"{'Demo' if settings.DEMO else 'Clinic'} model {run.pk}",
        checkpoints=work.checkpoints,
        progress=work.context.report,
        on_curves=work.show_curves,
        on_saved=work.pause_if_others_wait,
    )
    work.show_curves(bundle.card.data["losses"])
    return bundle
