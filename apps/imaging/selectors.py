from datetime import timedelta
from typing import Any

from django.db.models import Count, Max, Q, QuerySet
from django.utils import timezone

from apps.files.services import read
from apps.imaging.models import DicomFile, Patient, PlannedDose, StructureSet
from ml_engine.delivery.model import RTPlan
from ml_engine.errors import InputError
from ml_engine.patient.anatomy import Anatomy, Scanner
from ml_engine.patient.dose import Dose

UNCLAIMED_SHOWN_FOR = timedelta(days=7)
RECENT_CTS = 500


def anatomy_of(structure_set: StructureSet) -> Anatomy:
    return Anatomy.from_bytes(read(structure_set.anatomy_id or ""))


def anatomy_with_densities(structure_set: StructureSet) -> Anatomy:
    """Its anatomy as a dose calculation needs it. Earlier releases stored no scanner and no density overrides."""
    from ml_engine.formats.rtstruct import with_densities

    anatomy = anatomy_of(structure_set)
    if anatomy.scanner or not structure_set.file:
        return anatomy
    return with_densities(anatomy, read(structure_set.file.original_id), _a_slice(structure_set))


def scanner_of(structure_set: StructureSet) -> Scanner:
    from ml_engine.formats.ct import read_scanner

    return structure_set.known.scanner or read_scanner(_a_slice(structure_set))


def _a_slice(structure_set: StructureSet) -> bytes:
    return read(DicomFile.objects.get(pk=structure_set.known.slices[0]).original_id)


def recent_scanners() -> list[str]:
    """The names of the scanners that the latest CTs came from."""
    scanners = StructureSet.objects.order_by("-pk").values_list("facts__scanner", flat=True)[:RECENT_CTS]
    return sorted({Scanner(**one).name for one in scanners if one} - {""})


def planned_course(patient: Patient | None, plan: RTPlan, position: str) -> tuple[Dose, tuple[str, ...]]:
    """A plan's whole planned dose with notes on it, from however many files. InputError names what lacks.

    A dose that is sent again replaces the earlier one, so it is made of the newest files that suffice.
    """
    from ml_engine.formats.dicom_headers import Incomplete
    from ml_engine.formats.planned_dose import read_planned_dose

    files = doses_of(patient, refers_to=plan.uid) if plan.uid else []
    newest: list[bytes] = []
    errors: list[InputError] = []
    for file in reversed(files):
        newest.insert(0, read(file.original_id))
        try:
            return read_planned_dose(newest, plan, position)
        except InputError as error:
            errors.append(error)
    refusals = (error for error in errors if not isinstance(error, Incomplete))
    raise next(refusals, errors[-1] if errors else Incomplete("the plan's RT Dose is missing"))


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
