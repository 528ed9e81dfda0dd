from collections.abc import Iterable, Sequence

from django.db import transaction

from apps.audit.services import record
from apps.core.db import lock
from apps.deliveries.models import Log
from apps.intake.importers.base import OUTCOME, Candidate, Importer, rejecting
from apps.intake.models import Arrival
from apps.plans.services import LINKING
from ml_engine.errors import InputError
from ml_engine.formats import group_log_files

State = Arrival.State
ALREADY_TAKEN = [State.RECEIVED, State.STORED, State.IMAGING, State.DUPLICATE]


def _base_names(files: dict[str, str]) -> dict[str, str]:
    return {name.rpartition("/")[2]: sha256 for name, sha256 in files.items()}


def _waiting_for(files: dict[str, str]) -> str:
    groups = group_log_files(files)
    return groups[0].waiting if len(groups) == 1 else "not one log"


def _stem(name: str) -> str:
    """Partners' names differ in a Dynalog's first letter, and can in the minute and second of a sidecar."""
    return name[1:-8]


@transaction.atomic
def _pair_or_wait(arrival: Arrival) -> None:
    """Part of a log joins its other part, however and whenever that came; if it needs that part, it waits."""
    lock("partners")
    own = _base_names(arrival.files)
    name = next(iter(own))
    # A log is read without its sidecar, so a sidecar looks among those that have gone ahead too.
    states = [State.WAITING, *(ALREADY_TAKEN if name.lower().endswith(".txt") else [])]
    alike = Arrival.objects.filter(machine=arrival.machine, state__in=states, name__icontains=_stem(name))
    for other in alike.exclude(pk=arrival.pk).exclude(files={}):
        if not _waiting_for(both := _base_names(other.files) | own) or both == own:
            Arrival.objects.filter(pk=other.pk, state=State.WAITING).update(state=State.REPLACED)
            arrival.files = own = both
    if cause := _waiting_for(own):
        arrival.state, arrival.cause = State.WAITING, cause
    arrival.save(update_fields=OUTCOME)


def _may_lack_a_part(files: dict[str, str]) -> bool:
    return len(files) == 1 and not next(iter(files)).lower().endswith(".trf")


@transaction.atomic
def _to_pair(arrivals: Sequence[Arrival]) -> set[Arrival]:
    """Those that need another part, or that one may wait for. A sidecar that comes later finds its log itself."""
    if not (lone := [arrival for arrival in arrivals if _may_lack_a_part(arrival.files)]):
        return set()
    lock("partners")
    waiting = "\n".join(Arrival.objects.filter(state=State.WAITING).values_list("name", flat=True)).upper()
    return {
        arrival
        for arrival in lone
        if _waiting_for(own := _base_names(arrival.files)) or _stem(min(own)).upper() in waiting
    }


class LogImporter(Importer):
    kind, label, description = "log", "Log", "a linac log"

    def groups(self, names: Iterable[str]) -> Iterable[tuple[str, ...]]:
        return (group.names for group in group_log_files(names))

    def takes(self, candidate: Candidate) -> bool:
        if not group_log_files(candidate.names):
            return False
        if not candidate.ends_with(".txt"):
            return True
        from ml_engine.formats.scans import is_scan_file

        # A scan saved as text with a time in its name looks like a sidecar without its log.
        return not is_scan_file(candidate.start)

    def process(self, arrivals: Sequence[Arrival]) -> None:
        from apps.deliveries.services.storing import Batch, Prepared

        batch, unpaired = Batch(arrival.files for arrival in arrivals), _to_pair(arrivals)
        prepared: dict[Arrival, Prepared] = {}
        for arrival in arrivals:
            with rejecting(arrival):
                if not arrival.machine:
                    raise InputError(
                        "a log needs its machine: choose one when uploading, or set the folder's"
                    )
                if arrival in unpaired:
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
                run, files = new[0].run, [arrival.files for arrival in new]
                record(
                    run.by, "logs.imported", f"Imported {len(new)} log(s) in {run}", subject=run, files=files
                )
