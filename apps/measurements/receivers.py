from typing import Any

from django.dispatch import receiver

from apps.measurements import relinking
from apps.plans.signals import identity_changed


@receiver(identity_changed)
def follow_the_plans(plan_ids: list[int], **_: Any) -> None:
    relinking.follow_plans(plan_ids)
