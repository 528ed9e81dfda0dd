"""Sorts plans' fields into their stored fractions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy

from django.db.models import Case, F, When

from apps.deliveries import selectors
from apps.deliveries.analysis import verdict_of
from apps.deliveries.models import Field, FieldVerdict, Fraction
from apps.deliveries.parts import Parts, Slot, slot_of
from apps.plans.models import Beam, Plan
from ml_engine.delivery.visits import NEW_FRACTION_AFTER, STILL_LEAVES

NO_PATIENT = ("MACHINE_QA", "SERVICE")  # plan intents

STOPPED_BEAM, STOPPED_SEQUENCE = ("interrupted", "resumed"), ("beams_not_started",)  # findings' codes
_FRACTION_COLUMNS = ["number", "started_at", "missing_beams", "is_surplus", "is_regular"]
_FIELD_COLUMNS = ["fraction_id", "is_repeat", "made_up", "verdict", "reason"]

Group = dict[Slot, Parts]  # one fraction's fields


def sort_into_fractions(plan_ids: Sequence[int]) -> None:
    """Bring these plans' fractions up to date, writing only what changed. Hold the plans' locks."""
    stored = Fraction.objects.filter(plan__in=plan_ids).order_by().in_bulk()
    beams: dict[int, list[Beam]] = defaultdict(list)
    fields: dict[int, list[Field]] = defaultdict(list)
    planned = Beam.objects.filter(plan__in=plan_ids).annotate(planned_fractions=F("plan__fractions"))
    treating = Plan.objects.filter(pk__in=plan_ids, is_verification=False).exclude(intent__in=NO_PATIENT)
    with_a_course = set(treating.values_list("pk", flat=True))
    for beam in planned.defer("signature", "model_input", "complexity"):
        beams[beam.plan_id].append(beam)
    # Reading every field's findings would cost more than all the rest.
    summary = Case(When(verdict=FieldVerdict.CLEAN, made_up=[], then=None), default="detail__summary")
    rows = selectors.fields().filter(plan__in=plan_ids).annotate(log_format=F("log__format"), summary=summary)
    for row in rows.order_by():
        fields[row.plan_id].append(row)
    before = {field.pk: _values(field, _FIELD_COLUMNS) for own in fields.values() for field in own}

    unclaimed, sorted_out = dict(stored), []
    for plan_id, own in fields.items():
        groups = _groups(own)
        surplus = _surplus(groups, beams[plan_id]) if plan_id in with_a_course else set()
        for index, group in enumerate(groups):
            fraction = _row_for(group, plan_id, unclaimed)
            fraction.number, fraction.is_surplus = index + 1, index in surplus
            _judge(fraction, group, beams[plan_id])
            sorted_out.append((fraction, group))

    kept = [fraction for fraction, _ in sorted_out if fraction.pk]
    changed = [
        one for one in kept if _values(one, _FRACTION_COLUMNS) != _values(stored[one.pk], _FRACTION_COLUMNS)
    ]
    Fraction.objects.bulk_create(fraction for fraction, _ in sorted_out if not fraction.pk)
    Fraction.objects.bulk_update(changed, _FRACTION_COLUMNS, batch_size=200)
    moved = []
    for fraction, group in sorted_out:
        for field in _fields(group):
            field.fraction_id = fraction.pk
            if _values(field, _FIELD_COLUMNS) != before[field.pk]:
                moved.append(field)
    Field.objects.bulk_create(
        moved, update_conflicts=True, unique_fields=["id"], update_fields=_FIELD_COLUMNS
    )
    if unclaimed:
        Fraction.objects.filter(pk__in=unclaimed).delete()


def _values(row: object, columns: Iterable[str]) -> list[object]:
    return [getattr(row, column) for column in columns]


def _fields(group: Group) -> list[Field]:
    return [field for parts in group.values() for field in parts.fields]


def _groups(fields: Iterable[Field]) -> list[Group]:
    """In time order. It also sets each field's ``is_repeat``."""
    groups: list[Group] = []
    unfinished: Group = {}
    last_at = None
    for field in sorted(fields, key=lambda field: field.place_in_time):
        slot, field.is_repeat = slot_of(field), False
        same_visit = last_at is not None and field.delivered_at - last_at <= NEW_FRACTION_AFTER
        last_at = field.delivered_at
        # The rest of a beam may come on a later day. A restart in the same visit adds to it too.
        if (parts := unfinished.pop(slot, None)) and (
            field.resumed or (same_visit and groups[-1].get(slot) is parts)
        ):
            parts.fields.append(field)
        else:
            if same_visit and slot in groups[-1]:
                field.is_repeat = _repeats(field, groups[-1][slot].fields[0])
            if not same_visit or slot in groups[-1]:
                groups.append({})
            parts = groups[-1][slot] = Parts([field])
        if not parts.is_complete:
            unfinished[slot] = parts
    return groups


def _repeats(field: Field, earlier: Field) -> bool:
    # A visit can open with the rest of an earlier day's beam, which makes today's no double.
    is_same_visit = field.delivered_at - earlier.delivered_at <= NEW_FRACTION_AFTER
    return is_same_visit and field.shape_id == earlier.shape_id


def _surplus(groups: Sequence[Group], beams: Sequence[Beam]) -> set[int]:
    """The indices of those beyond the course. By MU, so that the rest of a beam counts as no fraction of its own."""
    found = set()
    for beam in beams:
        course_mu = beam.course_mu or beam.mu * (beam.planned_fractions or math.inf)  # type: ignore[attr-defined]
        so_far_mu = 0.0
        for index, group in enumerate(groups):
            if parts := group.get(beam.pk):
                so_far_mu += parts.counted_mu
                if so_far_mu - course_mu > (parts.due_mu or beam.mu) / 2:
                    found.add(index)
    return found


def _row_for(group: Group, plan_id: int, unclaimed: dict[int, Fraction]) -> Fraction:
    """The row that one of its fields had, so that what is attached to a fraction outlasts a late log."""
    for field in _fields(group):
        if (row := unclaimed.get(field.fraction_id or 0)) and row.plan_id == plan_id:
            return copy(unclaimed.pop(row.pk))
    return Fraction(plan_id=plan_id)


def _missing(group: Group, beams: Sequence[Beam]) -> list[int]:
    def lacking(number: int) -> list[Beam]:
        return [beam for beam in beams if number in beam.fraction_groups and beam.pk not in group]

    numbers: set[int] = set()
    # A beam that several fraction groups share says least about which of them this is, so it goes last.
    for beam in sorted(beams, key=lambda beam: len(beam.fraction_groups)):
        if beam.pk in group and not numbers.intersection(beam.fraction_groups):
            numbers.add(min(beam.fraction_groups, key=lambda number: len(lacking(number))))
    # A Clinac writes a Dynalog only when its leaves move.
    unlogged = STILL_LEAVES if _fields(group)[0].log_format == "dynalog" else ()  # type: ignore[attr-defined]
    return sorted(
        {beam.pk for number in numbers for beam in lacking(number) if beam.technique not in unlogged}
    )


def _judge(fraction: Fraction, group: Group, beams: Sequence[Beam]) -> None:
    fields = _fields(group)
    fraction.started_at, fraction.missing_beams = fields[0].delivered_at, _missing(group, beams)
    is_complete = not fraction.missing_beams and all(parts.is_complete for parts in group.values())
    fraction.is_regular = is_complete and not (
        fraction.is_surplus or any(field.is_repeat for field in fields)
    )
    for parts in group.values():
        excused = {
            *(STOPPED_BEAM if parts.is_complete else ()),
            *(STOPPED_SEQUENCE if beams and is_complete else ()),
        }
        for field in parts.fields:
            if summary := field.summary:  # type: ignore[attr-defined]
                findings = summary.findings
                field.made_up = [one.code for one in findings if one.code in excused]
                left = [one for one in findings if one.code not in excused]
                field.verdict, field.reason = verdict_of(left, summary.not_assessed)
