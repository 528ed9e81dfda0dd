"""Files coming in. ``assembly`` makes cases of them, and ``geometries`` predicts on those."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import PurePath
from typing import IO

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record
from apps.core.db import lock
from apps.dose.models import Case, DicomFile, Reference
from apps.files.services import store
from apps.jobs import clock
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.plans.services import patient_with
from ml_engine.errors import InputError
from ml_engine.formats.checks import clean_text

# A structure set that does not list its slices cannot say when they are all here. A pause does.
SETTLE = timedelta(seconds=30)


@dataclass(frozen=True)
class Received:
    modality: str
    is_new: bool
    patient_id: str
    case: Case | None  # none until a structure set that it belongs to has arrived


@dataclass
class Upload:
    cases: dict[int, Case] = field(default_factory=dict)
    stored: int = 0
    passed_over: int = 0
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        from ml_engine.formats.dicom_headers import NotOfACase

        try:
            yield
        except NotOfACase:
            self.passed_over += 1
        except InputError as error:
            self.errors.append(f"{PurePath(name).name}: {error}")


@transaction.atomic
def request_update(case: Case, by: User | None = None) -> None:
    """Have the case brought up to date with everything that this transaction can see."""
    # Holding a queued job's row keeps it from starting before this transaction commits.
    queued = Job.objects.filter(kind="dose.update", state=Job.State.QUEUED, arguments={"case": case.pk})
    case.job = queued.select_for_update().first() or enqueue("dose.update", by=by, case=case.pk)
    Case.objects.filter(pk=case.pk).update(job=case.job, due_at=None)


def keep_dicom(data: bytes) -> tuple[DicomFile, bool]:
    from ml_engine.formats.dicom_headers import identify

    facts = asdict(identify(data))
    if known := DicomFile.objects.filter(fingerprint=facts["fingerprint"]).first():
        return known, False
    defaults = facts | {"original": store(data)}
    return DicomFile.objects.get_or_create(fingerprint=facts["fingerprint"], defaults=defaults)


@transaction.atomic
def receive_dicom(data: bytes, by: User | None = None) -> Received:
    """Keep a CT slice, structure set, plan or dose. A case is assembled once it is complete, in whatever
    order its files come and however often. Raises InputError for any other file."""
    file, is_new = keep_dicom(data)
    # Without it, a CT's last two slices could each miss the other.
    lock(f"dose-files:{file.patient_id.casefold()}")
    if is_new and file.modality == "RTSTRUCT":
        patient = patient_with(file.patient_id, file.patient_name)
        _record(by, Case.objects.create(label=file.label or "Unnamed", patient=patient, structure_set=file))
    elif is_new and file.modality != "CT":
        summary, sha256 = f"Stored {file}", file.original_id
        record(by, "dose.file_stored", summary, subject=file, patient=file.patient_id, sha256=sha256)

    related = Q(structure_set__frame_uid=file.frame_uid) | Q(structure_set__uid=file.refers_to)
    if file.modality == "CT" and file.series_uid:
        related |= Q(structure_set__refers_to=file.series_uid)
    cases = Case.objects.filter(Q(structure_set=file) if file.modality == "RTSTRUCT" else related)
    found = list(cases.select_related("structure_set").defer("facts", "suggestions").order_by("pk"))
    for case in found:
        if is_new or not case.anatomy_id:
            _update_if_complete(case, by)
    return Received(file.modality, is_new, file.patient_id, found[-1] if found else None)


def _record(by: User | None, case: Case) -> None:
    sha256 = case.structure_set.original_id if case.structure_set else case.archive_id
    record(
        by, "dose.case_added", f"Added {case}", subject=case, patient=case.patient_identifier, sha256=sha256
    )


def possible_slices(structures: DicomFile) -> QuerySet[DicomFile]:
    """Those in its frame of reference, and those of the series that it names, whose other frame is a fault."""
    named = Q(series_uid=structures.refers_to) if structures.refers_to else Q()
    return DicomFile.objects.filter(Q(frame_uid=structures.frame_uid) | named, modality="CT")


def _update_if_complete(case: Case, by: User | None) -> None:
    structures = case.structure_set
    assert structures
    if case.setup_id:  # its CT is settled
        request_update(case, by)
        return
    if not (listed := set(structures.image_uids)):
        waiting = "the structure set does not list its slices, so the CT is read once no more arrive"
        Case.objects.filter(pk=case.pk).update(due_at=timezone.now() + SETTLE, waiting=waiting)
        return
    missing = len(listed - set(possible_slices(structures).values_list("uid", flat=True)))
    case.waiting = f"the CT lacks {missing} of the {len(listed)} slices of its structure set" * bool(missing)
    case.save(update_fields=["waiting"])
    if not missing:
        request_update(case, by)


def update_settled() -> None:
    for case in Case.objects.filter(clock.is_due("due_at", SETTLE)):
        request_update(case)


def upload(user: User | None, files: Iterable[tuple[str, IO[bytes]]]) -> Upload:
    """DICOM files, case archives with their ``NAME_C<k>.npz`` plans, and zips of either.

    A bad file is reported and the others are kept.
    """
    from ml_engine.formats.case_sources import archive_kind, is_zip, zip_readers
    from ml_engine.formats.dicom import MAX_BYTES

    outcome = Upload()
    archives: dict[str, Case] = {}
    plans: dict[str, str] = {}

    def take(name: str, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise InputError(f"the file is larger than {MAX_BYTES >> 20} MB")
        stem, kind = name.removesuffix(PurePath(name).suffix), is_zip(data) and archive_kind(io.BytesIO(data))
        if kind == "case":
            case = _add_archive(user, clean_text(PurePath(stem).name), data)
            archives[stem] = outcome.cases[case.pk] = case
        elif kind == "plan":
            plans[stem] = store(data).pk
        elif kind:
            raise InputError("it is a zip inside a zip" if kind == "zip" else "it is a predicted dose")
        elif found := receive_dicom(data, user).case:
            outcome.cases[found.pk] = found
        outcome.stored += 1

    for name, stream in files:
        with outcome.reading(name):
            if is_zip(stream.read(132)) and archive_kind(stream) == "zip":
                for member, read in zip_readers(stream).items():
                    with outcome.reading(member):
                        take(member, read())
            else:
                stream.seek(0)
                take(name, stream.read(MAX_BYTES + 1))
    for stem, sha256 in plans.items():
        with outcome.reading(f"{stem}.npz"):
            if not (case := archives.get(stem.rpartition("_")[0])):
                outcome.stored -= 1
                raise InputError("upload a plan NAME_C1.npz together with its case NAME.npz")
            label = clean_text(stem.rpartition("_")[2])
            Reference.objects.get_or_create(case=case, original_id=sha256, defaults={"label": label})
    # An upload is whole, so nothing need settle.
    for case in Case.objects.filter(Q(due_at__isnull=False) | Q(structure_set=None), pk__in=outcome.cases):
        request_update(case, user)
    return outcome


@transaction.atomic
def _add_archive(user: User | None, label: str, data: bytes) -> Case:
    case, is_new = Case.objects.get_or_create(archive=store(data), defaults={"label": label or "Unnamed"})
    if is_new:
        _record(user, case)
    if not case.anatomy_id:  # in case the upload breaks off before its end
        Case.objects.filter(pk=case.pk).update(due_at=timezone.now() + SETTLE)
    return case
