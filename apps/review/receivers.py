from datetime import datetime, time
from typing import TYPE_CHECKING, Any

from apps.jobs.models import Job
from apps.jobs.services import enqueue, enqueue_unless_queued
from apps.machines.selectors import clinic, today
from apps.plans.models import TreatmentRecord
from apps.policy.models import Draft, Policy
from apps.registry.models import ModelVersion, Task
from apps.review import services

if TYPE_CHECKING:
    from apps.intake.models import Run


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


def look_for_late_logs(run: "Run", **_: Any) -> None:
    """After the folders were read; or once a day, where files only come one by one."""
    if not (Policy.objects.exists() or TreatmentRecord.objects.exists()):
        return
    kind, midnight = "review.look_for_late_logs", datetime.combine(today(), time.min, clinic().zone)
    if run.trigger in run.OF_FOLDERS or not Job.objects.filter(kind=kind, created_at__gte=midnight).exists():
        enqueue_unless_queued(kind)
