"""Gives stored results their plan, on new evidence or a physicist's word."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import Q

from apps.accounts.models import User
from apps.machines.limits import LimitBook
from apps.measurements import linking, selectors
from apps.measurements.models import Measurement
from apps.measurements.services import announce, check_link, locked_current, record_result
from apps.plans.models import Beam, Plan
from ml_engine.errors import InputError


@transaction.atomic
def link(user: User, measurement: Measurement, plan: Plan, beam: Beam | None = None) -> Measurement:
    """A person settles a doubtful link, and with it that of the same measurement at other criteria."""
    row = locked_current(measurement)
    if not selectors.unlinked().filter(pk=row.pk).exists():
        raise InputError("That result is already linked. If the link is wrong, withdraw the result.")
    before = Measurement(plan_id=row.plan_id, patient_key=row.patient_key)
    check_link(row, plan, beam)
    rows, book = [row, *_same_analysis(row)], LimitBook()
    for one in rows:
        linking.attach(one, plan.merged_into or plan, beam, f"chosen by {user}", book)
    _save_links(rows, user)
    announce([before, row])
    return row


def _same_analysis(row: Measurement) -> list[Measurement]:
    # Two rows that name only a patient and a day may be of two plans.
    if not (row.comparison_id or (row.measured_at and (row.plan_name or row.plan_uid))):
        return []
    names = ("patient_key", "plan_name", "plan_uid", "field_name", "measured_at", "comparison_id", "plan_id")
    return list(
        selectors.unlinked().filter(**{name: getattr(row, name) for name in names}).exclude(pk=row.pk)
    )


def _save_links(rows: list[Measurement], user: User | None = None) -> None:
    Measurement.objects.bulk_update(rows, linking.LINK_COLUMNS, batch_size=200)
    for row in rows:
        record_result(user, "linked", row, beam=row.beam_id, evidence=row.link_evidence)


@transaction.atomic
def link_waiting(plan: Plan) -> None:
    """Link the results that were waiting for this plan. Whoever adds a plan holds the LINKING lock."""
    names = Q(patient_key=plan.patient.key) if plan.patient else Q(pk=None)
    if plan.uid:
        names |= Q(plan_uid=plan.uid)
    if rows := list(selectors.current().filter(names, plan=None)):
        linking.find_plans(rows)
        if linked := [row for row in rows if row.plan_id]:
            _save_links(linked)
            announce([*linked, *(Measurement(patient_key=row.patient_key) for row in linked)])


@transaction.atomic
def follow_merges(plan_ids: Iterable[int]) -> None:
    """Move the results of stand-ins to the plans that they turned out to be."""
    stand_ins = Plan.objects.filter(merged_into__in=plan_ids)
    moved = selectors.current().filter(plan__in=stand_ins)
    if rows := list(moved.select_related("plan__merged_into")):
        book = LimitBook()
        for row in rows:
            linking.attach(row, row.plan and row.plan.merged_into, None, row.link_evidence, book)
        _save_links(rows)
