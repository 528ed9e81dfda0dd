"""Which plan and beam a result belongs to. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Prefetch, Q, prefetch_related_objects

from apps.machines.limits import LimitBook
from apps.measurements.judging import verdict
from apps.measurements.models import Measurement
from apps.plans.models import Beam, Patient, Plan

# A patient's next course often reuses a plan's name, so a result waits no longer than this by name alone.
NAME_WAITS = timedelta(days=90)
RESAVED_WITHIN = timedelta(days=14)  # approving a plan after its measurement can move its date
LINK_COLUMNS = [
    "plan",
    "beam",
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
    known = Plan.objects.filter(Q(patient__in=list(patients)) | Q(uid__in=uids), merged_into=None)
    plans = list(known.select_related("patient"))
    load_beams(plans)
    by_uid, by_name = defaultdict(list), defaultdict(list)
    for plan in plans:
        by_uid[plan.uid].append(plan)
        by_name[plan.patient.key if plan.patient else "", plan.label.casefold()].append(plan)

    book = LimitBook()
    for row in rows:
        # A patient ID alone is no evidence: the plan that was measured may not have arrived. Nor is a name,
        # against a UID that differs.
        if row.plan_uid:
            found, evidence = [plan for plan in by_uid[row.plan_uid] if same_patient(row, plan)], "plan UID"
        else:
            named = (
                by_name[row.patient_key, row.plan_name.casefold()]
                if row.patient_key and row.plan_name
                else []
            )
            found, evidence = named, "patient ID and plan name"
        found = [plan for plan in found if not plan.is_stand_in] or found
        is_sure = len(found) == 1 and (row.plan_uid or _of_one_course(row, found[0]))
        attach(row, found[0] if is_sure else None, None, evidence, book)


def _of_one_course(row: Measurement, plan: Plan) -> bool:
    measured_on = (row.measured_at or row.recorded_at).date()
    is_older = plan.planned_on is not None and plan.planned_on - measured_on > RESAVED_WITHIN
    return not is_older and plan.received_at - row.recorded_at <= NAME_WAITS


def same_patient(row: Measurement, plan: Plan) -> bool:
    """Or at least not known to differ. Spreadsheets drop leading zeros."""
    return not (row.patient_key and plan.patient) or plan.patient.key.lstrip("0") == row.patient_key.lstrip(
        "0"
    )


def attach(row: Measurement, plan: Plan | None, beam: Beam | None, evidence: str, book: LimitBook) -> None:
    beams = list(plan.beams.all()) if plan else []
    row.plan, row.link_evidence = plan, evidence if plan else ""
    row.beam = beam or (find_beam(row, plan, beams) if plan and row.field_name else None)
    techniques = [row.beam.technique] if row.beam else sorted({one.technique for one in beams}) or [""]
    limits = max(
        (book.rates(plan.machine_id if plan else None, technique) for technique in techniques),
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
        name = row.field_name.casefold()
        found = [beam for beam in beams if beam.name.strip().casefold() == name] or [
            # "2" is beam 2, unless another beam is called something like "Field 2".
            beam
            for beam in beams
            if name in (str(beam.number), *(re.findall(r"\d+", beam.name)))
        ]
        if len(found) == 1 and name not in (found[0].name.strip().casefold(), str(found[0].number)):
            return None
    return found[0] if len(found) == 1 else None
