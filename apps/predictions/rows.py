"""A model's lowest prediction for each beam of a plan, among the plan itself and its deliveries."""

from dataclasses import dataclass

from apps.deliveries.fractions import Slot, slot_of
from apps.machines.limits import LimitBook, RateLimits
from apps.plans.models import Beam, Plan
from apps.predictions import selectors
from apps.predictions.models import RATE_COLUMNS, Prediction, floored
from apps.registry.models import ModelVersion


@dataclass(frozen=True)
class Row:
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
    def fails(self) -> bool:
        return self.rate < self.limits.rate_tolerance_percent

    @property
    def words(self) -> str:
        model = "The simulated starter model" if self.prediction.version.simulated else "The model"
        limit = f"tolerance {self.limits.rate_tolerance_percent:g}%"
        return f"{model} predicts {floored(self.rate)}% at {self.limits.rate_criteria} ({limit})."


def rows_of(plan: Plan, beams: list[Beam], version: ModelVersion, book: LimitBook) -> list[Row]:
    """Worst first. A beam that is judged at criteria the model does not predict has no row."""
    by_id = {beam.pk: beam for beam in beams}
    rows = [
        Row(beam.pk, beam.name or str(beam), one, book.rates(plan.machine_id, beam.technique))
        for one in Prediction.objects.filter(beam__in=beams, version=version)
        if (beam := by_id.get(one.beam_id or 0))
    ]
    delivered = selectors.of_fields().filter(field__plan=plan, version=version).select_related("field")
    slot = ("field__beam_id", "field__name", "field__machine_id", "field__technique")
    for column in {RATE_COLUMNS[label] for label in book.rate_criteria()}:
        for one in delivered.order_by(*slot, column, "id").distinct(*slot):
            if scored := one.field:
                limits = book.rates(scored.machine_id, scored.technique)
                rows.append(Row(slot_of(scored), scored.label, one, limits))
    worst: dict[Slot, Row] = {}
    predicted = [row for row in rows if row.rate is not None]
    for row in sorted(predicted, key=lambda row: row.rate - row.limits.rate_tolerance_percent):
        row.prediction.version = version
        worst.setdefault(row.slot, row)
    return list(worst.values())
