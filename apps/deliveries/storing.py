"""Analyses new logs and stores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Max

from apps.audit.services import digest
from apps.core.db import lock
from apps.deliveries import analysis
from apps.deliveries.analysis import Rows
from apps.deliveries.linking import Identity, Matcher, beam_of, identity_of
from apps.deliveries.models import Field, FieldDetail, Log
from apps.deliveries.services import announce, note_machines
from apps.files.services import read_all
from apps.jobs.services import enqueue
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING, stand_in
from apps.plans.signals import evidence_changed
from ml_engine.delivery import model
from ml_engine.delivery.matching import field_signature
from ml_engine.delivery.technique import technique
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

    def __init__(self) -> None:
        self.newest_beam = Beam.objects.aggregate(newest=Max("pk"))["newest"] or 0
        self.matcher, self.limits, self.zone = Matcher(), LimitBook(), clinic().zone

    def prepare(self, machine: Machine, files: dict[str, str], file_time: datetime) -> Prepared:
        """``files`` are stored hashes by name. Raises InputError for a log that cannot be read."""
        if known := Log.objects.filter(key=log_key(files)).first():
            self._add_sidecar(known, files)
            return Prepared(known, ("", "", "", ""), [], is_new=False)
        read_with = {"mlc": machine.mlc or None, "leaf_scale": machine.dynalog_leaf_scale}
        read = parse_log(read_all(files), mlc=machine.mlc or None, leaf_scale=machine.dynalog_leaf_scale)
        at = read.delivered_at or file_time
        log = Log(
            machine=machine,
            key=log_key(files),
            files=files,
            read_with=read_with,
            format=read.format,
            kind=read.kind,
            delivered_at=at if at.tzinfo else at.replace(tzinfo=self.zone),
            has_own_time=read.delivered_at is not None,
        )
        rows = [self._analyse(log, read, index) for index in range(len(read.fields))]
        return Prepared(log, identity_of(read, log.delivered_at, self.zone), rows, read.notes)

    def _analyse(self, log: Log, read: model.Log, index: int) -> Rows:
        logged = read.fields[index]
        field = Field(log=log, index=index, machine=log.machine, delivered_at=log.delivered_at)
        rows = Rows(field, FieldDetail(field=field, signature=field_signature(read, logged)))
        found = self.matcher.match(rows.detail.signature)
        analysis.note_link(rows, found)
        kind = technique(logged.planned if logged.planned.total_mu > 0 else logged.delivered)
        analysis.fill(rows, logged, beam_of(found), self.limits.delivery(log.machine_id, kind, log.format))
        return rows

    def _add_sidecar(self, log: Log, files: dict[str, str]) -> None:
        """A sidecar that came after its log says whose the log is."""
        if len(files) <= len(log.files):
            return
        log.files = files
        read = analysis.reread(log)
        with transaction.atomic():
            lock(LINKING)
            log.save(update_fields=["files"])
            fields = list(log.fields.filter(settled=False).select_related("detail"))
            plan_ids = {field.plan_id for field in fields}
            for field in fields:
                field.detail.signature = field_signature(read, read.fields[field.index])
                field.detail.save(update_fields=["signature"])
                if not field.beam_id:
                    field.plan = stand_in(log.machine, *identity_of(read, log.delivered_at, self.zone))
                    field.save(update_fields=["plan"])
            enqueue("deliveries.relink", field_ids=[field.pk for field in fields])
            evidence_changed.send(Plan, plan_ids=sorted(plan_ids | {field.plan_id for field in fields}))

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
        Log.objects.bulk_create(one.log for one in new)
        stand_ins: dict[tuple[int, Identity], Plan] = {}
        rows = [row for one in new for row in one.rows]
        for one in new:
            for field in (row.field for row in one.rows):
                if not field.beam and (key := (field.machine_id, one.identity)) not in stand_ins:
                    stand_ins[key] = stand_in(field.machine, *one.identity)
                field.plan = field.beam.plan if field.beam else stand_ins[key]
        fields = Field.objects.bulk_create(row.field for row in rows)
        FieldDetail.objects.bulk_create(row.detail for row in rows)
        for machine_id, log_format in {(one.log.machine_id, one.log.format) for one in new}:
            Machine.objects.filter(pk=machine_id).exclude(log_format=log_format).update(log_format=log_format)
        if fields:
            note_machines(fields)
            if Beam.objects.filter(pk__gt=self.newest_beam).exists():
                enqueue("deliveries.relink", field_ids=[field.pk for field in fields])
            announce([field.pk for field in fields], (field.plan_id for field in fields))
        for one, files in zip(prepared, offered, strict=True):
            self._add_sidecar(one.log, files)
