from datetime import timedelta
from typing import Any

from django.db.models import Count, Max, Q, QuerySet
from django.utils import timezone

from apps.files.services import read
from apps.imaging.models import DicomFile, Patient, PlannedDose, StructureSet
from ml_engine.patient.anatomy import Anatomy

UNCLAIMED_SHOWN_FOR = timedelta(days=7)


def anatomy_of(structure_set: StructureSet) -> Anatomy:
    return Anatomy.from_bytes(read(structure_set.anatomy_id or ""))


def possible_slices(structures: DicomFile) -> QuerySet[DicomFile]:
    """CT slices in a structure set's frame of reference, or in the series that it names."""
    named = Q(series_uid=structures.refers_to) if structures.refers_to else Q()
    return DicomFile.objects.filter(Q(frame_uid=structures.frame_uid) | named, modality="CT")


def doses_of(patient: Patient | None, **facts: Any) -> list[PlannedDose]:
    """The patient's planned doses that have these facts, oldest first."""
    key = patient.key if patient else ""
    return [
        dose
        for dose in PlannedDose.objects.filter(modality="RTDOSE", **facts)
        if Patient.key_for(dose.patient_id) == key
    ]


def files_without_structure_set() -> list[dict[str, Any]]:
    """Recent files whose structure set has not arrived, counted by patient and frame of reference."""
    claimed = DicomFile.objects.filter(modality="RTSTRUCT").values("frame_uid")
    recent = DicomFile.objects.filter(received_at__gt=timezone.now() - UNCLAIMED_SHOWN_FOR)
    files = recent.exclude(modality="RTPLAN").exclude(frame_uid__in=claimed).values("frame_uid", "patient_id")
    return [
        dict(row) for row in files.annotate(files=Count("pk"), last=Max("received_at")).order_by("-last")[:10]
    ]
