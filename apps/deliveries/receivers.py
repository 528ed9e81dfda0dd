from typing import Any

from django.dispatch import receiver

from apps.jobs.services import enqueue
from apps.plans.models import Plan
from apps.plans.signals import plan_added


@receiver(plan_added)
def link_earlier_logs(plan: Plan, **_: Any) -> None:
    if not plan.is_stand_in:
        enqueue("deliveries.link_plan", plan_id=plan.pk)
