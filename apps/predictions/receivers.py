from typing import Any

from django.dispatch import receiver

from apps.deliveries.signals import fields_analysed
from apps.jobs.services import enqueue
from apps.machines.models import ServiceEvent
from apps.machines.signals import service_recorded, service_withdrawn
from apps.measurements.models import Measurement
from apps.plans.models import Plan
from apps.plans.signals import evidence_changed, plan_added
from apps.predictions import in_use, services
from apps.registry.models import ModelVersion, Task
from apps.registry.services import watch
from apps.registry.signals import status_changed


@receiver(plan_added)
def score_plan(plan: Plan, **_: Any) -> None:
    if not plan.is_stand_in:
        enqueue("predictions.score_plan", plan_id=plan.pk)


@receiver(fields_analysed)
def score_fields(field_ids: list[int], **_: Any) -> None:
    enqueue("predictions.score_fields", field_ids=field_ids)


@receiver(evidence_changed, sender=Measurement)
def watch_the_results(plan_ids: list[int], **_: Any) -> None:
    # Not only for a commissioned one: its signature may be committing now, blind to this result.
    if any(not version.shipped for version in in_use.scoring()):
        enqueue("predictions.monitor", plan_ids=plan_ids)


@receiver([service_recorded, service_withdrawn])
def watch_the_mlc(event: ServiceEvent, **_: Any) -> None:
    if event.kind == ServiceEvent.Kind.MLC:
        watch(Task.GPR)


@receiver(status_changed)
def follow_the_model(version: ModelVersion, **_: Any) -> None:
    if version.task == Task.GPR:
        services.follow_status(version)
