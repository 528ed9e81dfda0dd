from django.db import transaction

from apps.intake import selectors, services
from apps.intake.folders import FolderReader
from apps.intake.models import Run
from apps.jobs.handlers import Context, job, periodic
from apps.jobs.models import Queue
from apps.jobs.services import enqueue_once


@job(selectors.READ_FOLDER_JOB, Queue.INTAKE, "Read a folder", optional=True)
def read_folder(context: Context, run_id: int, folder_id: int) -> dict[str, int]:
    if not (folder := selectors.folders_in_use().filter(pk=folder_id).first()):
        return {}
    return FolderReader(Run.objects.get(pk=run_id), folder, context.report).read()


@job("intake.process", Queue.CPU, "Read and check new files", optional=True)
def process(context: Context, arrival_ids: list[int]) -> None:
    from apps.intake import processing

    if context.job.attempts > 1 and len(arrival_ids) > 1:
        # If one file brought the worker down, it now takes no other with it.
        with transaction.atomic():
            for arrival_id in arrival_ids:
                enqueue_once("intake.process", arrival_ids=[arrival_id])
    else:
        processing.process(arrival_ids)


@periodic
def start_and_close_runs() -> None:
    services.start_if_due()
    for run_id in Run.objects.filter(finished_at=None).values_list("pk", flat=True):
        services.close_if_done(run_id)
