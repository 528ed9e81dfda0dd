"""What the predictions say about a plan. The worst field decides, and every doubt ends in a measurement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from django.db import models

from apps.core.charts import Figure
from apps.machines.limits import LimitBook
from apps.plans.models import Beam, Plan
from apps.policy.models import Policy
from apps.predictions import audit_sample, charts, in_use, inputs
from apps.predictions.explanations import Explanation
from apps.predictions.rows import PredictedField, PredictionBatch, worst_of_each
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.selectors import Signatures
from ml_engine.criteria import floored
from ml_engine.gpr.examples import ExampleField
from ml_engine.gpr.sensitivity import SensitivityClaim


class Outcome(models.TextChoices):
    PREDICTED_FAIL = "predicted_fail", "Predicted to fail"
    MEASURE = "measure", "Measure"
    NOT_ASSESSED = "not_assessed", "Not assessed"
    LOW_RISK = "low_risk", "Low risk"


TONES = {"predicted_fail": "warn", "measure": "info", "not_assessed": "unknown", "low_risk": "good"}


@dataclass(frozen=True)
class Triage:
    """Whether a plan must be measured, with the reason and the predictions behind it."""

    outcome: Outcome
    reason: str
    version: ModelVersion | None = None
    rows: list[PredictedField] = field(default_factory=list)  # worst first
    caveat: str = ""  # why the starter speaks where the clinic has had a model

    @property
    def is_by_starter(self) -> bool:
        return not self.version or self.version.shipped

    @property
    def why_measure(self) -> str:
        """For a row of the worklist. What the starter predicts is no reason, since it clears nothing."""
        if self.is_by_starter or self.outcome == Outcome.PREDICTED_FAIL:
            return f"Not measured. {self.caveat}".strip()
        return self.reason

    @property
    def tone(self) -> str:
        return TONES[self.outcome]

    @property
    def chart(self) -> Figure:
        claim = in_use.facts(self.version).claim if self.version else None
        if claim and claim.criteria == self.rows[0].limits.rate_criteria:
            return charts.ranges(self.rows, claim.cutoff.rate_percent)
        return charts.ranges(self.rows, None)

    @cached_property
    def explanation(self) -> Explanation | None:
        """Why the worst field may be risky. It reads other plans, so only pages and reports ask for it."""
        return Explanation(self.rows[0]) if self.rows else None

    @property
    def explanations(self) -> list[str]:
        return self.explanation.lines if self.explanation else []


def triage_all(
    plans: Sequence[Plan], beams: Mapping[int, list[Beam]], book: LimitBook, policy: Policy | None
) -> dict[int, Triage]:
    """Triage these plans, given each one's beams, and return the results by plan id."""
    batch = PredictionBatch(plans, beams, book, policy)
    starter = next(iter(batch.starters), None)
    signatures = Signatures(ModelVersion.objects.filter(task=Task.GPR))
    return {plan.pk: _triage(plan, batch, starter, signatures) for plan in plans}


def _triage(
    plan: Plan, batch: PredictionBatch, starter: ModelVersion | None, signatures: Signatures
) -> Triage:
    if not signatures.latest_first:
        return _by_starter(plan, batch, starter)
    kinds = _kinds(plan, batch)
    uses = [in_use.use_of(kind) for _, kind in kinds]
    deciding, doubted = next(signatures.covering(*uses), None), signatures.doubted(uses)
    if not deciding:
        what = "Its machine, technique or energy" if plan.machine_id else "Its machine is not known, so it"
        return _abstain(_by_starter(plan, batch, starter), f"{what} is outside every commissioned scope.")
    version = deciding.version
    if version.status == ModelStatus.RETIRED:
        found, caveat = _by_starter(plan, batch, starter), _doubt(version, None)
        return replace(found, reason=f"{found.reason} {caveat}", caveat=caveat)
    if deciding.is_doubted:
        doubted = [version]
    every_row, claim = batch.rows(version)[plan.pk], in_use.facts(version).claim
    rows, scored = worst_of_each(every_row), {row.prediction.beam_id for row in every_row}
    if rows and rows[0].fails:
        return Triage(Outcome.PREDICTED_FAIL, rows[0].words, version, rows)
    if not (claim and rows and all(beam.pk in scored for beam in batch.beams[plan.pk])):
        return _by_starter(plan, batch, starter)
    if plan.is_stand_in:
        return Triage(Outcome.MEASURE, f"{rows[0].words} Only an RT Plan can be cleared.", version, rows)
    if plan.incomplete:
        return Triage(Outcome.NOT_ASSESSED, "Some of its beams could not be read.", version, rows)
    figures = batch.figures(version).get(plan.pk)
    for name, kind in kinds:
        if why := claim.ranges.outside(replace(kind, figures=figures or {})):
            return Triage(Outcome.NOT_ASSESSED, f"The model abstains on {name}: {why}.", version, rows)
    if any(row.prediction.beam_id and row.prediction.figures != figures for row in every_row):
        return Triage(Outcome.NOT_ASSESSED, "It is waiting to be scored with its dose check.", version, rows)
    if why := _doubt(doubted[0], version) if doubted else _why_measure(plan, batch, version, claim):
        return Triage(Outcome.MEASURE, f"{rows[0].words} {why}", version, rows)
    cutoff = claim.cutoff
    why = (
        f"Every field is above the {floored(cutoff.rate_percent or 100)}% cut-off, "
        f"which was set to catch {cutoff.sensitivity_percent:g}% of failures."
    )
    return Triage(Outcome.LOW_RISK, f"{rows[0].words} {why}", version, rows)


def _kinds(plan: Plan, batch: PredictionBatch) -> list[tuple[str, ExampleField]]:
    """Each beam, on the machine it was planned for and on any other that has delivered it."""
    delivered = batch.delivered_kinds[plan.pk]
    if plan.is_stand_in:
        return [
            ("", ExampleField(b"", {}, str(machine_id), technique, energy))
            for machine_id, technique, energy in delivered
        ]
    machines = {plan.machine_id, *(machine_id for machine_id, _, _ in delivered)}
    beams = batch.beams[plan.pk]
    return [(str(beam), inputs.of_beam(beam, one, with_input=False)) for beam in beams for one in machines]


def _doubt(doubted: ModelVersion, speaking: ModelVersion | None) -> str:
    if doubted == speaking and doubted.status == ModelStatus.SUSPENDED:
        return "It is suspended, so it clears nothing."
    return f"Model {doubted} was suspended, and none has been signed for such plans since."


def _why_measure(plan: Plan, batch: PredictionBatch, version: ModelVersion, claim: SensitivityClaim) -> str:
    cutoff, rows = claim.cutoff, batch.rows(version)[plan.pk]
    # A log that this model has not scored has no row, and its machine's limit holds all the same.
    limits = [row.limits for row in rows]
    limits += [
        batch.limits(machine_id, technique) for machine_id, technique, _ in batch.delivered_kinds[plan.pk]
    ]
    if any(
        one.rate_criteria != claim.criteria or one.rate_tolerance_percent > cutoff.limit_percent
        for one in limits
    ):
        return f"It was calibrated for another limit: {cutoff.limit_percent:g}% at {claim.criteria}."
    if cutoff.rate_percent is None:
        return f"It clears nothing until it is trained on {cutoff.more_failures_needed} more failed plans."
    if not cutoff.clears([row.rate for row in rows]).all():
        return f"Failures have been predicted as high as {floored(cutoff.rate_percent)}%."
    for machine_id in (plan.machine_id, *(kind[0] for kind in batch.delivered_kinds[plan.pk])):
        if why := batch.stopped_linacs.get(machine_id or 0):
            return why
    if audit_sample.is_drawn(plan):
        return "That is low risk, but this plan is in the random tenth that is measured to check the model."
    return batch.doubts_from_copies.get(plan.pk, "")


def _abstain(found: Triage, reason: str) -> Triage:
    """The starter may still flag what the clinic's model cannot assess."""
    return (
        replace(found, outcome=Outcome.NOT_ASSESSED, reason=reason, caveat=reason)
        if found.outcome == Outcome.MEASURE
        else found
    )


def _by_starter(plan: Plan, batch: PredictionBatch, version: ModelVersion | None) -> Triage:
    """Triage by the shipped model, which can flag a plan and never clears one."""
    if not version:
        return Triage(Outcome.NOT_ASSESSED, "No passing-rate model has scored it.")
    if rows := worst_of_each(batch.rows(version)[plan.pk]):
        version = rows[0].prediction.version  # an earlier release's, if that scored it
    if rows and rows[0].fails:
        return Triage(Outcome.PREDICTED_FAIL, rows[0].words, version, rows)
    scored = {row.slot for row in rows}
    if unscored := [beam for beam in batch.beams[plan.pk] if beam.pk not in scored]:
        why = unscored[0].not_scorable or "it is waiting to be scored"
        return Triage(Outcome.NOT_ASSESSED, f"No prediction for {unscored[0]}: {why}.", version, rows)
    if not rows:
        reason = batch.not_scorable.get(plan.pk)
        return Triage(
            Outcome.NOT_ASSESSED, f"No prediction: {reason or 'it is waiting to be scored'}.", version
        )
    return Triage(Outcome.MEASURE, f"{rows[0].words} It cannot clear a plan.", version, rows)
