"""The rows that plans' evidence is made of, read for many plans at once: a night touches hundreds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from django.contrib.postgres.aggregates import ArrayAgg, BoolOr
from django.db.models import Count, F, Max, Q, QuerySet, Sum

from apps.beams.selectors import beam_versions
from apps.deliveries import selectors as deliveries
from apps.deliveries.models import Candidate, Field, FieldVerdict, Fraction, Link, Removal, Shape
from apps.deliveries.parts import Slot
from apps.dose_checks.selectors import recent_generic_checks
from apps.dose_checks.status import CheckStatus, statuses
from apps.machines.limits import LimitBook
from apps.machines.models import Machine
from apps.machines.selectors import clinic
from apps.measurements import selectors as measurements
from apps.measurements.models import Measurement
from apps.measurements.selectors import FAILING_VERDICTS
from apps.plans.models import Beam, Plan, TreatmentRecord
from apps.policy.models import FirstTreatment, Policy
from apps.policy.selectors import named_as_tests
from apps.predictions.triage import Triage, triage_all
from apps.registry.models import Task, Transition
from apps.registry.selectors import Signatures
from apps.review.course import Logged, logged_fractions
from apps.review.models import ACCEPTING, Review, Status, Step
from apps.review.relatives import Relative, relatives_of
from ml_engine.identifiers import unpadded

Row = TypeVar("Row")


def _by(key: Callable[[Row], Any], rows: Iterable[Row]) -> dict[Any, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[key(row)].append(row)
    return grouped


def _by_plan(rows: Iterable[Row]) -> dict[int, list[Row]]:
    return _by(attrgetter("plan_id"), rows)


class Sources:
    """Each property is read when it is first needed. Its dicts are keyed by plan id."""

    def __init__(self, plans: Sequence[Plan], policies: Sequence[Policy] | None = None) -> None:
        """``policies`` stand in for the signed ones, to try a draft."""
        self._policies = policies
        self.plans, self.ids = plans, [plan.pk for plan in plans]
        self.evidence: dict[int, Any] = {}  # see Evidence.among
        self._selected: dict[object, dict[int, list[Any]]] = {}
        self.generic_checks = cache(recent_generic_checks)
        self.by_id = {plan.pk: plan for plan in plans}

    def rows_of(self, select: Callable[[list[int]], Iterable[Row]]) -> dict[int, list[Row]]:
        """A provider's own rows, grouped by their ``plan_id``. ``select`` is called once, with all the ids."""
        if select not in self._selected:
            self._selected[select] = _by_plan(select(self.ids))
        return self._selected[select]

    def _fields(self) -> QuerySet[Field]:
        return deliveries.fields().filter(plan__in=self.ids)

    @cached_property
    def beams(self) -> dict[int, list[Beam]]:
        return _by_plan(Beam.objects.filter(plan__in=self.ids).defer("signature", "model_input"))

    @cached_property
    def delivered(self) -> dict[int, dict[str, Any]]:
        totals = self._fields().order_by().values("plan_id")
        rows = totals.annotate(
            count=Count("pk"),
            newest=Max("pk"),
            revisions=Sum("revision"),
            unsorted=Count("pk", filter=Q(fraction=None)),
            elsewhere=Count("pk", filter=~Q(machine=F("plan__machine"))),
            machines=ArrayAgg("machine", distinct=True, order_by="machine"),
        )
        none = {"count": 0, "unsorted": 0, "elsewhere": 0, "machines": []}
        return defaultdict(lambda: none, {row["plan_id"]: dict(row) for row in rows})

    @cached_property
    def zone(self) -> ZoneInfo:
        return clinic().zone

    @cached_property
    def machines(self) -> dict[int, Machine]:
        return Machine.objects.in_bulk()

    @cached_property
    def stored(self) -> dict[int, Review]:
        """Where the plans stood when that was last worked out."""
        return Review.objects.only("status", "since", "policy", "checked_at", "has_own_row").in_bulk(self.ids)

    @cached_property
    def policies(self) -> Sequence[Policy]:
        """Oldest first."""
        return list(Policy.objects.all()) if self._policies is None else self._policies

    def policy_for(self, plan_id: int) -> Policy | None:
        """The one in force; but a course that passed its checks and has ended stays under the one that it had."""
        newest, stored = next(reversed(self.policies), None), self.stored.get(plan_id)
        is_outdated = stored and newest and stored.policy_id not in (None, newest.pk)
        if stored and is_outdated and stored.status == Status.PASSED and plan_id in self.finished:
            return next(one for one in self.policies if one.pk == stored.policy_id)
        return newest

    @cached_property
    def named_as_tests(self) -> set[int]:
        return named_as_tests(self.policies)

    @cached_property
    def first_of_uid(self) -> dict[str, int]:
        """The id of the first RT Plan that came under each UID. A later one has other beams."""
        plans = Plan.objects.filter(uid__in={plan.uid for plan in self.plans if plan.uid}).exclude(
            original=None
        )
        return dict(plans.order_by("-pk").values_list("uid", "pk"))

    @cached_property
    def logged(self) -> dict[int, list[Logged]]:
        return _by_plan(logged_fractions(self.ids))

    @cached_property
    def records(self) -> dict[str, list[TreatmentRecord]]:
        """By plan UID."""
        uids = {plan.uid for plan in self.plans if plan.uid}
        return _by(attrgetter("plan_uid"), TreatmentRecord.objects.filter(plan_uid__in=uids))

    @cached_property
    def logged_by_uid(self) -> dict[str, list[Logged]]:
        """The fractions of every plan of a UID that has treatment records."""
        recorded = [uid for uid, records in self.records.items() if records]
        uids = dict(Plan.objects.filter(uid__in=recorded).values_list("pk", "uid"))
        return _by(lambda one: uids[one.plan_id], logged_fractions(list(uids)))

    @cached_property
    def first_treatments(self) -> dict[int, list[FirstTreatment]]:
        """What was said of a stand-in holds for the plan that it turned out to be."""
        plan_ids = [*self.ids, *self._replaced]
        found = defaultdict(list)
        for row in FirstTreatment.objects.filter(plan__in=plan_ids).select_related("user"):
            for plan_id in {row.plan_id, self._replaced.get(row.plan_id, row.plan_id)}:
                found[plan_id].append(row)
        return found

    @cached_property
    def dose_statuses(self) -> dict[int, CheckStatus]:
        return statuses(self.plans)

    @cached_property
    def shapes(self) -> dict[int, list[Shape]]:
        """The distinct geometries of stand-ins' fields."""
        stand_ins = [plan.pk for plan in self.plans if plan.is_stand_in]
        in_use = deliveries.fields().filter(plan__in=stand_ins).values("shape")
        return _by_plan(Shape.objects.filter(pk__in=in_use).defer("signature").order_by("name", "pk"))

    @cached_property
    def techniques_by_name(self) -> dict[int, dict[Slot, set[str]]]:
        """Of stand-ins' fields. It is "" until one is whole, since a beam's start may not show its leaves move."""
        fields = deliveries.fields().filter(plan__in=[plan.pk for plan in self.plans if plan.is_stand_in])
        kinds = (
            fields.order_by().values_list("plan_id", "name", "technique").annotate(any_whole=BoolOr("whole"))
        )
        found: dict[int, dict[Slot, set[str]]] = defaultdict(dict)
        for plan_id, name, technique, is_whole in kinds:
            found[plan_id].setdefault(name, set()).update({technique} if is_whole else {technique, ""})
        return found

    @cached_property
    def beam_signatures(self) -> Signatures:
        return Signatures(beam_versions())

    @cached_property
    def irregular_fractions(self) -> dict[int, list[Fraction]]:
        return _by_plan(deliveries.fractions().filter(plan__in=self.ids, is_regular=False))

    @cached_property
    def removals(self) -> dict[int, list[Removal]]:
        return _by_plan(
            Removal.objects.filter(plan__in=self.ids).select_related("field", "by").order_by("pk")
        )

    @cached_property
    def doubted(self) -> dict[int, list[Candidate]]:
        """Fields on other plans that may have delivered a beam of the plan."""
        candidates = deliveries.open_candidates().filter(beam__plan__in=self.ids)
        return _by_plan(candidates.select_related("field").annotate(plan_id=F("beam__plan")))

    @cached_property
    def relatives(self) -> dict[int, list[Relative]]:
        return _by(attrgetter("plan"), (one for one in relatives_of(self.ids) if one.plan in self.by_id))

    @cached_property
    def of_relatives(self) -> "Sources":
        sources = {one.source for own in self.relatives.values() for one in own}
        return Sources(list(Plan.objects.filter(pk__in=sources).select_related("patient")), self.policies)

    @cached_property
    def unclean(self) -> dict[int, list[Any]]:
        """Fields with a finding, not assessed or in doubt, each with its ``summary``."""
        fields = self._fields().filter(~Q(verdict=FieldVerdict.CLEAN) | Q(link=Link.DOUBTFUL))
        fields = fields.only("plan_id", "revision", "name", "made_up", "link", "beam_id", "machine_id")
        return _by_plan(fields.annotate(summary=F("detail__summary")))

    @cached_property
    def results(self) -> dict[int, list[Measurement]]:
        return _by_plan(measurements.current_results(self.ids))

    @cached_property
    def undone_failures(self) -> dict[int, list[Measurement]]:
        return _by_plan(measurements.superseded_failures().filter(plan__in=self.ids))

    @cached_property
    def superseded_passes(self) -> dict[int, list[Measurement]]:
        """Results that the machine's limits did not fail, and that were corrected or withdrawn."""
        rows = Measurement.objects.filter(plan__in=self.ids, withdrawn=False, superseded_by__isnull=False)
        return _by_plan(
            rows.exclude(verdict__in=FAILING_VERDICTS).select_related("superseded_by").order_by("pk")
        )

    def _by_patient(
        self, select: Callable[[list[str]], QuerySet[Measurement]]
    ) -> dict[str, list[Measurement]]:
        rows = select([plan.patient.key for plan in self.plans if plan.patient]).filter(
            verdict__in=FAILING_VERDICTS
        )
        return _by(lambda row: unpadded(row.patient_key), rows)

    @cached_property
    def stray_failures(self) -> dict[str, list[Measurement]]:
        """Failed results that no plan has claimed, by patient ID without its leading zeros."""
        return self._by_patient(measurements.unlinked_of_patients)

    @cached_property
    def undone_strays(self) -> dict[str, list[Measurement]]:
        return self._by_patient(measurements.superseded_failures_of_patients)

    @cached_property
    def triages(self) -> dict[int, Triage]:
        return triage_all(self.plans, self.beams, LimitBook(), next(reversed(self.policies), None))

    @cached_property
    def finished(self) -> set[int]:
        """Plans that left the worklist, and that no patient will receive any more."""
        closed = Review.objects.filter(plan__in=self.ids, status__gte=Status.ACCEPTED)
        return set(
            closed.exclude(plan__in=deliveries.live_plans().filter(pk__in=self.ids)).values_list(
                "pk", flat=True
            )
        )

    @cached_property
    def model_changes(self) -> list[Transition]:
        return list(Transition.objects.filter(version__task=Task.GPR))

    @cached_property
    def _replaced(self) -> dict[int, int]:
        """The plan that each stand-in turned out to be, by the stand-in's id."""
        return dict(Plan.objects.filter(merged_into__in=self.ids).values_list("pk", "merged_into"))

    @cached_property
    def steps(self) -> dict[int, list[Step]]:
        """With those of the stand-ins that it replaced, except acceptances: those were of other evidence."""
        replaced = self._replaced
        steps = Step.objects.filter(plan__in=[*self.ids, *replaced])
        found = defaultdict(list)
        for step in steps.select_related("user", "assignee", "signature__entry"):
            found[step.plan_id].append(step)
            if step.plan_id in replaced and step.kind not in ACCEPTING:
                found[replaced[step.plan_id]].append(step)
        return found
