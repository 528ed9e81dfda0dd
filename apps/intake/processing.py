"""Hands stored arrivals to their importers, and replaces a packed one by the files inside it."""

from collections.abc import Sequence

from django.db import transaction

from apps.files.services import read, store
from apps.intake import services, sorting
from apps.intake.importers import IMPORTERS
from apps.intake.importers.base import OUTCOME, Candidate, rejecting
from apps.intake.models import Arrival
from ml_engine.formats.packing import unpack

State = Arrival.State


def _sort(arrival: Arrival) -> None:
    names = tuple(sorted(arrival.files))
    with rejecting(arrival):
        candidate = Candidate(names, lambda: read(arrival.files[names[0]])[: sorting.SNIFF_BYTES])
        arrival.kind = sorting.kind_of(candidate)
        if arrival.kind == Arrival.UNKNOWN:
            arrival.state, arrival.cause = State.SKIPPED, sorting.why_unknown(arrival.name)
            if not (arrival.folder_id or arrival.archive_id):  # someone meant to send this very file
                arrival.state = State.REJECTED
                arrival.cause += " (results and case archives have their own pages)"
    if arrival.state != State.RECEIVED:
        arrival.save(update_fields=OUTCOME)


def _members(archive: Arrival) -> list[Arrival]:
    """Store the files inside, and give their arrivals, which are not yet saved."""
    origin = {name: getattr(archive, name) for name in ("run", "folder", "machine", "file_time")}
    origin["archive"] = archive
    hashes: dict[str, str] = {}
    damaged = []
    for packed_name, sha256 in archive.files.items():
        for member in unpack(packed_name, read(sha256)):
            if member.problem:
                damaged.append(
                    Arrival(name=member.name, state=State.REJECTED, cause=member.problem, **origin)
                )
            else:
                hashes[sorting.unused_name(member.name, hashes)] = store(member.data).sha256
    return services.arrivals_of(hashes, **origin) + damaged


def _unpack(archive: Arrival) -> None:
    members: list[Arrival] = []
    with rejecting(archive):
        members = _members(archive)
        archive.state, archive.cause = State.UNPACKED, "" if members else "it holds no file"
    with transaction.atomic():
        unclaimed = Arrival.objects.filter(pk=archive.pk, state=State.RECEIVED)
        if not unclaimed.update(kind=archive.kind, state=archive.state, cause=archive.cause):
            return
        if archive.folder:
            services.supersede(archive.folder, [name for one in members for name in one.files or [one.name]])
        services.queue_arrivals(members)


def process(arrival_ids: Sequence[int]) -> None:
    """Sort the arrivals that are still unprocessed by kind, and hand each kind to its importer."""
    pending = Arrival.objects.filter(pk__in=arrival_ids, state=State.RECEIVED)
    by_kind: dict[str, list[Arrival]] = {}
    for arrival in pending.select_related("machine", "folder", "run__by").order_by("pk"):
        _sort(arrival)
        if arrival.state == State.RECEIVED:
            by_kind.setdefault(arrival.kind, []).append(arrival)
    for archive in by_kind.pop(Arrival.PACKED, []):
        _unpack(archive)
    importers = {importer.kind: importer for importer in IMPORTERS}
    for kind, arrivals in by_kind.items():  # in the order of arrival, which has plans before their logs
        importers[kind].process(arrivals)
    services.supersede_rejected_copies(arrival_ids)
