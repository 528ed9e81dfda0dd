from typing import Any

from django.dispatch import receiver

from apps.jobs.services import enqueue
from apps.machines.signals import limits_changed
from apps.plans.signals import evidence_changed
from apps.registry.models import ModelVersion, Task
from apps.registry.signals import status_changed
from apps.review import services


@receiver(evidence_changed)
def follow_the_evidence(plan_ids: list[int], **_: Any) -> None:
    services.refresh(plan_ids)


@receiver(limits_changed)
def follow_the_limits(**_: Any) -> None:
    enqueue("review.refresh_open")


@receiver(status_changed)
def follow_the_model(version: ModelVersion, **_: Any) -> None:
    """Plans under treatment have followed at once; older ones on the worklist follow here."""
    if version.task == Task.GPR and version.scope:
        enqueue("review.refresh_open")
