"""Turns arrivals into logs, plans and scans. A bad file is rejected with its cause and stops nothing."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import Error as DatabaseError
from django.db import transaction

from apps.audit.services import record
from apps.core.db import lock
from apps.deliveries.models import Log
from apps.deliveries.services import mark_cut_short
from apps.deliveries.storing import Batch, Prepared
from apps.dose.services import receive_dicom
from apps.files.services import read
from apps.intake.models import Arrival
from apps.measurements.comparing import receive_image
from apps.plans.services import LINKING, import_plan
from apps.scans.services import import_scan_file
from ml_engine.errors import InputError
from ml_engine.formats import group_log_files
from ml_engine.formats.dicom import open_dicom
from ml_engine.formats.scans import is_scan_file

logger = logging.getLogger(__name__)
State = Arrival.State
UNKNOWN = "it is not a linac log, a DICOM file or a water-tank scan (results and case archives have their own pages)"
GONE_AHEAD = [State.RECEIVED, State.STORED, State.IMAGING, State.DUPLICATE]
OUTCOME = ["state", "cause", "log", "page", "files"]


@contextmanager
def _rejecting(arrival: Arrival) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        arrival.state, arrival.cause = State.REJECTED, str(error)
    except (DatabaseError, OSError, MemoryError):
        raise  # our trouble, not the file's: the job is tried again
    except Exception as error:
        logger.exception("File %s could not be analysed", arrival.pk)
        arrival.state, arrival.cause = State.REJECTED, f"it could not be analysed ({type(error).__name__})"


def _base_names(files: dict[str, str]) -> dict[str, str]:
    return {name.rpartition("/")[2]: sha256 for name, sha256 in files.items()}


def _waiting_for(files: dict[str, str]) -> str:
    groups = group_log_files(files)
    return groups[0].waiting if len(groups) == 1 else "not one log"


@transaction.atomic
def _pair_or_wait(arrival: Arrival) -> None:
    """Part of a log joins its other part, however and whenever that came; if it needs that part, it waits."""
    lock("partners")
    own = _base_names(arrival.files)
    name = next(iter(own))
    # A log is read without its sidecar, so a sidecar looks among those that have gone ahead too.
    states = [State.WAITING, *(GONE_AHEAD if name.lower().endswith(".txt") else [])]
    # The names differ in a Dynalog's first letter, and can in the minute and second of a sidecar.
    alike = Arrival.objects.filter(machine=arrival.machine, state__in=states, name__icontains=name[1:-8])
    for other in alike.exclude(pk=arrival.pk).exclude(files={}):
        if not _waiting_for(both := _base_names(other.files) | own) or both == own:
            Arrival.objects.filter(pk=other.pk, state=State.WAITING).update(state=State.REPLACED)
            arrival.files = own = both
    if cause := _waiting_for(own):
        arrival.state, arrival.cause = State.WAITING, cause
    arrival.save(update_fields=OUTCOME)


def _may_lack_a_part(files: dict[str, str]) -> bool:
    return len(files) == 1 and not next(iter(files)).lower().endswith(".trf")


def _dicom(arrival: Arrival, data: bytes) -> tuple[str, bool]:
    """The page of what it became, and whether it was new."""
    with open_dicom(data, pixels=False) as dataset:
        modality = str(dataset.get("Modality", ""))[:16]
    if modality == "RTIMAGE":
        return receive_image(data, arrival.run.by)
    if modality == "RTPLAN":
        try:
            plan, is_new = import_plan(data, arrival.run.by)
        except InputError as error:
            try:
                receive_dicom(data, arrival.run.by)
            except InputError:
                raise error from None
            raise InputError(
                f"{error}, so it cannot be checked; its angles are kept for dose prediction"
            ) from None
        return plan.get_absolute_url(), is_new
    if modality not in ("CT", "RTSTRUCT", "RTDOSE"):
        raise InputError(f"DICOM files of modality {modality or 'unknown'} are not used")
    received = receive_dicom(data, arrival.run.by)
    return received.case.get_absolute_url() if received.case else "", received.is_new


def _scan(arrival: Arrival, data: bytes) -> tuple[str, bool]:
    imported = import_scan_file(
        data, arrival.name.rpartition("/")[2], machine=arrival.machine, user=arrival.run.by
    )
    arrival.cause = imported.summary
    return imported.scan_set.get_absolute_url(), not imported.duplicate


def _process_other(arrival: Arrival) -> None:
    with _rejecting(arrival):
        if arrival.kind == Arrival.Kind.UNKNOWN:
            raise InputError(UNKNOWN)
        (sha256,) = arrival.files.values()
        arrival.page, is_new = (_scan if arrival.kind == Arrival.Kind.SCAN else _dicom)(arrival, read(sha256))
        arrival.state = State.STORED if is_new else State.DUPLICATE
    arrival.save(update_fields=[*OUTCOME, "kind"])


def _set_aside_earlier_starts(arrivals: Sequence[Arrival]) -> None:
    """Dynalogs and TRFs have no checksum, so one whose writer stalled can have been taken half written."""
    for arrival in arrivals:
        if not arrival.folder_id or not arrival.log or arrival.log.format == "trajectory":
            continue
        earlier = Arrival.objects.filter(folder=arrival.folder_id, name=arrival.name, state=State.STORED)
        for old in earlier.exclude(log=arrival.log).select_related("log"):
            now = _base_names(arrival.files)
            if old.log and all(
                name in now and read(now[name]).startswith(read(sha256))
                for name, sha256 in old.log.files.items()
            ):
                mark_cut_short(old.log)


def _process_logs(arrivals: Sequence[Arrival]) -> None:
    batch = Batch()
    prepared: dict[Arrival, Prepared] = {}
    for arrival in arrivals:
        with _rejecting(arrival):
            if not arrival.machine:
                raise InputError("a log needs its machine: choose one when uploading, or set the folder's")
            if _may_lack_a_part(arrival.files):
                _pair_or_wait(arrival)
            if arrival.state == State.RECEIVED:
                prepared[arrival] = batch.prepare(
                    arrival.machine, _base_names(arrival.files), arrival.file_time
                )
    with transaction.atomic():
        lock(LINKING)
        batch.store(list(prepared.values()))
        for arrival, one in prepared.items():
            arrival.log, arrival.cause = one.log, " ".join(one.notes)
            stored = State.IMAGING if one.log.kind == Log.Kind.IMAGING else State.STORED
            arrival.state = stored if one.is_new else State.DUPLICATE
            arrival.page = one.rows[0].field.get_absolute_url() if one.is_new and one.rows else ""
        # One that now waits is already saved, and its partner may since have claimed it.
        finished = [arrival for arrival in arrivals if arrival.state != State.WAITING]
        Arrival.objects.bulk_create(
            finished, update_conflicts=True, unique_fields=["id"], update_fields=OUTCOME
        )
        if new := [arrival for arrival, one in prepared.items() if one.is_new]:
            _set_aside_earlier_starts(new)
            run, files = new[0].run, [arrival.files for arrival in new]
            record(run.by, "logs.imported", f"Imported {len(new)} log(s) in {run}", subject=run, files=files)


def process(arrival_ids: Sequence[int]) -> None:
    pending = Arrival.objects.filter(pk__in=arrival_ids, state=State.RECEIVED)
    arrivals = list(pending.select_related("machine", "run__by").order_by("pk"))
    for arrival in arrivals:
        # A scan saved as text with a time in its name looks like a sidecar without its log.
        if arrival.name.lower().endswith(".txt") and is_scan_file(read(arrival.files[min(arrival.files)])):
            arrival.kind = Arrival.Kind.SCAN
        if arrival.kind != Arrival.Kind.LOG:
            _process_other(arrival)
    if logs := [arrival for arrival in arrivals if arrival.kind == Arrival.Kind.LOG]:
        _process_logs(logs)
