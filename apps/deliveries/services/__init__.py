"""What follows any change to stored fields. New logs are in storing.py, and changes in relinking.py."""

from collections.abc import Iterable, Sequence

from django.db import transaction
from django.db.models import Min

from apps.audit.services import record
from apps.core.db import lock
from apps.deliveries import selectors, stand_ins
from apps.deliveries.fractions import sort_into_fractions
from apps.deliveries.models import Field, Log
from apps.deliveries.signals import fields_analysed, fields_set_aside
from apps.plans.models import Plan
from apps.plans.services import LINKING, lock_plans
from apps.plans.signals import evidence_changed, identity_changed


def announce(fields: Sequence[Field], regrouped: Iterable[int] = ()) -> None:
    """Tell the apps above of saved fields, and of the ``regrouped`` plans that fields have left or joined."""
    field_ids, regrouped = [field.pk for field in fields], set(regrouped)
    doubted = selectors.open_candidates().filter(field__in=field_ids).values_list("beam__plan", flat=True)
    plan_ids = sorted({field.plan_id for field in fields} | regrouped | set(doubted))
    lock_plans(plan_ids)
    _note_machines(fields)
    sort_into_fractions(plan_ids)
    if renamed := regrouped | _first_delivered(fields):
        identity_changed.send(Plan, plan_ids=sorted(renamed))
    if field_ids:
        fields_analysed.send(Field, field_ids=field_ids)
    evidence_changed.send(Plan, plan_ids=plan_ids)


def _note_machines(fields: Iterable[Field]) -> None:
    """A plan that names no known machine belongs to the one that delivers it."""
    for plan_id, machine_id in {
        (field.plan_id, field.machine_id) for field in fields if not field.plan.machine_id
    }:
        Plan.objects.filter(pk=plan_id, machine=None).update(machine_id=machine_id)


def _first_delivered(fields: Sequence[Field]) -> set[int]:
    """Plans without a date go by their first delivery: those for which that is among these fields."""
    times = {(field.plan_id, field.delivered_at) for field in fields if not field.plan.planned_on}
    firsts = Field.objects.filter(plan__in={plan_id for plan_id, _ in times}).values_list("plan_id")
    return {pk for pk, at in firsts.order_by().annotate(Min("delivered_at")) if (pk, at) in times}


@transaction.atomic
def mark_cut_short(log: Log, whole: Log | None = None) -> None:
    """Its file went on growing and is now stored ``whole``, so this start of it is no delivery of its own."""
    lock(LINKING)
    starts = {field.index: field.plan for field in log.fields.select_related("plan")}
    log.fields.update(cut_short=True, fraction=None)
    record(None, "log.cut_short", f"Set {log} aside: it is the start of a longer file", files=log.files)
    successors = whole.fields.filter(index__in=starts) if whole else []
    touched = stand_ins.follow(((field, starts[field.index]) for field in successors), on_evidence=True)
    announce([], touched | {plan.pk for plan in starts.values()})
    fields_set_aside.send(Field, field_ids=list(log.fields.values_list("pk", flat=True)))
