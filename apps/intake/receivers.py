from typing import Any

from apps.intake import services
from apps.jobs.models import Job


def close_run(job: Job, **_: Any) -> None:
    kind, _colon, run_id = job.group.partition(":")
    if kind == "run":
        services.close_if_done(int(run_id))
