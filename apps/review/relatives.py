"""Which plans' bad news may be another plan's, because they are or may be the same thing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from django.db.models import Exists, OuterRef, Q

from apps.deliveries.models import Move
from apps.deliveries.selectors import open_candidates
from apps.measurements.models import Measurement
from apps.measurements.selectors import FAILED
from apps.plans.models import Plan
from apps.plans.selectors import beam_geometries
from apps.review.models import Kind, Step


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
    wanted, found = set(plan_ids), {}
    for one in (*_by_lineage(plan_ids), *_by_patient(plan_ids), *_by_doubt(plan_ids)):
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
        yield from (
            Relative(*pair, relation) for pair in pairs.order_by().values_list(source, plan).distinct()
        )


def _by_doubt(plan_ids: Sequence[int]) -> Iterator[Relative]:
    for end in ("field__plan__in", "beam__plan__in"):
        doubts = open_candidates().filter(**{end: plan_ids}).order_by()
        for stand_in, plan in doubts.values_list("field__plan", "beam__plan").distinct():
            yield from (Relative(stand_in, plan, Relation.DOUBT), Relative(plan, stand_in, Relation.DOUBT))


def _by_patient(plan_ids: Sequence[int]) -> Iterator[Relative]:
    """Some planning systems give every export a new UID, and some verification plans name no plan."""
    failed = Measurement.objects.filter(plan=OuterRef("pk"), verdict__in=FAILED)
    noted = Step.objects.filter(
        plan=OuterRef("pk"), kind__in=[Kind.COMMENT, Kind.ORDER, Kind.REMEASURE, Kind.REPLAN]
    )
    patients = Plan.objects.filter(pk__in=plan_ids).values("patient")
    plans = Plan.objects.filter(patient__in=patients).exclude(original=None)
    by_patient = defaultdict(list)
    for plan in plans.annotate(has_news=Exists(failed) | Exists(noted)):
        by_patient[plan.patient_id].append(plan)
    groups = [own for own in by_patient.values() if len(own) > 1 and any(plan.has_news for plan in own)]
    geometries = beam_geometries([plan.pk for own in groups for plan in own]) if groups else {}
    for own in groups:
        for source, plan in ((source, plan) for source in own if source.has_news for plan in own):
            theirs, ours = geometries.get(source.pk, {}), set(geometries.get(plan.pk, {}).values())
            shared = frozenset(pk for pk, geometry in theirs.items() if geometry in ours)
            if plan.verifies_id:
                continue  # the plan that it verifies answers for it
            if source.is_verification and not (source.verifies_id or source.verified_uids):
                yield Relative(source.pk, plan.pk, Relation.VERIFICATION)
            elif shared:
                relation = Relation.COPY if len(shared) == len(theirs) else Relation.SHARED_BEAM
                yield Relative(source.pk, plan.pk, relation, shared)
