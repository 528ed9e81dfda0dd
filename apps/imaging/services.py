"""Files coming in, in any order and however often. ``assembly`` reads them once they are all here."""

from dataclasses import asdict
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.files.services import store
from apps.imaging.models import DicomFile, Patient, StructureSet
from apps.imaging.selectors import possible_slices
from apps.imaging.signals import dose_added, structure_set_added
from apps.jobs import clock
from apps.jobs.services import enqueue_unless_queued
from ml_engine.errors import InputError

# A structure set that does not list its slices cannot say when they are all here. A pause does.
SETTLE = timedelta(seconds=30)


def patient_with(identifier: str, name: str = "") -> Patient | None:
    """The patient with this ID, added if new; or none for an empty ID."""
    if not (key := Patient.key_for(identifier)):
        return None
    patient, _ = Patient.objects.get_or_create(
        key=key, defaults={"identifier": identifier.strip(), "name": name}
    )
    if name and not patient.name:
        patient.name = name
        patient.save(update_fields=["name"])
    return patient


def lock_patient(identifier: str) -> None:
    """Take turns at storing a patient's files, so that two that arrive together still find each other."""
    lock(f"patient-files:{Patient.key_for(identifier)}")


def locked(pk: int) -> StructureSet:
    """The structure set as it is now. Nothing else reads or freezes it until this transaction ends."""
    lock(f"structure-set:{pk}")
    return StructureSet.objects.get(pk=pk)


def freeze(structure_set: StructureSet) -> None:
    """Keep a ``locked`` structure set's anatomy as it is. Call it before storing a result that rests on it."""
    structure_set.is_frozen = True
    structure_set.save(update_fields=["is_frozen"])


@transaction.atomic
def request_reading(structure_set: StructureSet, by: User | None = None) -> None:
    """Queue the job that reads a structure set with its CT."""
    job = enqueue_unless_queued("imaging.read", by=by, structure_set=structure_set.pk)
    StructureSet.objects.filter(pk=structure_set.pk).update(job=job, due_at=None)


def read_settled() -> None:
    """Queue the reading of each structure set whose slices have stopped arriving."""
    for structure_set in StructureSet.objects.filter(clock.is_due("due_at", SETTLE)).defer("facts"):
        request_reading(structure_set)


@transaction.atomic
def receive_dicom(data: bytes, by: User | None = None) -> tuple[StructureSet | None, bool]:
    """Keep a CT slice, structure set or dose. Gives its latest structure set, if any, and whether it is new."""
    from ml_engine.formats.dicom_headers import identify

    if (header := identify(data)).modality == "RTPLAN":
        raise InputError("an RT Plan is stored as a plan")
    lock_patient(header.patient_id)
    known = DicomFile.objects.filter(fingerprint=header.fingerprint).first()
    file = known or DicomFile.objects.create(original=store(data), **asdict(header))
    if not known and file.modality == "RTSTRUCT":
        patient = patient_with(file.patient_id, file.patient_name)
        _add(by, label=file.label or "Unnamed", patient=patient, file=file)
    elif not known and file.modality == "RTDOSE":
        record(
            by,
            "dose.file_stored",
            f"Stored {file}",
            subject=file,
            patient=file.patient_id,
            sha256=file.original_id,
        )
        dose_added.send(DicomFile, dose=file)

    related = Q(file=file) if file.modality == "RTSTRUCT" else Q(file__frame_uid=file.frame_uid)
    if file.modality == "CT" and file.series_uid:
        related |= Q(file__refers_to=file.series_uid)
    found = list(StructureSet.objects.filter(related, replacement=None).select_related("file").defer("facts"))
    for structure_set in found if file.modality != "RTDOSE" else ():
        if not (known and structure_set.anatomy_id):
            _read_if_complete(structure_set, by)
    return found[-1] if found else None, not known


def _add(by: User | None, **columns: object) -> StructureSet:
    structure_set = StructureSet.objects.create(**columns)
    structure_set_added.send(StructureSet, structure_set=structure_set, by=by)
    return structure_set


def _read_if_complete(structure_set: StructureSet, by: User | None) -> None:
    assert structure_set.file
    row, listed = StructureSet.objects.filter(pk=structure_set.pk), set(structure_set.file.image_uids)
    if structure_set.is_frozen:
        request_reading(structure_set, by)
    elif not listed:
        waiting = "the structure set does not list its slices, so the CT is read once no more arrive"
        row.update(due_at=timezone.now() + SETTLE, waiting=waiting)
    elif missing := listed - set(possible_slices(structure_set.file).values_list("uid", flat=True)):
        row.update(waiting=f"the CT lacks {len(missing)} of the {len(listed)} slices of its structure set")
    else:
        request_reading(structure_set, by)
        row.update(waiting="")


@transaction.atomic
def receive_archive(data: bytes, label: str, by: User | None = None) -> StructureSet:
    """Store a case archive as a structure set, and queue its reading."""
    archive = store(data)
    lock(f"archive:{archive.pk}")
    structure_set = StructureSet.objects.filter(archive=archive).first()
    structure_set = structure_set or _add(by, label=label or "Unnamed", archive=archive)
    if not structure_set.anatomy_id:
        request_reading(structure_set, by)
    return structure_set


@transaction.atomic
def read_again(user: User, earlier: StructureSet) -> StructureSet:
    """Have its files read anew into another row. The earlier one, and all that rests on it, is kept."""
    lock_patient(earlier.patient_identifier)
    if not (earlier := locked(earlier.pk)).is_outdated:
        raise InputError("This case has already been read again, or would be read just as it is.")
    again = _add(user, label=earlier.label, patient=earlier.patient, file=earlier.file, replaces=earlier)
    request_reading(again, user)
    return again
