"""Analyses new logs and stores them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Max, Q

from apps.audit.services import digest
from apps.core.db import lock
from apps.deliveries import analysis, machines
from apps.deliveries.analysis import Rows
from apps.deliveries.linking import Matcher
from apps.deliveries.models import Candidate, Field, FieldDetail, Log, ReadSettings
from apps.deliveries.services import announce, corrections, mark_cut_short
from apps.deliveries.stand_ins import Gatherer, Identity
from apps.files.services import read, read_all
from apps.jobs.services import enqueue
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.plans.models import Beam
from apps.plans.services import LINKING
from ml_engine.delivery import model
from ml_engine.delivery.matching import field_signature
from ml_engine.formats import parse_log


@dataclass
class Prepared:
    """A log that is analysed but not yet stored."""

    log: Log
    identity: Identity
    rows: list[Rows]
    notes: Sequence[str] = ()
    is_new: bool = True


def log_key(files: dict[str, str]) -> str:
    return digest(sorted(sha256 for name, sha256 in files.items() if not name.lower().endswith(".txt")))


class Batch:
    """Logs that are analysed one by one, then stored together."""

    def __init__(self, expected: Iterable[dict[str, str]] = ()) -> None:
        """Given the files of the logs to come, it asks once which of them are stored."""
        keys = set(map(log_key, expected))
        self._unstored = keys - set(Log.objects.filter(key__in=keys).values_list("key", flat=True))
        self.newest_beam = Beam.objects.aggregate(newest=Max("pk"))["newest"] or 0
        self.matcher, self.limits, self.zone = Matcher(), LimitBook(), clinic().zone

    def prepare(self, machine: Machine, files: dict[str, str], file_time: datetime) -> Prepared:
        """``files`` are stored hashes by name. Raises InputError for a log that cannot be read."""
        key = log_key(files)
        if key not in self._unstored and (known := Log.objects.filter(key=key).first()):
            corrections.add_sidecar(known, files)
            elsewhere = (
                f"It is stored under {known.machine}. If that is wrong, move it from its field's page."
            )
            notes = [elsewhere] if known.machine_id != machine.pk else []
            return Prepared(known, Identity(), [], notes, is_new=False)
        read_with = ReadSettings.of(machine)
        read = parse_log(read_all(files), mlc=read_with.mlc, leaf_scale=read_with.leaf_scale)
        serial_notes = machines.check_serial(machine, read.machine_serial)
        at = read.delivered_at or file_time
        log = Log(
            machine=machine,
            key=key,
            files=files,
            read_with=read_with,
            format=read.format,
            kind=read.kind,
            delivered_at=at if at.tzinfo else at.replace(tzinfo=self.zone),
            has_own_time=read.delivered_at is not None,
            serial=read.machine_serial,
        )
        rows = [self._analyse(log, read, index) for index in range(len(read.fields))]
        return Prepared(
            log, Identity.of(read, log.delivered_at, self.zone), rows, [*read.notes, *serial_notes]
        )

    def _analyse(self, log: Log, read: model.MachineLog, index: int) -> Rows:
        logged = read.fields[index]
        field = Field(log=log, index=index, machine=log.machine, delivered_at=log.delivered_at)
        rows = Rows(field, FieldDetail(field=field, signature=field_signature(read, logged)))
        found = self.matcher.match(rows.detail.signature, log.delivered_at)
        analysis.note_link(rows, found)
        analysis.fill(
            rows, logged, self.matcher.beam_of(found), analysis.limits_for(self.limits, log, logged)
        )
        return rows

    @transaction.atomic
    def store(self, prepared: Sequence[Prepared]) -> None:
        """Store the new ones. One that another worker stored meanwhile stops being new."""
        lock(LINKING)
        known = Log.objects.in_bulk([one.log.key for one in prepared], field_name="key")
        offered = [one.log.files for one in prepared]
        for one in prepared:
            one.is_new = one.log.key not in known
            one.log = known.setdefault(one.log.key, one.log)
        new = [one for one in prepared if one.is_new]
        logs = Log.objects.bulk_create(one.log for one in new)
        gatherer = Gatherer()
        for one in sorted(new, key=lambda one: one.log.delivered_at):
            gatherer.place(one.identity, one.rows)
        rows = [row for one in new for row in one.rows]
        fields = Field.objects.bulk_create(row.field for row in rows)
        FieldDetail.objects.bulk_create(row.detail for row in rows)
        Candidate.objects.bulk_create(candidate for row in rows for candidate in row.candidates or ())
        machines.learn_from(logs)
        if fields:
            if Beam.objects.filter(pk__gt=self.newest_beam).exists():
                enqueue("deliveries.relink", field_ids=[field.pk for field in fields])
            announce(fields)
        _set_aside_starts(logs)
        for one, files in zip(prepared, offered, strict=True):
            corrections.add_sidecar(one.log, files)


def _set_aside_starts(new: Sequence[Log]) -> None:
    """Dynalogs and TRFs have no checksum, so one can be taken half written, and again whole from anywhere."""
    if not (new := [log for log in new if log.format != "trajectory"]):
        return
    alike = Q(delivered_at__in={log.delivered_at for log in new})
    if names := [name for log in new if not log.has_own_time for name in log.files]:
        alike |= Q(has_own_time=False, files__has_any_keys=names)
    groups = defaultdict(list)
    for log in Log.objects.filter(alike, machine__in={log.machine_id for log in new}).exclude(
        format="trajectory"
    ):
        groups[log.machine_id, log.delivered_at if log.has_own_time else min(log.files)].append(log)
    for group in (group for group in groups.values() if len(group) > 1):
        contents = {log: [read(sha256) for _, sha256 in sorted(log.files.items())] for log in group}
        whole, *others = sorted(
            group, key=contents.__getitem__, reverse=True
        )  # a file comes before its starts
        for log in others:
            if not all(map(bytes.startswith, contents[whole], contents[log])):
                whole = log
            elif log in new or whole in new:
                mark_cut_short(log, whole)
