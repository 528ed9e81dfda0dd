"""Gives stored results their plan, on new evidence or a physicist's word."""

from collections.abc import Sequence
from copy import copy

from django.db import transaction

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
        linking.attach(one, plan, beam, f"chosen by {user}", book)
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
        record_result(
            user, "linked" if row.plan_id else "unlinked", row, beam=row.beam_id, evidence=row.link_evidence
        )


@transaction.atomic
def follow_plans(plan_ids: Sequence[int]) -> None:
    """Link again every result that these plans bear on, so that no link depends on what came first.

    Whoever changes a plan holds the LINKING lock.
    """
    names = Plan.objects.filter(pk__in=plan_ids).values_list("patient__key", "uid")
    keys, uids = ({name for name in column if name} for column in zip(*names, strict=True))
    # One query for each index: joined by OR, PostgreSQL reads the whole table.
    columns = {"patient_key": keys, "plan_uid": uids, "plan": plan_ids, "named_plan": plan_ids}
    stored = {
        row.pk: row
        for name, values in columns.items()
        for row in selectors.current().filter(**{f"{name}__in": values})
    }
    if not stored:
        return
    rows, book = [copy(row) for row in stored.values()], LimitBook()
    linking.find_plans([row for row in rows if row.link_evidence in linking.FOUND])
    chosen = [row for row in rows if row.link_evidence not in linking.FOUND]
    named = Plan.objects.in_bulk({row.named_plan_id or row.plan_id for row in chosen})
    for row in chosen:
        if (plan := named[row.named_plan_id or row.plan_id]).counts_for or row.named_plan_id:
            linking.attach(row, plan, row.beam if plan.pk == row.plan_id else None, row.link_evidence, book)

    def has_moved(row: Measurement) -> bool:
        """One that stays keeps the limits that it was judged by, unless it has no plan and may now fail."""
        before = stored[row.pk]
        is_stricter = not row.plan_id and row.tolerance_percent > before.tolerance_percent
        return row.plan_id != before.plan_id or row.course_in_doubt != before.course_in_doubt or is_stricter

    if moved := [row for row in rows if has_moved(row)]:
        _save_links(moved)
        announce([*moved, *(stored[row.pk] for row in moved)])
