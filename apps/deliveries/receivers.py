from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import OuterRef, Subquery

from apps.core.db import same_clock_time
from apps.deliveries import plan_copies
from apps.deliveries.models import Field, Fraction, Log
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from apps.plans.models import Plan


def copy_beams(plan: Plan, beams: plan_copies.Beams = (), **_: Any) -> None:
    if beams:
        plan_copies.keep(plan, beams)


def link_earlier_logs(plan: Plan, **_: Any) -> None:
    enqueue("deliveries.link_plan", plan_id=plan.pk)


def follow_the_mlc(machine: Machine, changed: set[str], **_: Any) -> None:
    if changed & {"mlc", "dynalog_leaf_scale"}:
        enqueue("deliveries.reread_dynalogs", machine_id=machine.pk)


def keep_clock_times(old: ZoneInfo, new: ZoneInfo, **_: Any) -> None:
    """Varian logs state the time on the linac's clock and no zone, so they follow a correction of the clinic's."""
    logs = Log.objects.filter(has_own_time=True, format__in=["trajectory", "dynalog"])
    for rows in (Field.objects.filter(log__in=logs), logs):
        rows.update(delivered_at=same_clock_time("delivered_at", old, new))
    first = Field.objects.filter(fraction=OuterRef("pk")).order_by("delivered_at").values("delivered_at")[:1]
    Fraction.objects.filter(fields__log__in=logs).update(started_at=Subquery(first))
