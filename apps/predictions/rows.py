"""Predictions beside their limits, read for many plans at once: a night touches hundreds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from apps.deliveries.parts import Slot, slot_of
from apps.deliveries.selectors import fields as deliveries
from apps.machine_qa import holds
from apps.machines.limits import LimitBook, RateLimits
from apps.plans.models import Beam, Plan
from apps.policy.models import Policy
from apps.predictions import copies, in_use, inputs, selectors
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.registry.models import ModelVersion
from ml_engine.criteria import floored


@dataclass(frozen=True)
class PredictedField:
    """One beam's or delivered field's prediction, with the limits that it is held to."""

    slot: Slot
    name: str
    prediction: Prediction
    limits: RateLimits

    @property
    def rate(self) -> float:
        return getattr(self.prediction, RATE_COLUMNS[self.limits.rate_criteria])

    @property
    def range(self) -> tuple[float, float]:
        """Where the measured rate should fall nine times in ten."""
        return self.prediction.range(self.limits.rate_criteria)

    @property
    def margin(self) -> float:
        """Above its tolerance."""
        return self.rate - self.limits.rate_tolerance_percent

    @property
    def fails(self) -> bool:
        return self.rate < self.limits.rate_tolerance_percent

    @property
    def words(self) -> str:
        """The prediction and its limit, as a sentence."""
        model = "The simulated starter model" if self.prediction.version.simulated else "The model"
        limit = f"tolerance {self.limits.rate_tolerance_percent:g}%"
        return f"{model} predicts {floored(self.rate)}% at {self.limits.rate_criteria} ({limit})."


def worst_of_each(rows: Iterable[PredictedField]) -> list[PredictedField]:
    """One row for each beam, worst first."""
    worst: dict[Slot, PredictedField] = {}
    for row in sorted(rows, key=lambda row: row.margin):
        worst.setdefault(row.slot, row)
    return list(worst.values())


class PredictionBatch:
    """The data that triage reads, by plan id. Each part takes a few queries for any number of plans."""

    def __init__(
        self, plans: Sequence[Plan], beams: Mapping[int, list[Beam]], book: LimitBook, policy: Policy | None
    ) -> None:
        self._policy = policy
        self.plans, self._book = {plan.pk: plan for plan in plans}, book
        self.beams = {pk: beams.get(pk, []) for pk in self.plans}
        self.limits = cache(book.rates)
        self.rows = cache(self._rows)
        self.figures = cache(partial(inputs.figures_for, plan_ids=self.plans))
        self.starters = list(in_use.starters())

    def _rows(self, version: ModelVersion) -> dict[int, list[PredictedField]]:
        """Each beam as planned, and its lowest delivery on each machine. None at criteria the model lacks."""
        found: list[tuple[int, PredictedField]] = []
        beams = {beam.pk: beam for of_plan in self.beams.values() for beam in of_plan}
        versions = {one.pk: one for one in (self.starters if version.shipped else [version])}
        made = Prediction.objects.filter(beam__in=list(beams), version__in=versions)
        for one in made.order_by("beam_id", "-id").distinct("beam_id"):
            beam = beams[one.beam_id or 0]
            limits = self.limits(self.plans[beam.plan_id].machine_id, beam.technique)
            found.append((beam.plan_id, PredictedField(beam.pk, beam.name or str(beam), one, limits)))
        delivered = selectors.of_fields().filter(field__plan__in=list(self.plans), version__in=versions)
        slot = [f"field__{name}" for name in ("plan_id", "beam_id", "name", "machine_id", "technique")]
        for column in {RATE_COLUMNS[label] for label in self._book.rate_criteria()}:
            for one in delivered.select_related("field").order_by(*slot, column, "id").distinct(*slot):
                if field := one.field:
                    limits = self.limits(field.machine_id, field.technique)
                    name = (beams[field.beam_id].name if field.beam_id else "") or field.label
                    found.append((field.plan_id, PredictedField(slot_of(field), name, one, limits)))
        rows = defaultdict(list)
        for plan_id, row in found:
            row.prediction.version = versions[row.prediction.version_id]
            if row.rate is not None:
                rows[plan_id].append(row)
        return rows

    @cached_property
    def delivered_kinds(self) -> dict[int, list[tuple[int, str, str]]]:
        """The machines, techniques and energies of each plan's logs."""
        logs = deliveries().filter(plan__in=list(self.plans)).order_by("machine_id")
        kinds = defaultdict(list)
        for plan_id, machine_id, technique, energy in logs.values_list(
            "plan_id", "machine_id", "technique", "energy"
        ).distinct():
            kinds[plan_id].append((machine_id, technique, energy))
        return kinds

    @cached_property
    def stopped_linacs(self) -> dict[int, str]:
        return holds.stopped_linacs(self._policy)

    @cached_property
    def doubts_from_copies(self) -> dict[int, str]:
        return copies.doubts(self.plans.values())

    @cached_property
    def not_scorable(self) -> dict[int, str]:
        """Why the latest log of each plan without beams cannot be scored; empty if it can."""
        logs = deliveries().filter(plan__in=[pk for pk, beams in self.beams.items() if not beams])
        latest = logs.order_by("plan_id", "-delivered_at", "-id").distinct("plan_id")
        return dict(latest.values_list("plan_id", "detail__not_scorable"))
