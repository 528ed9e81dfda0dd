"""What the predictions say about a plan. The worst field decides."""

from dataclasses import dataclass, field

from django.db import models

from apps.deliveries.fractions import Slot, slot_of
from apps.deliveries.selectors import fields
from apps.machines.limits import LimitBook, RateLimits
from apps.plans.models import Beam, Plan
from apps.predictions import selectors
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.registry.models import ModelVersion


class Outcome(models.TextChoices):
    PREDICTED_FAIL = "predicted_fail", "Predicted to fail"
    MEASURE = "measure", "Measure"
    NOT_ASSESSED = "not_assessed", "Not assessed"
    LOW_RISK = "low_risk", "Low risk"


TONES = {"predicted_fail": "warn", "measure": "info", "not_assessed": "unknown", "low_risk": "good"}


@dataclass(frozen=True)
class Row:
    """The lowest prediction for one beam, among its plan and its deliveries."""

    slot: Slot
    name: str
    prediction: Prediction
    limits: RateLimits

    @property
    def rate(self) -> float:
        return getattr(self.prediction, RATE_COLUMNS[self.limits.rate_criteria])

    @property
    def fails(self) -> bool:
        return self.rate < self.limits.rate_tolerance_percent

    @property
    def words(self) -> str:
        model = "The simulated starter model" if self.prediction.version.simulated else "The model"
        limit = f"tolerance {self.limits.rate_tolerance_percent:g}%"
        return f"{model} predicts {self.rate:.1f}% at {self.limits.rate_criteria} ({limit})."


@dataclass(frozen=True)
class Triage:
    outcome: Outcome
    reason: str
    version: ModelVersion | None = None
    rows: list[Row] = field(default_factory=list)  # worst first

    @property
    def tone(self) -> str:
        return TONES[self.outcome]


def _rows(plan: Plan, beams: list[Beam], version: ModelVersion, book: LimitBook) -> list[Row]:
    rows = [
        Row(beam.pk, beam.name or str(beam), one, book.rates(plan.machine_id, beam.technique))
        for one in Prediction.objects.filter(beam__in=beams, version=version)
        for beam in beams
        if beam.pk == one.beam_id
    ]
    delivered = selectors.of_fields().filter(field__plan=plan, version=version).select_related("field")
    slot = ("field__beam_id", "field__name", "field__machine_id", "field__technique")
    for column in {RATE_COLUMNS[label] for label in book.rate_criteria()}:
        for one in delivered.order_by(*slot, column, "id").distinct(*slot):
            if scored := one.field:
                limits = book.rates(scored.machine_id, scored.technique)
                rows.append(Row(slot_of(scored), scored.label, one, limits))
    worst: dict[Slot, Row] = {}
    for row in sorted(rows, key=lambda row: row.rate - row.limits.rate_tolerance_percent):
        row.prediction.version = version
        worst.setdefault(row.slot, row)
    return list(worst.values())


def triage(plan: Plan, beams: list[Beam], book: LimitBook) -> Triage:
    if not (version := selectors.starter()):
        return Triage(Outcome.NOT_ASSESSED, "No passing-rate model is in use.")
    rows = _rows(plan, beams, version, book)
    if rows and rows[0].fails:
        return Triage(Outcome.PREDICTED_FAIL, rows[0].words, version, rows)
    scored = {row.slot for row in rows}
    if unscored := [beam for beam in beams if beam.pk not in scored]:
        why = unscored[0].not_scorable or "it is waiting to be scored"
        return Triage(Outcome.NOT_ASSESSED, f"No prediction for {unscored[0]}: {why}.", version, rows)
    if not rows:
        why = fields().filter(plan=plan).values_list("detail__not_scorable", flat=True).first() or ""
        return Triage(Outcome.NOT_ASSESSED, f"No prediction: {why or 'it is waiting to be scored'}.", version)
    return Triage(Outcome.MEASURE, f"{rows[0].words} It cannot clear a plan.", version, rows)
