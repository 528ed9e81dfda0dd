"""Training runs, for every kind of model. A kind only turns a run's options into a bundle."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record
from apps.jobs.handlers import Context, Pause, job
from apps.jobs.models import Job, Queue
from apps.jobs.services import enqueue, in_group
from apps.registry.kinds import RunOptions
from apps.registry.models import Run
from apps.registry.services import register
from ml_engine.bundles import Bundle


def checkpoints_of(run_id: int) -> Path:
    return settings.DATA_DIR / "work" / "training" / str(run_id)


@dataclass(frozen=True)
class TrainingAttempt:
    """What a trainer is given for one attempt at a run."""

    run: Run
    context: Context
    checkpoints: Path  # a private folder, which holds whatever an earlier attempt left there

    def pause_if_others_wait(self) -> None:
        """Call this after saving a checkpoint. If other jobs wait, the run stops here and resumes after them."""
        if self.context.should_pause():
            raise Pause

    def show_curves(self, curves: Any) -> None:
        """Save the losses so far, for the run's page."""
        Run.objects.filter(pk=self.run.pk).update(curves=curves)


Trainer = Callable[[TrainingAttempt], Bundle]
_JOB_KINDS: dict[str, str] = {}


def trainer(task: str, job_kind: str, title: str, queue: Queue = Queue.ML) -> Callable[[Trainer], Trainer]:
    """Declare, in an app's ``tasks.py``, the function that trains its kind of model."""

    def declare(train: Trainer) -> Trainer:
        _JOB_KINDS[task] = job_kind
        job(job_kind, queue, title, optional=True)(lambda context, run_id: _carry_out(train, context, run_id))
        return train

    return declare


@transaction.atomic
def start_run(user: User | None, task: str, options: RunOptions) -> Run:
    """Store a training run, and queue the job of its task's trainer."""
    run = Run.objects.create(task=task, stored_options=options.model_dump(mode="json"), requested_by=user)
    with in_group(f"training:{run.pk}"):
        run.job = enqueue(_JOB_KINDS[task], by=user, run_id=run.pk)
    run.save(update_fields=["job"])
    record(user, "training.started", f"Started {run}", subject=run, task=task, **run.stored_options)
    return run


def _carry_out(train: Trainer, context: Context, run_id: int) -> dict[str, Any]:
    run, folder = Run.objects.get(pk=run_id), checkpoints_of(run_id)
    if not run.version_id:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        bundle = train(TrainingAttempt(run, context, folder))
        with transaction.atomic():
            run.version = register(bundle, run.requested_by)
            run.save(update_fields=["version"])
    # A cancelled or failed run keeps its checkpoints for a retry, until another of its kind succeeds.
    ended = Run.objects.filter(task=run.task).exclude(job__state__in=Job.UNFINISHED, version=None)
    for pk in ended.values_list("pk", flat=True):
        shutil.rmtree(checkpoints_of(pk), ignore_errors=True)
    return {"model": run.version_id}
