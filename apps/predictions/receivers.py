from typing import Any

from apps.jobs.services import enqueue
from apps.machines.models import ServiceEvent
from apps.measurements.models import Measurement
from apps.plans.models import Plan
from apps.predictions import in_use, services
from apps.registry.models import ModelVersion, Task
from apps.registry.services import recheck_models


def score_plan(plan: Plan, **_: Any) -> None:
    enqueue("predictions.score_plan", plan_id=plan.pk)


def score_fields(field_ids: list[int], **_: Any) -> None:
    enqueue("predictions.score_fields", field_ids=field_ids)


def rescore_after_dose_check(sender: type, plan_ids: list[int], **_: Any) -> None:
    # Not after scoring itself, or a damaged model would be tried for ever.
    if sender is Plan:
        services.follow_dose_checks(plan_ids)


def queue_monitoring(sender: type, plan_ids: list[int], **_: Any) -> None:
    # Not only for a commissioned one: its signature may be committing now, blind to this result.
    if sender is Measurement and any(not version.shipped for version in in_use.scoring()):
        enqueue("predictions.monitor", plan_ids=plan_ids)


def recheck_models_after_service(event: ServiceEvent, **_: Any) -> None:
    if event.kind == ServiceEvent.Kind.MLC:
        recheck_models(Task.GPR)


def rescore_after_status_change(version: ModelVersion, **_: Any) -> None:
    if version.task == Task.GPR:
        services.follow_status(version)
