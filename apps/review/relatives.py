"""Which plans' bad news may be another plan's, because they are or may be the same thing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from itertools import product

from django.db.models import F, Q, TextField, Value
from django.db.models.functions import Concat

from apps.deliveries.models import Move, Shape
from apps.deliveries.selectors import open_candidates
from apps.plans.models import Plan
from apps.plans.selectors import beam_geometries
from ml_engine.delivery.matching import same_geometry

ONE_COURSE = timedelta(days=180)  # copies that arrive further apart are of different courses, or of a test


class Relation(Enum):
    """What the other plan is to this one. The value follows its name in a sentence."""

    LOGS = "which first gathered logs of this plan"
    VERIFICATION = "a verification plan for this patient"
    COPY = "which has the same beams"
    SHARED_BEAM = "which has the same beam"
    DOUBT = "which may be the same plan"

    @property
    def shares_history(self) -> bool:
        """Whether it is surely the same patient's, so that its comments can be shown here."""
        return self in (Relation.LOGS, Relation.VERIFICATION, Relation.COPY)


@dataclass(frozen=True)
class Relative:
    source: int  # the plan that the news comes from
    plan: int  # the plan that it reaches
    relation: Relation
    beams: frozenset[int] = frozenset()  # the source's beams that both have, where they share only some


def relatives_of(plan_ids: Sequence[int]) -> list[Relative]:
    """Every pair with one of these plans at either end, each once and by its closest relation."""
    wanted = set(plan_ids)
    found: dict[tuple[int, int], Relative] = {}
    for one in (
        *_by_lineage(plan_ids),
        *_by_patient(plan_ids),
        *_by_doubt(plan_ids),
        *_by_file_name(plan_ids),
    ):
        if one.source != one.plan and wanted & {one.source, one.plan}:
            found.setdefault((one.source, one.plan), one)
    return [found[pair] for pair in sorted(found)]


def _by_lineage(plan_ids: Sequence[int]) -> Iterator[Relative]:
    for rows, source, plan, relation in (
        (Move.objects, "stand_in", "plan", Relation.LOGS),
        (Plan.objects.exclude(merged_into=None), "pk", "merged_into", Relation.LOGS),
        (Plan.objects.exclude(verifies=None), "pk", "verifies", Relation.VERIFICATION),
    ):
        pairs = rows.filter(Q(**{f"{source}__in": plan_ids}) | Q(**{f"{plan}__in": plan_ids}))
        for source_id, plan_id in pairs.order_by().values_list(source, plan).distinct():
            yield Relative(source_id, plan_id, relation)


def _by_doubt(plan_ids: Sequence[int]) -> Iterator[Relative]:
    for end in ("field__plan__in", "beam__plan__in"):
        doubts = open_candidates().filter(**{end: plan_ids}).order_by()
        for stand_in, plan in doubts.values_list("field__plan", "beam__plan").distinct():
            yield from (Relative(stand_in, plan, Relation.DOUBT), Relative(plan, stand_in, Relation.DOUBT))


def _by_patient(plan_ids: Sequence[int]) -> Iterator[Relative]:
    """Some planning systems give every export a new UID, and some verification plans name no plan."""
    patients = Plan.objects.filter(pk__in=plan_ids).values("patient")
    by_patient = defaultdict(list)
    for plan in Plan.objects.filter(patient__in=patients, merged_into=None):
        by_patient[plan.patient_id, plan.is_stand_in].append(plan)
    groups, wanted = [own for own in by_patient.values() if len(own) > 1], set(plan_ids)
    if not groups:
        return
    geometries = beam_geometries([plan.pk for own in groups for plan in own])
    shapes = defaultdict(list)
    for shape in Shape.objects.filter(plan__in=[plan for own in groups for plan in own], is_whole=True):
        shapes[shape.plan_id].append(shape.signature)
    for source, plan in {pair for own in groups for pair in _pairs(own, wanted)}:
        theirs, ours = geometries.get(source.pk, {}), set(geometries.get(plan.pk, {}).values())
        if source.is_verification and not (source.verifies_id or source.verified_uids):
            yield Relative(source.pk, plan.pk, Relation.VERIFICATION)
        elif shared := frozenset(pk for pk, geometry in theirs.items() if geometry in ours):
            relation = Relation.COPY if len(shared) == len(theirs) else Relation.SHARED_BEAM
            yield Relative(source.pk, plan.pk, relation, shared)
        elif any(
            one.shaped and same_geometry(one, other, both_whole=True)
            for one, other in product(shapes[source.pk], shapes[plan.pk])
        ):
            yield Relative(source.pk, plan.pk, Relation.COPY)


def _pairs(plans: list[Plan], wanted: set[int]) -> Iterator[tuple[Plan, Plan]]:
    """Each as (source, target). A tied verification plan is no target, since its treatment plan answers."""
    for one, other in product([plan for plan in plans if plan.pk in wanted], plans):
        if one is not other and abs(one.received_at - other.received_at) <= ONE_COURSE:
            yield from (pair for pair in ((one, other), (other, one)) if not pair[1].verifies_id)


def _by_file_name(plan_ids: Sequence[int]) -> Iterator[Relative]:
    """Without its sidecar, a log may say only "<patient>_<plan>", which other logs say in two parts."""
    joined = Concat("patient__identifier", Value("_"), "label", output_field=TextField())
    stand_ins = Plan.objects.filter(original=None, merged_into=None).order_by()
    unsplit = stand_ins.filter(patient=None, uid="").annotate(name=F("label"))
    split = stand_ins.exclude(patient=None).annotate(name=joined)
    for ours, theirs in ((unsplit, split), (split, unsplit)):
        named = list(ours.filter(pk__in=plan_ids).values_list("pk", "name"))
        namesakes = theirs.filter(name__in=[name for _, name in named]).values_list("pk", "name")
        for (one, name), (other, other_name) in product(named, namesakes):
            if name == other_name:
                yield from (Relative(one, other, Relation.DOUBT), Relative(other, one, Relation.DOUBT))
