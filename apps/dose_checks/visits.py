"""A plan's fields, gathered as their dose adds up."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from apps.audit.services import digest
from apps.deliveries import selectors as deliveries
from apps.deliveries.fractions import NO_PATIENT, STILL_LEAVES
from apps.deliveries.models import Field, FieldVerdict, Fraction
from apps.plans.models import Plan
from apps.policy.selectors import machine_tests


@dataclass
class Visit:
    """A fraction, with any beams given again before the patient left, which form a ``Fraction`` of their own."""

    number: int  # of its first fraction
    fields: list[Field]
    missing_beams: set[int]  # ids
    unlogged: tuple[int, ...] = ()  # the numbers of beams that leave no log, and are taken as planned
    # One that lacks beams may only make up what these lacked, so its result rests on them too.
    after: tuple[str, ...] = ()
    is_of_a_course: bool = True

    @cached_property
    def key(self) -> str:
        return digest(
            [self.is_of_a_course, *self.after, *([field.pk, field.revision] for field in self.fields)]
        )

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
    still = set(plan.beams.filter(technique__in=STILL_LEAVES).values_list("number", flat=True))
    unfinished: tuple[str, ...] = ()
    for visit in visits:
        visit.after = unfinished if visit.missing_beams else ()
        if visit.is_irregular or not all(field.whole for field in visit.fields):
            unfinished = (*unfinished, visit.key)
        if visit.fields[0].log.format == "dynalog":  # a Clinac writes one only when its leaves move
            visit.unlogged = tuple(sorted(still - visit.beam_numbers))
    return visits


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
