from typing import Any

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.jobs.services import enqueue
from apps.scans.models import ScanSet


@job("scans.correct", Queue.CPU, "Deconvolve scans")
def correct(context: Context, set_id: int, again: bool) -> dict[str, Any]:
    from apps.scans.correcting import NoModelYet, correct_set

    try:
        return {"changed": correct_set(ScanSet.objects.get(pk=set_id), again, context.report)}
    except NoModelYet:
        building = enqueue("scans.build_and_correct", set_id=set_id, again=again)
        ScanSet.objects.filter(pk=set_id).update(job=building)
        return {"continued_by": building.pk}


@job("scans.build_and_correct", Queue.ML, "Build a chamber's model and deconvolve scans")
def build_and_correct(context: Context, set_id: int, again: bool) -> dict[str, Any]:
    from apps.scans.correcting import correct_set

    return {"changed": correct_set(ScanSet.objects.get(pk=set_id), again, context.report, build=True)}


@job("scans.train", Queue.ML, "Train a deconvolution model")
def train(context: Context, detector: str, pairs: list[list[int]]) -> dict[str, Any]:
    from apps.scans.correcting import train_from_pairs

    return {"model": train_from_pairs(detector, pairs, context.job.requested_by, context.report).pk}
