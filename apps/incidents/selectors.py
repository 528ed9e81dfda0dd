from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, Q, QuerySet

from apps.deliveries import selectors as deliveries
from apps.deliveries import wording
from apps.deliveries.fractions import STOPPED_BEAM, STOPPED_SEQUENCE
from apps.deliveries.models import Field
from apps.incidents.models import OPEN_STATES, Entry, Incident, Sighting
from apps.machines.models import Machine, ServiceEvent
from apps.machines.selectors import clinic, service_events, today
from apps.policy.selectors import machine_tests
from ml_engine.delivery.faults import Fault, Part


def incidents() -> QuerySet[Incident]:
    return Incident.objects.select_related("machine")


def count_patients(incident: Incident) -> int:
    """Machine tests are nobody. A plan whose logs name no patient is taken to be one more patient's."""
    touched = sightings().filter(incident=incident).exclude(field=None).order_by()
    patients = dict(touched.values_list("field__plan", "field__plan__patient").distinct())
    tests = machine_tests(patients)
    return len({patient or -plan for plan, patient in patients.items() if plan not in tests})


def open_incidents() -> QuerySet[Incident]:
    return incidents().filter(state__in=OPEN_STATES).order_by("-is_action", "began_at", "pk")


def open_by_machine() -> dict[int, Incident]:
    """The linacs on which no model may clear a plan, by id, each with its gravest open incident."""
    found = Incident.objects.filter(state__in=OPEN_STATES).select_related("machine")
    return {incident.machine_id: incident for incident in found.order_by("is_action", "-pk")}


def is_open(machine_id: int, bank: int, pair: int | None) -> bool:
    """Whether this leaf, or without a ``pair`` this bank, has an open incident."""
    part = Part.of_mlc(bank, pair).key
    return Incident.objects.filter(machine=machine_id, part=part, state__in=OPEN_STATES).exists()


def in_period(start: datetime, end: datetime, machine: Machine | None = None) -> QuerySet[Incident]:
    """Those that had begun before ``end`` and had not ended before ``start``, earliest first."""
    found = incidents().filter(Q(ended_at=None) | Q(ended_at__gte=start), began_at__lt=end)
    return (found.filter(machine=machine) if machine else found).order_by("began_at", "pk")


def sightings() -> QuerySet[Sighting]:
    """Those that count."""
    return Sighting.objects.filter(is_void=False)


def entries_in_force(incident: Incident) -> QuerySet[Entry]:
    return incident.entries.filter(withdrawal=None)


def services_of(incident: Incident) -> QuerySet[ServiceEvent]:
    """The linac's services from the day on which the incident began, until today or its last signature."""
    zone, last_day = clinic().zone, today()
    if not incident.is_open and incident.ended_at:
        signed = entries_in_force(incident).exclude(signature=None).last()
        last_day = (signed.at if signed else incident.ended_at).astimezone(zone).date()
    days = (min(incident.began_at.astimezone(zone).date(), last_day), last_day)
    return service_events().filter(machine=incident.machine_id, day__range=days).order_by("day", "pk")


def service_key(event: ServiceEvent) -> str:
    """What a signature relied on: a better description leaves it standing. Its spelling never changes."""
    return f"{event.kind}:{event.day}"


def of_plan(plan_id: int) -> QuerySet[Incident]:
    touched = sightings().filter(field__plan=plan_id).values("incident")
    return Incident.objects.filter(pk__in=touched).select_related("machine")


def plans_in_open_incidents(plan_ids: Iterable[int]) -> dict[int, list[int]]:
    """The ids of each plan's open incidents, by plan id."""
    found: dict[int, list[int]] = {}
    own = sightings().filter(field__plan__in=plan_ids, incident__state__in=OPEN_STATES)
    for plan_id, incident_id in own.values_list("field__plan", "incident").order_by("incident").distinct():
        found.setdefault(plan_id, []).append(incident_id)
    return found


@dataclass(frozen=True)
class FieldWords:
    """What a field's findings come to on its plan."""

    plan_id: int
    field_id: int
    words: str  # "Leaf A31, 2 mm too open, fractions 3–4."
    incident: Incident | None  # if incidents account for all its findings: the gravest, open ones first
    has_other_failure: bool  # it has a finding at action level that is no fault of a part of the linac


def plan_findings(plan_ids: Iterable[int]) -> list[FieldWords]:
    """The words for each field that has a finding. A plan's fields that share a cause get the same sentence."""
    with_findings = deliveries.with_findings().filter(plan__in=plan_ids)
    if not (fields := list(with_findings.annotate(number=F("fraction__number")))):
        return []
    seen = sightings().filter(field__in=[field.pk for field in fields]).select_related("incident__machine")
    incident_of = {(one.field_id, one.incident.part): one.incident for one in seen}

    def cause(field: Field, fault: Fault) -> tuple[int, Part, int, Incident | None]:
        return field.plan_id, fault.part, field.machine_id, incident_of.get((field.pk, fault.part.key))

    shared = defaultdict(list)
    for field in fields:
        for fault in field.detail.faults:
            shared[cause(field, fault)].append((fault, field.number))
    sentences = {key: _sentence(own) for key, own in shared.items()}
    found = []
    for field in fields:
        causes = [cause(field, fault) for fault in field.detail.faults]
        others = wording.unexplained(field, field.detail)
        # An interruption comes first, and must not hide what else went wrong.
        unstopped = [one for one in others if one.code not in STOPPED_BEAM + STOPPED_SEQUENCE]
        said = [*(sentences[key] for key in causes), *(one.message for one in others[:1] + unstopped[:1])]
        own = sorted((key[-1] for key in causes), key=lambda one: not (one and one.is_open))
        is_covered = own and not others and all(own)
        fails = any(one.level == "action" for one in others)
        words = " ".join(dict.fromkeys(said))
        found.append(FieldWords(field.plan_id, field.pk, words, own[0] if is_covered else None, fails))
    return found


def _sentence(faults: list[tuple[Fault, int | None]]) -> str:
    worst = max((fault for fault, _ in faults), key=lambda fault: fault.size)
    least = min(fault.size for fault, _ in faults)
    error = f"at worst {worst.error}" if least < 0.8 * worst.size else worst.error
    when = wording.fraction_numbers(number for _, number in faults if number)
    return f"{', '.join(filter(None, [worst.name, error, when]))}."
