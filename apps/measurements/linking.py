"""Which plan and beam a result belongs to. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta

from django.db.models import OuterRef, Prefetch, Q, Subquery, prefetch_related_objects

from apps.deliveries.selectors import fields
from apps.imaging.models import Patient
from apps.machines.limits import LimitBook
from apps.measurements.judging import verdict
from apps.measurements.models import BY_NAME_UNDATED, Measurement, ResultVerdict
from apps.plans.models import Beam, Plan
from ml_engine.identifiers import name_key, unpadded

# A patient's next course often reuses a plan's name, so a result waits no longer than this by name alone.
NAME_WAITS = timedelta(days=90)
RESAVED_WITHIN = timedelta(days=14)  # approving or exporting a plan after its measurement can move its date
BY_UID, BY_NAME = "plan UID", "patient ID and plan name"
FOUND = ("", BY_UID, BY_NAME, BY_NAME_UNDATED)  # any other evidence is a person's word
LINK_COLUMNS = [
    "plan",
    "beam",
    "named_plan",
    "link_evidence",
    "limit_criteria",
    "tolerance_percent",
    "action_percent",
    "verdict",
]


def load_beams(plans: Sequence[Plan]) -> None:
    beams = Beam.objects.only("plan_id", "number", "name", "technique")
    prefetch_related_objects(plans, Prefetch("beams", beams))


def find_plans(rows: Sequence[Measurement]) -> None:
    """Attach each row to the one plan that its UID, or its patient ID and plan name, point to."""
    keys, uids = {row.patient_key for row in rows}, {row.plan_uid for row in rows} - {""}
    patients = Patient.objects.filter(key__in=keys).values_list("pk", flat=True)
    known = Plan.objects.filter(Q(patient__in=list(patients)) | Q(uid__in=uids))
    first = fields().filter(plan=OuterRef("pk")).order_by("delivered_at").values("delivered_at")[:1]
    plans: list[Plan] = list(
        known.select_related("patient", "merged_into").annotate(first_delivered_at=Subquery(first))
    )
    load_beams(plans)
    by_id, by_uid, by_name = {plan.pk: plan for plan in plans}, defaultdict(list), defaultdict(list)
    for plan in plans:
        by_uid[plan.uid].append(plan)
        by_name[plan.patient.key if plan.patient else "", name_key(plan.label)].append(plan)

    book = LimitBook()
    for row in rows:
        # A patient ID alone is no evidence: the plan that was measured may not have arrived. Nor is a name,
        # against a UID that differs.
        if row.plan_uid:
            found, evidence = [plan for plan in by_uid[row.plan_uid] if same_patient(row, plan)], BY_UID
        else:
            named = (
                by_name[row.patient_key, name_key(row.plan_name)] if row.patient_key and row.plan_name else []
            )
            found = [plan for plan in named if _of_one_course(row, by_id.get(plan.merged_into_id or 0, plan))]
            evidence = BY_NAME if found else BY_NAME_UNDATED
            found = found or [plan for plan in named if _may_be_of_its_course(row, plan)]
        if len(found := _rivals(row, found)) == 1:
            attach(row, found[0], None, evidence, book)
        else:
            row.plan, row.beam, row.named_plan, row.link_evidence = None, None, None, ""
            _judge(row, found, book)


def _measured_on(row: Measurement) -> date:
    return (row.measured_at or row.recorded_at).date()


def _of_one_course(row: Measurement, plan: Plan) -> bool:
    """A plan without a date goes by when it was first seen."""
    first_seen = min(plan.received_at, getattr(plan, "first_delivered_at", None) or plan.received_at)
    is_older = (plan.planned_on or first_seen.date()) - _measured_on(row) > RESAVED_WITHIN
    return not is_older and plan.received_at - row.recorded_at <= NAME_WAITS


def _may_be_of_its_course(row: Measurement, plan: Plan) -> bool:
    """Whether only its late arrival speaks against an RT Plan, as when old plans and sheets are loaded."""
    is_dated = plan.planned_on or getattr(plan, "first_delivered_at", None)
    return not (is_dated or plan.is_stand_in) and plan.received_at - row.recorded_at <= NAME_WAITS


def _rivals(row: Measurement, named: list[Plan]) -> list[Plan]:
    """Leave out what is another of them under a second name, and what was planned after the measurement."""
    real_uids = {plan.uid for plan in named if not plan.is_stand_in}

    def is_second_name(plan: Plan) -> bool:
        if plan.counts_for in named:
            return True
        is_empty = not (plan.merged_into_id or getattr(plan, "first_delivered_at", None))
        return plan.is_stand_in and bool(real_uids) and (plan.uid in real_uids - {""} or is_empty)

    found = list(
        {plan.merged_into_id or plan.pk: plan for plan in named if not is_second_name(plan)}.values()
    )
    existing = [plan for plan in found if (plan.planned_on or date.min) <= _measured_on(row)]
    return existing or found


def same_patient(row: Measurement, plan: Plan) -> bool:
    """Or at least not known to differ. Spreadsheets drop leading zeros."""
    return not (row.patient_key and plan.patient) or unpadded(plan.patient.key) == unpadded(row.patient_key)


def attach(row: Measurement, plan: Plan | None, beam: Beam | None, evidence: str, book: LimitBook) -> None:
    """Count the row for the plan; or for the plan that it verifies, or that its logs turned out to deliver."""
    named = plan
    if plan and row.field_name:
        beam = beam or find_beam(row, plan, list(plan.beams.all()))
    while plan and (other := plan.counts_for):
        row.plan, row.beam = other, _beam_in(other, row, plan, beam)
        _judge(row, [other], book)
        is_failure = row.verdict not in (ResultVerdict.PASSED, ResultVerdict.NOT_JUDGED)
        if row.is_whole_plan and not is_failure and not _is_all_of(plan, other):
            break  # a pass of some fields must not pass the others
        plan, beam = other, row.beam
    row.plan, row.beam, row.link_evidence = plan, beam, evidence if plan else ""
    row.named_plan = named if named != plan else None
    _judge(row, [plan] if plan else [], book)


def _beam_in(other: Plan, row: Measurement, plan: Plan, beam: Beam | None) -> Beam | None:
    if row.is_whole_plan:
        return None
    beams, name = list(other.beams.all()), name_key(beam.name if beam else row.field_name)
    logged = (
        fields().filter(moves__stand_in=plan, plan=other).order_by().values_list("name", "beam").distinct()
    )
    delivered = {beam_id for field_name, beam_id in logged if name_key(field_name) == name}
    found = [one for one in beams if one.pk in delivered] or [
        one for one in beams if beam and name and name_key(one.name) == name
    ]
    return found[0] if len(found) == 1 else find_beam(row, other, beams)


def _is_all_of(plan: Plan, other: Plan) -> bool:
    """Whether measuring the whole of ``plan`` measured every beam of ``other``."""
    if not plan.is_stand_in:
        return len(plan.beams.all()) >= len(other.beams.all())
    if plan.uid and plan.uid == other.uid:
        return True
    if plan.patient_id and name_key(plan.label) == name_key(other.label):
        return True
    logged, own = fields().filter(plan=other).order_by(), "name" if other.is_stand_in else "beam"
    wanted = (
        set(logged.values_list(own, flat=True))
        if other.is_stand_in
        else {one.pk for one in other.beams.all()}
    )
    return wanted <= set(logged.filter(moves__stand_in=plan).values_list(own, flat=True))


def _judge(row: Measurement, plans: Sequence[Plan], book: LimitBook) -> None:
    """By the strictest limits of all that it may be about."""
    kinds = [
        (plan.machine_id, technique)
        for plan in plans
        for technique in sorted({one.technique for one in ([row.beam] if row.beam else plan.beams.all())})
        or [""]
    ]
    limits = max(
        (book.rates(machine_id, technique) for machine_id, technique in kinds or [(None, "")]),
        key=lambda one: (one.rate_tolerance_percent, one.rate_action_percent),
    )
    row.limit_criteria = limits.rate_criteria
    row.tolerance_percent, row.action_percent = limits.rate_tolerance_percent, limits.rate_action_percent
    row.verdict = verdict(row)


def find_beam(row: Measurement, plan: Plan, beams: list[Beam]) -> Beam | None:
    if row.beam_number is not None:
        # In a verification plan's images, the numbers are that plan's own.
        found = [beam for beam in beams if beam.number == row.beam_number and row.plan_uid == plan.uid]
    else:
        name = name_key(row.field_name)
        found = [beam for beam in beams if name_key(beam.name) == name] or [
            # "2" is beam 2, unless another beam is called something like "Field 2".
            beam
            for beam in beams
            if name in (str(beam.number), *(re.findall(r"\d+", beam.name)))
        ]
        if len(found) == 1 and name not in (name_key(found[0].name), str(found[0].number)):
            return None
    return found[0] if len(found) == 1 else None
