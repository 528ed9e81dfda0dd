from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue
from apps.predictions import copies, monitoring
from apps.predictions.models import TrainingRun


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


@job("predictions.train", Queue.ML, "Train a passing-rate model")
def train(context: Context, run_id: int) -> None:
    from apps.predictions import training

    training.train(context, TrainingRun.objects.get(pk=run_id))


@job("predictions.monitor", Queue.CPU, "Compare new results with their predictions")
def monitor(context: Context, plan_ids: list[int] | None = None) -> None:
    monitoring.suspend_those_in_doubt()
    copies.announce(plan_ids or [])
