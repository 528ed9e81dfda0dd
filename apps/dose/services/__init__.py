"""Cases being added and uploaded. ``assembly`` brings them up to date, and ``geometries`` predicts on them."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import IO

from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import record
from apps.dose import selectors
from apps.dose.model_kind import FineTuningOptions
from apps.dose.models import Case, Comparison, Reference
from apps.dose.selectors import cases_of_plan
from apps.files.services import store
from apps.imaging import services as imaging
from apps.imaging.models import StructureSet
from apps.jobs.services import enqueue_unless_queued
from apps.plans.services import receive_plan
from apps.registry.models import ModelVersion, Run, Task
from apps.registry.training import start_run
from ml_engine.errors import InputError
from ml_engine.formats.checks import clean_text

MIN_TRAINING_PATIENTS = 3


def add_case(by: User | None, structure_set: StructureSet) -> None:
    earlier = structure_set.replaces.case if structure_set.replaces else None
    case = Case.objects.create(structure_set=structure_set, site=earlier.site if earlier else "")
    sha256 = structure_set.file.original_id if structure_set.file else structure_set.archive_id
    summary = f"Added {case}, to read {earlier} again" if earlier else f"Added {case}"
    record(by, "dose.case_added", summary, subject=case, patient=case.patient_identifier, sha256=sha256)


@transaction.atomic
def request_updates(cases: Iterable[Case], by: User | None = None) -> None:
    """Queue a job for each case, which will see everything that this transaction has stored."""
    for case in cases:
        Case.objects.filter(pk=case.pk).update(job=enqueue_unless_queued("dose.update", by=by, case=case.pk))


def follow_anatomy(case: Case, changed: bool) -> None:
    """Update a case whose structure set has been read. If that changed, its doses are read again."""
    if changed:
        case.references.update(dose=None, refusal="")
        Case.objects.filter(pk=case.pk).update(suggestions=())
    request_updates([case])


@dataclass
class Upload:
    """What became of the files of one upload."""

    cases: dict[int, Case] = field(default_factory=dict)
    stored: int = 0
    passed_over: int = 0
    errors: list[str] = field(default_factory=list)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Count a file that is of no use to a case, or note its error, and go on to the next."""
        from ml_engine.formats.dicom_headers import NotOfACase

        try:
            yield
        except NotOfACase:
            self.passed_over += 1
        except InputError as error:
            self.errors.append(f"{PurePath(name).name}: {error}")


def upload(user: User | None, files: Iterable[tuple[str, IO[bytes]]]) -> Upload:
    """Store DICOM files, case archives with their ``NAME_C<k>.npz`` plans, and zips of either.

    A bad file is reported and the others are kept.
    """
    from ml_engine.formats.case_sources import archive_kind, is_zip, zip_readers
    from ml_engine.formats.dicom import MAX_DICOM_BYTES, OpenedFile, is_dicom
    from ml_engine.formats.dicom_headers import NotOfACase

    outcome = Upload()
    archives: dict[str, Case] = {}
    plans: dict[str, str] = {}

    def take_dicom(data: bytes) -> Iterable[Case]:
        if not is_dicom(data):
            raise NotOfACase
        if (opened := OpenedFile.of(data)).modality == "RTPLAN":
            return cases_of_plan(receive_plan(opened, user)[0])
        structure_set, _ = imaging.receive_dicom(opened, user)
        return [structure_set.case] if structure_set else []

    def take(name: str, data: bytes) -> None:
        if len(data) > MAX_DICOM_BYTES:
            raise InputError(f"the file is larger than {MAX_DICOM_BYTES >> 20} MB")
        stem, kind = name.removesuffix(PurePath(name).suffix), is_zip(data) and archive_kind(io.BytesIO(data))
        if kind == "case":
            case = imaging.receive_archive(data, clean_text(PurePath(stem).name), user).case
            archives[stem] = outcome.cases[case.pk] = case
        elif kind == "plan":
            plans[stem] = store(data).pk
        elif kind:
            raise InputError("it is a zip inside a zip" if kind == "zip" else "it is a predicted dose")
        else:
            outcome.cases |= {case.pk: case for case in take_dicom(data)}
        outcome.stored += 1

    for name, stream in files:
        with outcome.reading(name):
            if is_zip(stream.read(132)) and archive_kind(stream) == "zip":
                for member, read in zip_readers(stream).items():
                    with outcome.reading(member):
                        take(member, read())
            else:
                stream.seek(0)
                take(name, stream.read(MAX_DICOM_BYTES + 1))
    for stem, sha256 in plans.items():
        with outcome.reading(f"{stem}.npz"):
            if not (case := archives.get(stem.rpartition("_")[0])):
                outcome.stored -= 1
                raise InputError("upload a plan NAME_C1.npz together with its case NAME.npz")
            label = clean_text(stem.rpartition("_")[2])
            Reference.objects.get_or_create(case=case, original_id=sha256, defaults={"label": label})
    request_updates(archives.values(), user)
    # An upload is whole, so nothing need settle.
    for structure_set in StructureSet.objects.filter(case__in=outcome.cases, due_at__isnull=False):
        imaging.request_reading(structure_set, user)
    return outcome


def start_training(
    user: User,
    name: str,
    base: ModelVersion,
    examples: Sequence[Comparison],
    steps: int | None,
    *,
    simulated: bool,
) -> Run:
    """Start fine-tuning ``base`` on these planned doses, if they are fit for that and of enough patients."""
    if reason := next(filter(None, map(selectors.why_not_trainable, examples)), ""):
        raise InputError(f"A plan cannot be learned from: {reason}.")
    for each in examples:
        if why := selectors.why_not_predicted(base, each.prediction.geometry):
            raise InputError(f"{base} cannot learn from {each.plan_text}: {why}.")
    if (count := len({each.reference.case.person for each in examples})) < MIN_TRAINING_PATIENTS:
        raise InputError(
            f"Fine-tuning needs plans of at least {MIN_TRAINING_PATIENTS} patients, not {count}."
        )
    ids = [each.pk for each in examples]
    options = FineTuningOptions(name=name, base=base.pk, examples=ids, steps=steps, simulated=simulated)
    return start_run(user, Task.DOSE, options)
