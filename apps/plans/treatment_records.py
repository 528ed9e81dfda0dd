"""Stores RT Treatment Records, and finds those whose plan has not arrived."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta, tzinfo

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import digest, record
from apps.core.db import lock
from apps.files.services import store
from apps.imaging.models import Patient
from apps.imaging.services import lock_patient, patient_with
from apps.plans.models import Plan, TreatmentRecord
from apps.plans.services import LINKING, lock_plans
from apps.plans.signals import evidence_changed, record_added
from ml_engine.delivery.treatment_record import RecordedBeam

IS_NEWS_FOR = timedelta(days=14)


def plans_of(row: TreatmentRecord) -> QuerySet[Plan]:
    return Plan.objects.filter(uid=row.plan_uid, patient=row.patient, merged_into=None)


def in_force(records: Iterable[TreatmentRecord]) -> list[TreatmentRecord]:
    """A record that comes again under its UID has been corrected. Give them oldest first."""
    return list({row.uid or row.key: row for row in records}.values())


def beams_given(records: Iterable[TreatmentRecord], zone: tzinfo) -> dict[RecordedBeam, TreatmentRecord]:
    """Each delivery once, with its first record: some systems give each export a new UID."""
    found: dict[RecordedBeam, TreatmentRecord] = {}
    for row in in_force(records):
        for beam in row.beams:
            found.setdefault(beam.in_zone(zone), row)
    return found


def with_has_plan() -> QuerySet[TreatmentRecord]:
    """Every record, with whether a plan of its UID and patient is stored."""
    plans = Plan.objects.alias(whose=Coalesce("patient_id", 0)).filter(
        uid=OuterRef("plan_uid"), whose=Coalesce(OuterRef("patient_id"), 0)
    )
    return TreatmentRecord.objects.annotate(has_plan=Exists(plans))


def uids_without_a_plan() -> list[str]:
    """The plan UIDs of the records whose plan is not stored. Asking once for each plan spares a look at each record."""
    named = TreatmentRecord.objects.order_by().values_list("plan_uid", "patient").distinct()
    return [uid for uid, _ in named.difference(Plan.objects.order_by().values_list("uid", "patient"))]


def lately_without_a_plan() -> QuerySet[TreatmentRecord]:
    return with_has_plan().filter(has_plan=False, received_at__gte=timezone.now() - IS_NEWS_FOR)  # type: ignore[misc]


def receive_record(data: bytes, by: User | None = None) -> tuple[str, bool]:
    """Store a record. Return its page, and whether it was new."""
    from ml_engine.formats.rtrecord import parse_record

    read = parse_record(data)
    key = digest(repr(replace(read, patient_id=Patient.key_for(read.patient_id), patient_name="")))
    with transaction.atomic():
        lock(LINKING)
        lock_patient(read.patient_id)
        if known := TreatmentRecord.objects.filter(key=key).first():
            return known.get_absolute_url(), False
        row = TreatmentRecord.objects.create(
            key=key,
            uid=read.uid,
            original=store(data),
            patient=patient_with(read.patient_id, read.patient_name),
            plan_uid=read.plan_uid,
            machine_name=read.machine_name,
            beams=read.beams,
            first_treatment_on=read.first_treatment_on,
            fractions_delivered=read.fractions_delivered,
        )
        record(
            by,
            "record.imported",
            f"Imported {row}",
            subject=row,
            patient=read.patient_id,
            sha256=row.original_id,
        )
        lock_plans(plan_ids := sorted(plans_of(row).values_list("pk", flat=True)))
        record_added.send(Plan, plan_ids=plan_ids)
        evidence_changed.send(Plan, plan_ids=plan_ids)
    return row.get_absolute_url(), True
