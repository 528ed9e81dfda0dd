"""A plan's fields, gathered as their dose adds up."""

from dataclasses import dataclass
from functools import cached_property

from django.db.models import F

from apps.audit.services import digest
from apps.deliveries import selectors as deliveries
from apps.deliveries.fractions import NO_PATIENT, STILL_LEAVES
from apps.deliveries.models import Field, FieldVerdict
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

    @cached_property
    def key(self) -> str:
        return digest([*self.after, *([field.pk, field.revision] for field in self.fields)])

    @property
    def is_irregular(self) -> bool:
        return bool(self.missing_beams) or any(field.is_repeat for field in self.fields)


def has_finding(field: Field) -> bool:
    return field.verdict in (FieldVerdict.ACTION, FieldVerdict.TOLERANCE)


def has_a_course(plan: Plan) -> bool:
    """Whether a patient receives it. A phantom's deliveries and a linac's tests add up to nothing."""
    return not (plan.is_verification or plan.intent in NO_PATIENT or machine_tests([plan.pk]))


def visits_of(plan: Plan) -> list[Visit]:
    """In time order. Of a plan without a course, which may be delivered daily for years, only those with a finding."""
    fields = deliveries.fields().filter(plan=plan, beam__isnull=False, fraction__isnull=False)
    fields = fields.select_related("log", "fraction").annotate(beam_number=F("beam__number"))
    by_fraction: dict[int, list[Field]] = {}
    for field in fields.order_by("fraction__number", "delivered_at", "index", "pk"):
        by_fraction.setdefault(field.fraction_id, []).append(field)
    visits: list[Visit] = []
    for own in by_fraction.values():
        fraction = own[0].fraction
        if visits and any(field.is_repeat for field in own):
            visits[-1].fields += own
            visits[-1].missing_beams &= set(fraction.missing_beams)
        else:
            visits.append(Visit(fraction.number, own, set(fraction.missing_beams)))
    still = set(plan.beams.filter(technique__in=STILL_LEAVES).values_list("number", flat=True))
    unfinished: tuple[str, ...] = ()
    for visit in visits:
        visit.after = unfinished if visit.missing_beams else ()
        if visit.is_irregular or not all(field.whole for field in visit.fields):
            unfinished = (*unfinished, visit.key)
        if visit.fields[0].log.format == "dynalog":  # a Clinac writes one only when its leaves move
            visit.unlogged = tuple(sorted(still - {field.beam_number for field in visit.fields}))
    if visits and not has_a_course(plan):
        return [visit for visit in visits if any(map(has_finding, visit.fields))]
    return visits
