from typing import Any

from django.dispatch import receiver

from apps.deliveries.signals import fields_analysed
from apps.jobs.services import enqueue
from apps.plans.models import Plan
from apps.plans.signals import plan_added


@receiver(plan_added)
def score_plan(plan: Plan, **_: Any) -> None:
    if not plan.is_stand_in:
        enqueue("predictions.score_plan", plan_id=plan.pk)


@receiver(fields_analysed)
def score_fields(field_ids: list[int], **_: Any) -> None:
    enqueue("predictions.score_fields", field_ids=field_ids)
