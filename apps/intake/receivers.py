from typing import Any

from django.dispatch import receiver

from apps.intake import services
from apps.jobs.handlers import job_finished
from apps.jobs.models import Job


@receiver(job_finished)
def close_run(job: Job, **_: Any) -> None:
    kind, _colon, run_id = job.group.partition(":")
    if kind == "run":
        services.close_if_done(int(run_id))
