from typing import Any

from django.dispatch import receiver

from apps.measurements import relinking
from apps.plans.models import Plan
from apps.plans.signals import evidence_changed, plan_added


@receiver(plan_added)
def link_waiting_results(plan: Plan, **kwargs: Any) -> None:
    relinking.link_waiting(plan)


@receiver(evidence_changed)
def follow_merged_stand_ins(sender: Any, plan_ids: list[int], **kwargs: Any) -> None:
    """This app is installed before those that judge plans, so they hear the same news after the move."""
    relinking.follow_merges(plan_ids)
