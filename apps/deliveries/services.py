from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import groupby

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import digest, record
from apps.core.db import lock
from apps.deliveries import analysis
from apps.deliveries.analysis import Rows
from apps.deliveries.linking import Matcher
from apps.deliveries.models import Field, FieldDetail, Link, Log
from apps.deliveries.signals import fields_analysed
from apps.files.services import read_all
from apps.jobs.services import enqueue
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.plans.models import Beam, Plan
from apps.plans.services import LINKING, stand_in
from apps.plans.signals import evidence_changed
from ml_engine.delivery import model
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.matching import Match, field_signature
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.formats import parse_log

Identity = tuple[str, str, str, str]  # patient ID, patient name, plan UID, plan label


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


def _identity(read: model.Log, delivered_at: datetime, zone: tzinfo) -> Identity:
    unnamed = (
        "Unnamed plan"
        if read.patient_id or read.plan_uid
        else f"Unidentified, {delivered_at.astimezone(zone):%Y-%m-%d}"
    )
    return (
        read.patient_id,
        read.patient_name,
        read.plan_uid,
        read.plan_name or read.patient_and_plan or unnamed,
    )


def _beam(found: Match[int]) -> Beam | None:
    if found.key is None:
        return None
    return (
        Beam.objects.select_related("plan").defer("signature", "model_input", "complexity").get(pk=found.key)
    )


def _announce(field_ids: list[int], plan_ids: Iterable[int]) -> None:
    fields_analysed.send(Field, field_ids=field_ids)
    evidence_changed.send(Plan, plan_ids=sorted(set(plan_ids)))


class Batch:
    """Logs that are analysed one by one, then stored together."""

    def __init__(self) -> None:
        self.newest_beam = Beam.objects.aggregate(newest=Max("pk"))["newest"] or 0
        self.matcher, self.limits, self.zone = Matcher(), LimitBook(), clinic().zone

    def prepare(self, machine: Machine, files: dict[str, str], file_time: datetime) -> Prepared:
        """``files`` are stored hashes by name. Raises InputError for a log that cannot be read."""
        if known := Log.objects.filter(key=log_key(files)).first():
            if len(files) > len(known.files):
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
        return Prepared(log, _identity(read, log.delivered_at, self.zone), rows, read.notes)

    def _analyse(self, log: Log, read: model.Log, index: int) -> Rows:
        logged = read.fields[index]
        field = Field(log=log, index=index, machine=log.machine, delivered_at=log.delivered_at)
        rows = Rows(field, FieldDetail(field=field, signature=field_signature(read, logged)))
        found = self.matcher.match(rows.detail.signature)
        analysis.note_link(rows, found)
        kind = technique(logged.planned if logged.planned.total_mu > 0 else logged.delivered)
        analysis.fill(rows, logged, _beam(found), self.limits.delivery(log.machine_id, kind, log.format))
        return rows

    def _add_sidecar(self, log: Log, files: dict[str, str]) -> None:
        """A sidecar that came after its log says whose the log is."""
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
                    field.plan = stand_in(log.machine, *_identity(read, log.delivered_at, self.zone))
                    field.save(update_fields=["plan"])
            enqueue("deliveries.relink", field_ids=[field.pk for field in fields])
            evidence_changed.send(Plan, plan_ids=sorted(plan_ids | {field.plan_id for field in fields}))

    @transaction.atomic
    def store(self, prepared: Sequence[Prepared]) -> None:
        """Store the new ones. One that another worker stored meanwhile stops being new."""
        lock(LINKING)
        known = Log.objects.in_bulk([one.log.key for one in prepared], field_name="key")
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
            _note_machines(fields)
            if Beam.objects.filter(pk__gt=self.newest_beam).exists():
                enqueue("deliveries.relink", field_ids=[field.pk for field in fields])
            _announce([field.pk for field in fields], (field.plan_id for field in fields))


def _note_machines(fields: Iterable[Field]) -> None:
    """A plan that names no known machine belongs to the one that delivers it."""
    for plan_id, machine_id in {
        (field.plan_id, field.machine_id) for field in fields if not field.plan.machine_id
    }:
        Plan.objects.filter(pk=plan_id, machine=None).update(machine_id=machine_id)


def _reanalyse(field: Field, found: Match[int], read: model.Log) -> Rows:
    rows = Rows(field, field.detail)
    analysis.note_link(rows, found)
    analysis.fill(rows, read.fields[field.index], _beam(found), Limits(**field.detail.limits))
    return rows


def _turned_out_to_be(old: Plan, new: Plan) -> bool:
    """Whether a stand-in was this plan and no other, so that what was measured of it counts here."""
    if not old.is_stand_in or new.is_stand_in or not new.patient or old.patient_id != new.patient_id:
        return False
    rivals = new.patient.plans.exclude(pk=new.pk).exclude(original=None)
    if old.uid and old.uid == new.uid:
        rivals = rivals.filter(uid=new.uid)
    return not old.fields.exists() and not rivals.exists()


@transaction.atomic
def _store_again(
    changed: Sequence[Rows], identities: dict[int, Identity], by: User | None = None, reason: str = ""
) -> None:
    lock(LINKING)
    stored = Field.objects.select_related("plan", "detail").in_bulk([rows.field.pk for rows in changed])
    moves = set()
    for rows in changed:
        field, before = rows.field, stored[rows.field.pk]
        if before.revision != field.revision:
            if by:
                raise InputError("This field's link has just changed. Look at it again.")
            continue
        field.revision += 1
        field.plan = field.beam.plan if field.beam else stand_in(field.machine, *identities[field.log_id])
        field.save()
        rows.detail.save()
        moves.add((before.plan, field.plan))
        record(
            by,
            "field.linked",
            f"Linked {field} to {field.beam} of {field.plan}"
            if field.beam
            else f"Left {field} without a plan",
            subject=field,
            reason=reason,
            patient=field.plan.patient_identifier,
            evidence=rows.detail.link_evidence,
            earlier_findings=before.detail.summary["findings"],
        )
    for old, new in moves:
        if _turned_out_to_be(old, new):
            Plan.objects.filter(pk=old.pk).update(merged_into=new)
    _note_machines(rows.field for rows in changed)
    _announce([rows.field.pk for rows in changed], (plan.pk for move in moves for plan in move))


def relink(field_ids: Sequence[int], logs_at_once: int = 25) -> None:
    """Match fields again, and analyse again those that have found their beam."""
    matcher, zone = Matcher(), clinic().zone
    unsettled = Field.objects.filter(pk__in=field_ids, settled=False).select_related(
        "detail", "log", "machine"
    )
    changed: list[Rows] = []
    identities: dict[int, Identity] = {}
    for log, fields in groupby(unsettled.order_by("log_id").iterator(500), lambda field: field.log):
        read = None
        for field in fields:
            found = matcher.match(field.detail.signature)
            if found.key is not None and found.key != field.beam_id:
                read = read or analysis.reread(log)
                identities[log.pk] = _identity(read, log.delivered_at, zone)
                changed.append(_reanalyse(field, found, read))
            elif found.status == "doubtful" and not field.beam_id:
                _note_doubt(field, found)
        if len(identities) >= logs_at_once:
            _store_again(changed, identities)
            changed, identities = [], {}
    if changed:
        _store_again(changed, identities)


@transaction.atomic
def _note_doubt(field: Field, found: Match[int]) -> None:
    if field.detail.candidates == [list(one) for one in found.candidates]:
        return
    lock(LINKING)
    if Field.objects.filter(pk=field.pk, beam=None, settled=False).update(link=Link.DOUBTFUL):
        analysis.note_link(Rows(field, field.detail), found)
        field.detail.save(update_fields=["link_evidence", "candidates"])
        evidence_changed.send(Plan, plan_ids=[field.plan_id])


def settle(user: User, field: Field, beam: Beam | None, reason: str) -> None:
    """A physicist's word on which beam a field delivered, or that it is none of the stored ones."""
    evidence = f"Settled by {user}: {reason}"
    candidates = field.detail.candidates
    found: Match[int] = (
        Match("certain", evidence, ((beam.pk, evidence),)) if beam else Match("none", evidence)
    )
    read = analysis.reread(field.log)
    field.settled = True
    rows = _reanalyse(field, found, read)
    rows.detail.candidates = candidates  # so that a slip can be put right
    _store_again(
        [rows],
        {field.log_id: _identity(read, field.delivered_at, timezone.get_current_timezone())},
        user,
        reason,
    )


@transaction.atomic
def mark_cut_short(log: Log) -> None:
    """Its file went on growing and is now stored whole, so this start of it is no delivery of its own."""
    plan_ids = sorted(set(log.fields.values_list("plan_id", flat=True)))
    log.fields.update(cut_short=True)
    record(None, "log.cut_short", f"Set {log} aside: it is the start of a longer file", files=log.files)
    evidence_changed.send(Plan, plan_ids=plan_ids)
