from typing import Any
from zoneinfo import ZoneInfo

from apps.machine_qa.services import images, results
from apps.machines.models import Machine
from apps.plans.models import Plan


def follow_the_machine(machine: Machine, changed: set[str], **_: Any) -> None:
    if changed & {"name", "plan_name", "serial"}:
        images.find_linacs()
    if "mlc" in changed:
        images.analyse_again(images.fences_without_verdict(machine))


def analyse_with_plan(plan: Plan, **_: Any) -> None:
    if plan.uid:
        images.follow_plan(plan.uid)


def keep_clock_times(old: ZoneInfo, new: ZoneInfo, **_: Any) -> None:
    results.keep_clock_times(old, new)
