from apps.jobs.handlers import Context, job
from apps.jobs.models import Queue


@job("predictions.score_plan", Queue.ML, "Predict a plan's passing rates")
def score_plan(context: Context, plan_id: int) -> None:
    from apps.predictions import scoring

    scoring.score_plan(plan_id)


@job("predictions.score_fields", Queue.ML, "Predict delivered fields' passing rates")
def score_fields(context: Context, field_ids: list[int]) -> None:
    from apps.predictions import scoring

    scoring.score_fields(field_ids)
