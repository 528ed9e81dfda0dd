"""The results that a model was trained and tested on, as they stand today."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import F, Q

from apps.measurements.models import Measurement
from apps.plans.models import Beam
from apps.predictions import dataset, in_use, inputs
from apps.registry.models import ModelVersion
from ml_engine.criteria import Criteria


@dataclass(frozen=True)
class Revised:
    """A plan that failed when the model was trained and does not now, or the other way round."""

    plan_id: int
    worst_percent: float | None  # None when it has no usable result left
    fails: bool
    at: datetime


class Revisions:
    """The plans whose results have changed across the limit since a model was trained or tested on them."""

    def __init__(self, version: ModelVersion) -> None:
        self.version, self.facts = version, in_use.facts(version)
        assert self.facts.claim
        self.claim = self.facts.claim

    @cached_property
    def plans(self) -> list[Revised]:
        run = self.version.runs.order_by("pk").first()
        trained_at = run.created_at if run else self.version.created_at
        own = Measurement.objects.filter(plan__in=self.facts.own_plans)
        touched = own.filter(Q(recorded_at__gt=trained_at) | Q(superseded_by__recorded_at__gt=trained_at))
        rows = dataset.ever_usable().filter(
            dataset.at_criteria(Criteria.from_label(self.claim.criteria)),
            device__iexact=self.claim.device,
            plan__in=touched.values("plan"),
        )
        by_plan = defaultdict(list)
        for row in rows.annotate(ended_at=F("superseded_by__recorded_at")):
            by_plan[row.plan_id or 0].append(row)
        revised = (self._revised(plan_id, by_plan[plan_id], trained_at) for plan_id in sorted(by_plan))
        return list(filter(None, revised))

    def _revised(self, plan_id: int, rows: list[Any], trained_at: datetime) -> Revised | None:
        limit = self.claim.cutoff.limit_percent
        then = [
            row
            for row in rows
            if row.recorded_at <= trained_at and not (row.ended_at and row.ended_at <= trained_at)
        ]
        now = [row for row in rows if not row.ended_at]
        if plan_id not in self.facts.test_plans:  # a later attempt says nothing against what it was taught
            now = [row for row in now if row.measured_at <= trained_at]
        failed_then, failing = ([row for row in some if row.pass_rate < limit] for some in (then, now))
        if bool(failed_then) == bool(failing):
            return None
        at = max([row.recorded_at for row in failing] or [row.ended_at or trained_at for row in failed_then])
        return Revised(plan_id, min((row.pass_rate for row in now), default=None), bool(failing), at)

    @property
    def in_training(self) -> list[Revised]:
        return [one for one in self.plans if one.plan_id not in self.facts.test_plans]

    @property
    def in_test(self) -> list[Revised]:
        return [one for one in self.plans if one.plan_id in self.facts.test_plans]

    def _of_each_test_plan(self, column: str) -> dict[int, float]:
        points, lowest = self.version.card.metrics["points"], dict[int, float]()
        for plan, rate in zip(map(int, points["plans"]), points[column], strict=True):
            lowest[plan] = min(rate, lowest.get(plan, rate))
        return lowest

    @cached_property
    def _low_risk_in_test(self) -> set[int]:
        if (cutoff := self.claim.cutoff.rate_percent) is None:
            return set()
        # The card keeps predictions to two decimals.
        above = {
            plan for plan, rate in self._of_each_test_plan("predicted").items() if rate > round(cutoff, 2)
        }
        beams = Beam.objects.filter(plan__in=above).select_related("plan").defer("model_input", "signature")
        figures = inputs.figures_for(self.version, above)
        return above - {
            beam.plan_id
            for beam in beams
            if self.claim.ranges.outside(
                inputs.of_beam(beam, beam.plan.machine_id, figures.get(beam.plan_id), with_input=False)
            )
        }

    @property
    def against_it(self) -> list[Revised]:
        """Test plans that have become misses, or that it can no longer be said to have caught."""
        return [one for one in self.in_test if one.fails == (one.plan_id in self._low_risk_in_test)]

    @cached_property
    def triage(self) -> dict[str, Any]:
        """Its test's failures caught and missed, counted again if any result has changed."""
        if not self.in_test:
            return self.version.card.metrics["triage"]
        from ml_engine.gpr.evaluate import triage

        worst = self._of_each_test_plan("measured") | {one.plan_id: one.worst_percent for one in self.in_test}
        left = {plan: rate for plan, rate in worst.items() if rate is not None}
        cleared = [plan in self._low_risk_in_test for plan in left]
        return asdict(triage(cleared, list(left.values()), self.claim.cutoff.limit_percent))
