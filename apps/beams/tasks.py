from typing import Any

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.registry.models import Task
from apps.registry.training import TrainingAttempt, trainer
from ml_engine.bundles import Bundle


@trainer(Task.BEAM, "beams.fit", "Fit a beam model", Queue.CPU)
def fit(work: TrainingAttempt) -> Bundle:
    from apps.beams.fitting import fit_beam

    return fit_beam(work.run.options.fit, work.context.report)


@job("beams.compare", Queue.CPU, "Hold beam models against new scans")
def compare(context: Context) -> dict[str, Any]:
    from apps.beams.fitting import compare_beams

    return {"compared": compare_beams(context)}
