from typing import Any
from zoneinfo import ZoneInfo

from django.dispatch import receiver

from apps.deliveries import clock
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from apps.machines.signals import machine_changed, zone_changed
from apps.plans.models import Plan
from apps.plans.signals import plan_added


@receiver(plan_added)
def link_earlier_logs(plan: Plan, **_: Any) -> None:
    enqueue("deliveries.link_plan", plan_id=plan.pk)


@receiver(machine_changed)
def follow_the_mlc(machine: Machine, changed: set[str], **_: Any) -> None:
    if changed & {"mlc", "dynalog_leaf_scale"}:
        enqueue("deliveries.reread_dynalogs", machine_id=machine.pk)


@receiver(zone_changed)
def follow_the_clinics_zone(old: ZoneInfo, new: ZoneInfo, **_: Any) -> None:
    clock.keep_clock_times(old, new)
