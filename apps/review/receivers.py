from typing import Any

from apps.jobs.services import enqueue
from apps.registry.models import ModelVersion, Task
from apps.review import services


def follow_the_evidence(plan_ids: list[int], **_: Any) -> None:
    services.refresh(plan_ids)


def follow_the_limits(**_: Any) -> None:
    enqueue("review.refresh_open")


def follow_the_model(version: ModelVersion, **_: Any) -> None:
    """Plans under treatment have followed at once; older ones on the worklist follow here."""
    if version.task == Task.GPR and version.scope:
        enqueue("review.refresh_open")
