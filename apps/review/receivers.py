from typing import Any

from apps.jobs.models import Job
from apps.jobs.services import enqueue, enqueue_unless_queued
from apps.policy.models import Draft, Policy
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


def preview_the_draft(draft: Draft, **_: Any) -> Job:
    return enqueue("review.preview_policy", by=draft.made_by, draft_id=draft.pk)


def follow_the_policy(**_: Any) -> None:
    enqueue("review.follow_policy")


def look_for_late_logs(**_: Any) -> None:
    if Policy.objects.exists():
        enqueue_unless_queued("review.look_for_late_logs")
