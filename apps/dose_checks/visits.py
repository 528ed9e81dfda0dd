"""A plan's fields, gathered as their dose adds up."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from django.utils import timezone

from apps.audit.services import digest
from apps.deliveries import selectors as deliveries
from apps.deliveries.fractions import NEW_FRACTION_AFTER, NO_PATIENT, STILL_LEAVES
from apps.deliveries.models import Field, FieldVerdict, Fraction
from apps.machines.selectors import clinic
from apps.plans.models import Plan, TreatmentRecord
from apps.plans.treatment_records import beams_given
from apps.policy.models import Policy
from apps.policy.selectors import history, machine_tests

LOGS_COME_WITHIN = timedelta(hours=20)  # of a fraction's first, so that the next night's run has looked too


@dataclass
class Visit:
    """A fraction, with any beams given again before the patient left, which form a ``Fraction`` of their own."""

    number: int  # of its first fraction
    fields: list[Field]
    missing_beams: set[int]  # ids of those that count as not given
    unlogged: tuple[int, ...] = ()  # the numbers of beams that lack a log, and are taken as planned
    awaited: tuple[int, ...] = ()  # those of them that may have been missed
    awaited_until: datetime | None = None
    # One that lacks beams may only make up what these lacked, so its result rests on them too.
    after: tuple[str, ...] = ()
    is_of_a_course: bool = True

    @cached_property
    def key(self) -> str:
        fields = [[field.pk, field.revision] for field in self.fields]
        return digest([self.is_of_a_course, self.after, fields, self.unlogged, self.awaited])

    @property
    def beam_numbers(self) -> set[int]:
        return {field.beam.number for field in self.fields if field.beam}

    @property
    def is_irregular(self) -> bool:
        return bool(self.missing_beams) or any(field.is_repeat for field in self.fields)


def has_finding(field: Field) -> bool:
    return field.verdict in (FieldVerdict.ACTION, FieldVerdict.TOLERANCE)


def with_a_course(plan_ids: Sequence[int]) -> set[int]:
    """Those that a patient receives. A phantom's deliveries and a linac's tests add up to nothing."""
    plans = Plan.objects.filter(pk__in=plan_ids, is_verification=False).exclude(intent__in=NO_PATIENT)
    return set(plans.values_list("pk", flat=True)) - machine_tests(plan_ids)


def visits_of(plan: Plan) -> list[Visit]:
    """In time order. Of a plan without a course, which may be delivered daily for years, only those with a finding."""
    fields = deliveries.fields().filter(plan=plan, beam__isnull=False, fraction__isnull=False)
    fields = fields.select_related("log", "fraction", "beam")
    fields = fields.defer("beam__complexity", "beam__signature", "beam__model_input")
    by_fraction: dict[Fraction, list[Field]] = {}
    for field in fields.order_by("fraction__number", "delivered_at", "index", "pk"):
        assert field.fraction
        by_fraction.setdefault(field.fraction, []).append(field)
    visits: list[Visit] = []
    for fraction, own in by_fraction.items():
        if visits and any(field.is_repeat for field in own):
            visits[-1].fields += own
            visits[-1].missing_beams &= set(fraction.missing_beams)
        else:
            visits.append(Visit(fraction.number, own, set(fraction.missing_beams)))
    if visits and not with_a_course([plan.pk]):
        return _tests(plan, visits)
    _allow_for_lacking_logs(plan, visits)
    unfinished: tuple[str, ...] = ()
    for visit in visits:
        visit.after = unfinished if visit.missing_beams else ()
        if visit.is_irregular or not all(field.whole for field in visit.fields):
            unfinished = (*unfinished, visit.key)
    return visits


def _allow_for_lacking_logs(plan: Plan, visits: Sequence[Visit]) -> None:
    """That a beam has no log does not show that it was missed. Until something does, it is taken as planned."""
    beams = list(plan.beams.values_list("pk", "number", "technique"))
    numbers = {pk: number for pk, number, _ in beams}
    still = {number for _, number, technique in beams if technique in STILL_LEAVES}
    _leave_out_recorded(plan, [visit for visit in visits if visit.missing_beams], numbers)
    made_up, first_policy = _made_up(visits), history().first()
    for visit in visits:
        firsts = {field.beam.number: field for field in reversed(visit.fields) if field.beam}
        unlogged = {*visit.unlogged, *(number for number, field in firsts.items() if field.resumed)}
        if visit.fields[0].log.format == "dynalog":  # a Clinac writes one only when its leaves move
            unlogged |= still - visit.beam_numbers
        if visit.missing_beams and visit.number not in made_up:
            due_at = _logs_due_at(visit, first_policy)
            if not due_at or due_at > timezone.now():
                visit.awaited = tuple(sorted(numbers[pk] for pk in visit.missing_beams))
                visit.missing_beams, visit.awaited_until = set(), due_at
        visit.unlogged = tuple(sorted(unlogged.union(visit.awaited)))


def _leave_out_recorded(plan: Plan, visits: Sequence[Visit], numbers: dict[int, int]) -> None:
    """A treatment record shows that a beam was given, though not how."""
    if not (visits and plan.uid):
        return
    records = TreatmentRecord.objects.filter(plan_uid=plan.uid, patient=plan.patient_id)
    given = [beam for beam in beams_given(records, clinic().zone) if beam.mu != 0]
    for visit in visits:
        recorded = {
            beam.number
            for beam in given
            for field in (visit.fields[0], visit.fields[-1])
            if beam.apart_from(field.delivered_at, that_day=NEW_FRACTION_AFTER) <= NEW_FRACTION_AFTER
        }
        shown = {pk for pk in visit.missing_beams if numbers[pk] in recorded}
        visit.missing_beams -= shown
        visit.unlogged = tuple(numbers[pk] for pk in shown)


def _made_up(visits: Sequence[Visit]) -> set[int]:
    """The numbers of each visit that lacks beams, and of a later one that gives just those."""
    found: set[int] = set()
    lacking: dict[frozenset[int | None], int] = {}
    for visit in (one for one in visits if one.missing_beams):
        if earlier := lacking.pop(frozenset(field.beam_id for field in visit.fields), None):
            found |= {earlier, visit.number}
        else:
            lacking[frozenset(visit.missing_beams)] = visit.number
    return found


def _logs_due_at(visit: Visit, first_policy: Policy | None) -> datetime | None:
    """Never, for logs from before any policy: nothing then told a patient's plan from a machine test."""
    stored_at = min(field.log.stored_at for field in visit.fields)
    return stored_at + LOGS_COME_WITHIN if first_policy and first_policy.signed_at <= stored_at else None


def _tests(plan: Plan, visits: Sequence[Visit]) -> list[Visit]:
    """A test gives whichever beams it needs, so none is missed."""
    numbers = set(plan.beams.values_list("number", flat=True))
    return [
        Visit(
            visit.number,
            visit.fields,
            set(),
            tuple(sorted(numbers - visit.beam_numbers)),
            is_of_a_course=False,
        )
        for visit in visits
        if any(map(has_finding, visit.fields))
    ]
