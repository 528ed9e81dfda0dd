"""New logs are in storing.py, and changes of link in relinking.py. This is what else writes."""

from collections.abc import Iterable

from django.db import transaction

from apps.audit.services import record
from apps.deliveries.models import Field, Log
from apps.deliveries.signals import fields_analysed
from apps.plans.models import Plan
from apps.plans.signals import evidence_changed


def announce(field_ids: list[int], plan_ids: Iterable[int]) -> None:
    fields_analysed.send(Field, field_ids=field_ids)
    evidence_changed.send(Plan, plan_ids=sorted(set(plan_ids)))


def note_machines(fields: Iterable[Field]) -> None:
    """A plan that names no known machine belongs to the one that delivers it."""
    for plan_id, machine_id in {
        (field.plan_id, field.machine_id) for field in fields if not field.plan.machine_id
    }:
        Plan.objects.filter(pk=plan_id, machine=None).update(machine_id=machine_id)


@transaction.atomic
def mark_cut_short(log: Log) -> None:
    """Its file went on growing and is now stored whole, so this start of it is no delivery of its own."""
    plan_ids = sorted(set(log.fields.values_list("plan_id", flat=True)))
    log.fields.update(cut_short=True)
    record(None, "log.cut_short", f"Set {log} aside: it is the start of a longer file", files=log.files)
    evidence_changed.send(Plan, plan_ids=plan_ids)
