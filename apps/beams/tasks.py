from typing import Any

from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.registry.models import Task
from apps.registry.training import TrainingAttempt, trainer
from ml_engine.bundles import Bundle


@trainer(Task.BEAM, "beams.fit", "Fit a beam model", Queue.CPU)
def fit(work: TrainingAttempt) -> Bundle:
    from apps.beams.fitting import fit_beam
    from apps.beams.tuning import tune_beam

    options, progress = work.run.options, work.context.report
    return fit_beam(options.fit, progress) if options.fit else tune_beam(options.tuning, progress)


@job("beams.compare", Queue.CPU, "Hold beam models against new scans")
def compare(context: Context) -> dict[str, Any]:
    from apps.beams.fitting import compare_beams

    return {"compared": compare_beams(context)}
