from typing import Any

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.jobs.services import enqueue
from apps.registry.models import Task
from apps.registry.training import TrainingAttempt, trainer
from apps.scans.models import ScanSet
from ml_engine.bundles import Bundle


@job("scans.correct", Queue.CPU, "Deconvolve scans", optional=True)
def correct(context: Context, set_id: int, again: bool) -> dict[str, Any]:
    from apps.scans.correcting import NoModelYet, correct_set

    try:
        return {"changed": correct_set(ScanSet.objects.get(pk=set_id), again, context.report)}
    except NoModelYet:
        building = enqueue("scans.build_and_correct", set_id=set_id, again=again)
        ScanSet.objects.filter(pk=set_id).update(job=building)
        return {"continued_by": building.pk}


@job("scans.build_and_correct", Queue.ML, "Build a chamber's model and deconvolve scans", optional=True)
def build_and_correct(context: Context, set_id: int, again: bool) -> dict[str, Any]:
    from apps.scans.correcting import correct_set

    return {"changed": correct_set(ScanSet.objects.get(pk=set_id), again, context.report, build=True)}


@trainer(Task.DECONVOLUTION, "scans.train", "Train a deconvolution model")
def train(work: TrainingAttempt) -> Bundle:
    from apps.scans.correcting import train_from_pairs

    return train_from_pairs(work.run.options.detector, work.run.options.pairs, work.context.report)
