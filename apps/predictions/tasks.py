from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.predictions import copies
from apps.registry.models import Task
from apps.registry.services import recheck_models
from apps.registry.training import TrainingAttempt, trainer
from ml_engine.bundles import Bundle


@job("predictions.score_plan", Queue.ML, "Predict a plan's passing rates")
def score_plan(context: Context, plan_id: int) -> None:
    score_plans(context, [plan_id])


@job("predictions.score_plans", Queue.ML, "Predict current plans' passing rates with a new model")
def score_plans(context: Context, plan_ids: list[int]) -> None:
    from apps.predictions import scoring

    scoring.score_plans(plan_ids)


@job("predictions.score_fields", Queue.ML, "Predict delivered fields' passing rates")
def score_fields(context: Context, field_ids: list[int]) -> None:
    from apps.predictions import scoring

    scoring.score_fields(field_ids)


@trainer(Task.GPR, "predictions.train", "Train a passing-rate model")
def train(work: TrainingAttempt) -> Bundle:
    from apps.predictions import training

    return training.train(work)


@job("predictions.monitor", Queue.CPU, "Compare new results with their predictions")
def monitor(context: Context, plan_ids: list[int] | None = None) -> None:
    recheck_models(Task.GPR)
    copies.announce(plan_ids or [])
