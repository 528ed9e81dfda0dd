"""Gathers sightings into incidents, and records what people do about them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.services import record, require_reason, sign
from apps.core.db import lock
from apps.deliveries import selectors as deliveries
from apps.incidents import selectors
from apps.incidents.dossier import Dossier
from apps.incidents.models import CLOSING, Entry, Incident, Sighting, State
from apps.incidents.signals import incident_changed
from apps.machines.models import Machine
from apps.machines.selectors import clinic, service_events
from ml_engine.delivery.faults import Part
from ml_engine.errors import InputError

LOCK = "incidents"  # taken after any other


class _Gathering:
    """Puts sightings into incidents, and then brings those up to date."""

    def __init__(self) -> None:
        lock(LOCK)
        self.spells: dict[tuple[int, str], list[Incident]] = {}
        self.touched: set[int] = set()
        self.new: set[int] = set()

    def incident_at(self, machine_id: int, part: str, name: str, at: datetime) -> Incident:
        """The part's first incident that had not ended by then, which may be a new one."""
        if (machine_id, part) not in self.spells:
            own = Incident.objects.filter(machine=machine_id, part=part)
            real = own.exclude(state__in=[State.MISTAKEN, State.LAPSED])
            self.spells[machine_id, part] = list(real.order_by(F("ended_at").asc(nulls_last=True)))
        spells = self.spells[machine_id, part]
        incident = next((one for one in spells if not one.ended_at or at <= one.ended_at), None)
        if not incident:
            incident = Incident.objects.create(
                machine_id=machine_id, part=part, name=name, began_at=at, last_seen_at=at
            )
            spells.append(incident)
            self.new.add(incident.pk)
        self.touched.add(incident.pk)
        return incident

    def finish(self) -> None:
        for incident in Incident.objects.filter(pk__in=self.touched).select_related("machine").order_by("pk"):
            _bring_up_to_date(incident, is_new=incident.pk in self.new)


@transaction.atomic
def gather_fields(field_ids: Sequence[int]) -> None:
    """Make these fields' sightings agree with what their logs now show."""
    fields = list(deliveries.with_findings().filter(pk__in=field_ids).order_by("delivered_at", "pk"))
    earlier = Sighting.objects.filter(field__in=field_ids).select_related("incident")
    if not (any(field.detail.faults for field in fields) or earlier.exists()):
        return
    gathering = _Gathering()
    # A field stays with the incident that it has joined, so that nothing moves from under a signature.
    unconfirmed = {
        (one.field_id, one.incident.machine_id, one.incident.part): one
        for one in earlier.exclude(incident__state=State.LAPSED)
    }
    gathering.touched |= {one.incident_id for one in unconfirmed.values()}
    for field in fields:
        for fault in field.detail.faults:
            sighting = unconfirmed.pop((field.pk, field.machine_id, fault.part.key), None) or Sighting(
                incident=gathering.incident_at(
                    field.machine_id, fault.part.key, fault.name, field.delivered_at
                ),
                source=Sighting.Source.LOG,
                field=field,
            )
            sighting.seen_at, sighting.error, sighting.size = field.delivered_at, fault.error, fault.size
            sighting.is_action, sighting.is_void = fault.level == "action", False
            sighting.save()
    Sighting.objects.filter(pk__in=[one.pk for one in unconfirmed.values()]).update(is_void=True)
    gathering.finish()


@transaction.atomic
def note_drift(
    machine: Machine, bank: int, pair: int | None, pairs: int, first_day: date, what: str, page: str
) -> None:
    """A leaf, or without a ``pair`` a bank, is drifting. A drift that began before a signature has been answered."""
    gathering, part = _Gathering(), Part.of_mlc(bank, pair)
    began_at = datetime.combine(first_day, time(), clinic().zone)
    signed = Entry.objects.filter(kind__in=CLOSING, withdrawal=None, at__gte=began_at)
    if signed.filter(incident__machine=machine, incident__part=part.key).exists():
        return
    Sighting.objects.update_or_create(
        incident=gathering.incident_at(machine.pk, part.key, part.name(pairs), timezone.now()),
        source=Sighting.Source.DRIFT,
        defaults={"seen_at": began_at, "error": f"drifting: {what}", "page": page},
    )
    gathering.finish()


@dataclass(frozen=True, kw_only=True)
class FailedTest:
    """A machine test that has failed. ``Sighting`` says what the rest is."""

    machine_id: int
    part: str
    name: str
    seen_at: datetime
    error: str
    size: float
    page: str
    passed_test: int | None
    answer: str


@transaction.atomic
def gather_tests(tests: Mapping[int, FailedTest | None]) -> None:
    """Make the sightings of these machine tests agree with them. None is one that no longer counts as failed."""
    gathering = _Gathering()
    earlier = Sighting.objects.filter(failed_test__in=tests).exclude(incident__state=State.LAPSED)
    unconfirmed = {
        (one.failed_test, one.incident.machine_id, one.incident.part): one
        for one in earlier.select_related("incident")
    }
    gathering.touched |= {one.incident_id for one in unconfirmed.values()}
    for pk, test in tests.items():
        if test:
            sighting = unconfirmed.pop((pk, test.machine_id, test.part), None) or Sighting(
                incident=gathering.incident_at(test.machine_id, test.part, test.name, test.seen_at),
                source=Sighting.Source.TEST,
                failed_test=pk,
                is_action=True,
            )
            sighting.seen_at, sighting.error, sighting.size = test.seen_at, test.error, test.size
            sighting.page, sighting.passed_test, sighting.answer = test.page, test.passed_test, test.answer
            sighting.is_void = False
            sighting.save()
    Sighting.objects.filter(pk__in=[one.pk for one in unconfirmed.values()]).update(is_void=True)
    gathering.finish()


@transaction.atomic
def report(user: User, machine: Machine, part: Part, name: str, seen_at: datetime, text: str) -> Incident:
    """A person has seen a fault that logs may not show. It joins the part's open incident, if there is one."""
    require_reason(text)
    gathering = _Gathering()
    incident = gathering.incident_at(machine.pk, part.key, name, timezone.now())
    sighting = Sighting.objects.create(
        incident=incident, source=Sighting.Source.REPORT, seen_at=seen_at, error="reported as faulty"
    )
    _enter(user, incident, Entry.Kind.REPORT, text, sighting=sighting)
    gathering.finish()
    return incident


def _enter(user: User, incident: Incident, kind: Entry.Kind, text: str, **more: object) -> Entry:
    record(user, f"incident.{kind}", f"{kind.label}: {incident}", subject=incident, reason=text)
    return Entry.objects.create(incident=incident, kind=kind, text=text, by=user, **more)


@transaction.atomic
def add_note(user: User, incident: Incident, text: str) -> Entry:
    require_reason(text)
    lock(LOCK)
    return _enter(user, incident, Entry.Kind.NOTE, text)


@transaction.atomic
def close(user: User, incident: Incident, kind: Entry.Kind, text: str, *, seen: str) -> Entry:
    """Sign the return to use, or that there never was a fault. It covers the evidence that was ``seen``."""
    require_reason(text)
    lock(LOCK)
    incident.refresh_from_db()
    if not incident.is_open:
        raise InputError("This incident is no longer open.")
    dossier = Dossier(incident)
    if refusal := dossier.refusal(kind):
        raise InputError(refusal)
    signature = sign(
        user, f"incident.{kind}", kind.label, incident, seen=seen, current=dossier.evidence, reason=text
    )
    entry = Entry.objects.create(
        incident=incident,
        kind=kind,
        text=text,
        by=user,
        at=signature.signed_at,
        signature=signature,
        covers=[one.key for one in dossier.sightings],
        services=[selectors.service_key(one) for one in dossier.services if kind == Entry.Kind.RETURN],
    )
    _bring_up_to_date(incident)
    return entry


@transaction.atomic
def withdraw(user: User, entry: Entry, reason: str) -> Entry:
    """Take back a mistaken entry, which stays visible. Without its signature, an incident is open again."""
    require_reason(reason)
    lock(LOCK)
    incident = Incident.objects.get(pk=entry.incident_id)
    if entry.kind == Entry.Kind.WITHDRAWAL or Entry.objects.filter(withdraws=entry).exists():
        raise InputError("This entry has already been withdrawn.")
    if entry.sighting_id:
        if not selectors.sightings().filter(incident=incident).exclude(pk=entry.sighting_id).exists():
            raise InputError(
                "The incident rests on this report alone. Close the incident as a mistake instead."
            )
        Sighting.objects.filter(pk=entry.sighting_id).update(is_void=True)
    withdrawal = _enter(user, incident, Entry.Kind.WITHDRAWAL, reason, withdraws=entry)
    _bring_up_to_date(incident)
    return withdrawal


@transaction.atomic
def look_again(incidents: Iterable[Incident]) -> None:
    """After a change to something that they rest on. Give a query, so that it is run under the lock."""
    lock(LOCK)
    for incident in incidents:
        _bring_up_to_date(incident)


def _state(incident: Incident, sightings: Sequence[Sighting], last: Entry | None) -> State:
    if not last:
        return State.OPEN if sightings else State.LAPSED
    done = {selectors.service_key(one) for one in service_events().filter(machine=incident.machine_id)}
    if not (all(map(last.covered, sightings)) and done.issuperset(last.services)):
        return State.REOPENED
    return State.RETURNED if last.kind == Entry.Kind.RETURN else State.MISTAKEN


def _end(incident: Incident, first: Entry | None) -> datetime | None:
    """Signing again does not move it: the linac has been in use since the first signature."""
    if first:
        return first.at
    if incident.state == State.LAPSED:
        return incident.ended_at or timezone.now()
    # Its signature may have been withdrawn after the part's next incident began, which keeps its own fields.
    later = Q(pk__gt=incident.pk) & ~Q(state__in=[State.MISTAKEN, State.LAPSED]) | Q(ended_at=None)
    others = Incident.objects.filter(later, machine=incident.machine_id, part=incident.part)
    return incident.ended_at if others.exclude(pk=incident.pk).exists() else None


def _bring_up_to_date(incident: Incident, *, is_new: bool = False) -> None:
    sightings = list(selectors.sightings().filter(incident=incident))
    closings = list(selectors.entries_in_force(incident).filter(kind__in=CLOSING))
    was_open, was_action = incident.is_open and not is_new, incident.is_action
    incident.state = _state(incident, sightings, closings[-1] if closings else None)
    incident.ended_at = _end(incident, closings[0] if closings else None)
    if sightings:
        worst = max(sightings, key=lambda one: (one.is_action, one.size))
        incident.error, incident.is_action = worst.error, worst.is_action
        incident.began_at, incident.last_seen_at = sightings[0].seen_at, sightings[-1].seen_at
    incident.field_count = sum(one.field_id is not None for one in sightings)
    incident.patient_count = selectors.count_patients(incident)
    incident.save()
    has_worsened = incident.is_open and incident.is_action and not was_action
    if incident.is_open == was_open and not has_worsened:
        return
    if incident.is_open:
        verb = "opened" if is_new else "worsened" if was_open else "reopened"
        record(None, f"incident.{verb}", f"The {incident} {verb}: {incident.title}", subject=incident)
    elif incident.state == State.LAPSED:
        record(None, "incident.lapsed", f"Nothing shows {incident} any more", subject=incident)
    incident_changed.send(Incident, incident=incident)
