"""Imports scan files into sets, and carries out what people do with a set."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import F, Min, QuerySet
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, require_reason, save_and_record, sign
from apps.core.db import lock
from apps.files import services as files
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from apps.registry import services as registry
from apps.registry.models import Run, Task
from apps.registry.training import start_run
from apps.scans import reading, replaying, rereading, selectors
from apps.scans.model_kind import DeconvolutionOptions
from apps.scans.models import Description, Detector, Move, Scan, ScanFile, ScanSet
from apps.scans.signals import set_changed
from ml_engine.errors import InputError

MAX_SCANS_IN_SET = 5000


@dataclass(frozen=True)
class Imported:
    file: ScanFile
    duplicate: bool

    @property
    def scan_set(self) -> ScanSet:
        return self.file.scan_set

    @property
    def summary(self) -> str:
        if self.file.withdrawal:
            return f"Withdrawn from “{self.scan_set}”"
        if self.file.needs:
            return f"Waiting for a person to give its {' and '.join(self.file.needs)}"
        return f"{self.file.scans.filter(current=True).count()} scan(s) in “{self.scan_set}”"


def import_scan_file(
    data: bytes,
    name: str,
    *,
    machine: Machine | None = None,
    user: User | None = None,
    scan_set: ScanSet | None = None,
    answers: Description | None = None,
) -> Imported:
    """Keep a file and its scans, and queue their correction. The same bytes again change nothing.

    Without a set, a machine's scans of one day share one; an unsaved set is saved. A file that cannot be read
    raises InputError and leaves nothing. One that only lacks its unit or axis is kept, and its page asks.
    """
    answers, name = answers or Description(), "".join(filter(str.isprintable, name))[-255:]
    rows, needs = reading.read(data, answers, selectors.catalogue())
    with transaction.atomic():
        lock("scans:import")
        stored = files.store(data)
        if known := ScanFile.objects.filter(stored=stored).first():
            return Imported(known, duplicate=True)
        scan_set = scan_set or _set_for(rows, name, machine)
        if scan_set.pk is None:
            scan_set.save()
        file = ScanFile.objects.create(
            scan_set=scan_set, stored=stored, name=name, answers=answers, needs=needs, added_by=user
        )
        _replace_scans(file, rows, user)
        details: dict[str, Any] = {"sha256": stored.sha256, "answers": answers.stated}
        record(
            user, "scans.imported", f"Imported {len(rows)} scan(s) from {name}", subject=scan_set, **details
        )
    return Imported(file, duplicate=False)


def _set_for(rows: list[Scan], name: str, machine: Machine | None) -> ScanSet:
    days = [timezone.localdate(row.measured_at) for row in rows if row.measured_at]
    if not (machine and days):
        return ScanSet(name=name[-200:], machine=machine)
    facts = {"name": f"{machine}, {min(days)}", "machine": machine}
    return ScanSet.objects.filter(**facts).first() or ScanSet(**facts)


def locked(scan_set: ScanSet) -> ScanSet:
    return ScanSet.objects.select_for_update(no_key=True).get(pk=scan_set.pk)


def _replace_scans(file: ScanFile, rows: list[Scan], user: User | None) -> None:
    scan_set, replaced = locked(file.scan_set), file.scans.filter(current=True)
    models = {
        number: newest or previous
        for number, newest, previous in replaced.values_list("number", "correction__model", "previous_model")
    }
    replaced.update(current=False)
    for row in rows:
        row.file, row.previous_model_id = file, models.get(row.number)
    Scan.objects.bulk_create(rows, batch_size=200)
    _scans_changed(scan_set, file, user)


def _scans_changed(scan_set: ScanSet, file: ScanFile, user: User | None) -> None:
    """Reopen a locked set that has gained or lost a file's scans, and correct the new ones."""
    current = Scan.objects.filter(file__scan_set=scan_set, current=True)
    if current.count() > MAX_SCANS_IN_SET:
        raise InputError(f"a set holds at most {MAX_SCANS_IN_SET:,} scans")
    first = current.aggregate(first=Min("measured_at"))["first"]
    day = timezone.localdate(first) if first else None
    ScanSet.objects.filter(pk=scan_set.pk).update(day=day)
    replaying.replay(scan_set, file.scans.values_list("pk", flat=True))
    reopen(ScanSet.objects.filter(pk=scan_set.pk))
    queue_correction(scan_set, user, again=False)


def reopen(scan_sets: QuerySet[ScanSet]) -> None:
    """Mark the sets' evidence as changed, so that any acceptance has to be signed again."""
    scan_sets.update(revision=F("revision") + 1)
    for scan_set in scan_sets.all():
        set_changed.send(ScanSet, scan_set=scan_set)


def require_reason_to_reopen(scan_set: ScanSet, reason: str) -> None:
    if scan_set.status == "Accepted" and not reason.strip():
        raise InputError("This set is accepted, so give a reason for changing it.")


def note_export(scan_set: ScanSet) -> None:
    """Remember the revision that was exported, so that the set's page can say when that is out of date."""
    ScanSet.objects.filter(pk=scan_set.pk).update(exported_revision=scan_set.revision)


def queue_correction(scan_set: ScanSet, user: User | None, *, again: bool) -> None:
    """Correct what is new; or everything ``again``, with today's models and catalogue."""
    job = enqueue("scans.correct", by=user, set_id=scan_set.pk, again=again)
    ScanSet.objects.filter(pk=scan_set.pk).update(job=job)


@contextmanager
def _changing(file: ScanFile) -> Iterator[None]:
    """A transaction in which ``file`` is up to date, and nobody else changes it."""
    with transaction.atomic():
        lock("scans:import")
        registry.lock_task(Task.DECONVOLUTION)  # before any set, as a suspension does
        file.refresh_from_db()
        yield
        registry.recheck_models(Task.DECONVOLUTION)  # a model may have learned from its scans


def _read_again(user: User, file: ScanFile) -> None:
    """Replace a file's scans by today's reading of its original. The earlier ones are kept."""
    rows, file.needs = reading.read(files.read(file.stored_id), file.answers, selectors.catalogue())
    file.differences = []
    _replace_scans(file, rows, user)
    file.save()


def _refuse_if_withdrawn(file: ScanFile) -> None:
    if file.withdrawal:
        raise InputError(f"{file} is withdrawn. Put it back first.")


def answer(user: User, file: ScanFile, answers: Description) -> None:
    """Read the original again with what a person says about it."""
    with _changing(file):
        _refuse_if_withdrawn(file)
        if answers != file.answers:
            changes = {"from": file.answers.stated, "to": answers.stated}
            record(user, "scans.described", f"Described {file}", subject=file.scan_set, changes=changes)
            file.answers = answers
            _read_again(user, file)
        if file.needs:
            raise InputError(f"The file cannot be read without its {' and '.join(file.needs)}.")


def check_reading(file: ScanFile) -> list[str]:
    """Compare a file that an earlier release read with today's reading, once. A difference reopens its set."""
    if file.differences is None:
        found = rereading.differences(file)
        with transaction.atomic():
            lock("scans:import")
            file.refresh_from_db()
            if file.differences is None:
                file.differences = found
                file.save(update_fields=["differences"])
                if found:
                    reopen(ScanSet.objects.filter(pk=file.scan_set_id))
                    summary = f"{file} is now read differently"
                    record(None, "scans.read_differently", summary, subject=file.scan_set, differences=found)
    return file.differences


def checked(scan_set: ScanSet) -> ScanSet:
    """The set, once its files and those that it is compared with have had ``check_reading``."""
    own = selectors.files_of(scan_set, scan_set.baseline, scan_set.reference)
    unchecked = list(own.filter(differences__isnull=True))
    for file in unchecked:
        # A file whose original cannot be fetched now stays unchecked, which blocks its set.
        with suppress(InputError):
            check_reading(file)
    return selectors.scan_sets().get(pk=scan_set.pk) if unchecked else scan_set


def take_new_reading(user: User, file: ScanFile) -> None:
    """Replace the scans of a file that is now read differently. Its set's signatures stay as they are."""
    with _changing(file):
        if not (differences := file.differences):
            raise InputError(f"The scans of {file} are already as it is read now.")
        try:
            _read_again(user, file)
        except InputError as error:
            raise InputError(f"{file} cannot be read again: {error}. Withdraw it.") from error
        record(user, "scans.read_again", f"Read {file} again", subject=file.scan_set, differences=differences)


def withdraw_file(user: User, file: ScanFile, reason: str) -> None:
    """Take all of a file's scans out of its set, comparisons and trends. The file stays listed."""
    require_reason(reason)
    with _changing(file):
        if file.withdrawal:
            raise InputError(f"{file} is already withdrawn.")
        _replace_scans(file, [], user)
        file.withdrawal, file.needs, file.differences = reason, [], []
        file.save()
        record(user, "scans.withdrawn", f"Withdrew {file}", subject=file.scan_set, reason=reason)


def restore_file(user: User, file: ScanFile, reason: str) -> None:
    require_reason(reason)
    with _changing(file):
        if not file.withdrawal:
            raise InputError(f"{file} is not withdrawn.")
        file.withdrawal = ""
        try:
            _read_again(user, file)
        except InputError as error:
            raise InputError(f"{file} cannot be put back: {error}.") from error
        record(user, "scans.restored", f"Put {file} back", subject=file.scan_set, reason=reason)


def move_file(user: User, file: ScanFile, target: ScanSet, reason: str) -> None:
    """Move a file to another set, saving that if it is new. Both reopen, and its scans are corrected again."""
    require_reason(reason)
    with _changing(file):
        _refuse_if_withdrawn(file)
        if target.pk is None:
            target.save()
        if target.pk == file.scan_set_id:
            raise InputError(f"{file} is already in “{target}”.")
        source, target = locked(file.scan_set), locked(target)
        move = Move.objects.create(file=file, source=source, target=target, reason=reason, moved_by=user)
        file.scan_set = target
        file.save(update_fields=["scan_set"])
        # The machine and the source of a set decide which model applies.
        file.scans.filter(current=True).update(correction=None, previous_model=None)
        for scan_set in (source, target):
            _scans_changed(scan_set, file, user)
            summary = f"{move} from “{source}”"
            record(user, "scans.moved", summary, subject=scan_set, reason=reason, sha256=file.stored_id)


@transaction.atomic
def change_set(user: User, scan_set: ScanSet, changes: dict[str, Any]) -> None:
    scan_set = locked(scan_set)
    changed = {name for name, value in changes.items() if getattr(scan_set, name) != value}
    for name in changed:
        setattr(scan_set, name, changes[name])
    scan_set.revision += bool(changed & {"source", "machine"})
    save_and_record(user, scan_set)
    if changed & {"source", "machine"}:  # each decides which model applies
        queue_correction(scan_set, user, again=True)
        set_changed.send(ScanSet, scan_set=scan_set)


@transaction.atomic
def accept(user: User, scan_set: ScanSet, reason: str, *, seen: str) -> None:
    """Sign a set's acceptance. ``seen`` is its ``evidence`` when the page was shown."""
    from apps.scans.review import SetReview

    review = SetReview(locked(scan_set))
    scan_set, evidence = review.scan_set, review.scan_set.evidence
    if review.blockers:
        raise InputError(review.blockers[0])
    if scan_set.accepted_evidence == evidence:
        raise InputError("This set is already accepted.")
    if review.concerns and not reason.strip():
        raise InputError("Give a reason for accepting this set with its open points.")
    sign(
        user,
        "scans.accepted",
        "Accepted with a reason" if review.concerns else "Accepted",
        scan_set,
        seen=seen,
        current=evidence,
        reason=reason,
        concerns=review.concerns,
        tolerances=vars(review.tolerances),
        files=[file.stored_id for file in review.files if not file.withdrawal],
        models=[version.sha256 for version in review.models],
        prepared_curves=[row.prepared_id for row in review.scans if row.prepared_id],
        factor_tables=[table.pk for table in review.factor_tables],
    )
    ScanSet.objects.filter(pk=scan_set.pk).update(accepted_evidence=evidence)


@transaction.atomic
def save_detector(user: User, detector: Detector) -> None:
    """Save a detector, then reopen and correct again every set whose scans it changes the blur of."""
    from ml_engine.profiles.detectors import find_detector

    lock("scans:import")
    before = selectors.catalogue()
    replaced = next((one for one in before if one.name.lower() == detector.name.lower()), None)
    if replaced and selectors.blur_of(replaced) != selectors.blur_of(detector.entry()):
        detector.resized_at = timezone.now()
    save_and_record(user, detector)
    registry.recheck_models(Task.DECONVOLUTION)

    after = selectors.catalogue()
    scans = Scan.objects.filter(current=True, file__scan_set__source=ScanSet.Source.MEASURED).order_by()
    changed = [
        name
        for name in scans.values_list("facts__detector", flat=True).distinct()
        if selectors.blur_of(find_detector(name, before)) != selectors.blur_of(find_detector(name, after))
    ]
    affected = ScanSet.objects.filter(
        pk__in=scans.filter(facts__detector__in=changed).values("file__scan_set")
    )
    reopen(affected)
    for scan_set in affected:
        queue_correction(scan_set, user, again=True)


def start_training(user: User, detector: str, scan_sets: Iterable[ScanSet]) -> Run:
    """Start training a chamber's model on the pairs in these sets."""
    from apps.scans.review import SetReview

    pairs = [
        (one, other) for scan_set in scan_sets for one, other in SetReview(checked(scan_set)).pairs(detector)
    ]
    if not pairs:
        raise InputError(
            f"These sets pair no raw {detector} profile with a diamond's or diode's of the same set-up."
        )
    return start_run(user, Task.DECONVOLUTION, DeconvolutionOptions(detector=detector, pairs=pairs))
