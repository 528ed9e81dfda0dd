"""Passing-rate models, as the registry sees them."""

from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.template.defaultfilters import pluralize

from apps.core.charts import Figure
from apps.machines.models import Machine
from apps.predictions import charts, in_use, servicing, validation_tables
from apps.predictions.monitoring import TrackRecord
from apps.predictions.revisions import Revisions
from apps.registry.kinds import Facts, ModelKind, RunOptions, Table
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.registry.scopes import Scope
from ml_engine.criteria import TG218, Criteria
from ml_engine.gpr.calibration import failures_needed
from ml_engine.gpr.ranges import technique_name
from ml_engine.gpr.recipes import RECIPES
from ml_engine.gpr.sensitivity import misses_too_many

if TYPE_CHECKING:
    from apps.core.pdf import Report

MAX_POINTS = 2000


class PassingRateOptions(RunOptions):
    device: str
    criteria: str = TG218.label
    limit_percent: float = 95
    sensitivity_percent: float = 95
    recipe: str = "fine-tune"
    use_mu: bool = False

    def facts(self) -> Facts:
        return [
            ("Device", self.device),
            ("A failure", f"Under {self.limit_percent:g}% at {self.criteria}"),
            ("Sensitivity", f"{self.sensitivity_percent:g}% of failures to catch"),
            ("Recipe", f"{RECIPES[self.recipe].title}, {'with' if self.use_mu else 'without'} MU"),
        ]


def _plans(count: int) -> str:
    return f"{count} plan{pluralize(count)}"


class PassingRateKind(ModelKind, task=Task.GPR):
    """A passing-rate model that was never calibrated on measured failures, which is the starter."""

    options = PassingRateOptions
    title = "a passing-rate model"
    signing_allows = "Your signature lets this model call plans low risk within the scope that you tick."

    def retiring_means(self) -> str:
        return "It scores no more plans, and its flags leave the worklist."

    @classmethod
    def of(cls, version: ModelVersion) -> ModelKind:
        return ClinicModelKind(version) if in_use.facts(version).claim else cls(version)

    @staticmethod
    def loss_chart(curves: Any) -> Figure:
        return charts.losses(curves)

    def uses_by_status(self) -> dict[str, str]:
        return dict.fromkeys(
            (ModelStatus.TRAINED, ModelStatus.SHADOW), "It can flag a plan, and never clears one."
        )

    def obstacles(self) -> list[str]:
        return ["This model has seen no real measurement, so it cannot be commissioned."]

    def tables(self) -> list[Table]:
        return [validation_tables.on_simulated_fields(self.version.card)]


class ClinicModelKind(PassingRateKind):
    """A passing-rate model that was trained and calibrated on the clinic's own results."""

    template = "predictions/evidence.html"
    runs_in_shadow = True

    def __init__(self, version: ModelVersion) -> None:
        super().__init__(version)
        self.record, self.revisions = TrackRecord(version), Revisions(version)
        self.claim = self.record.claim

    def uses_by_status(self) -> dict[str, str]:
        return {
            ModelStatus.SHADOW: "It scores new plans, and the worklist ignores it.",
            ModelStatus.COMMISSIONED: f"It may clear plans within: {self.version.scope}.",
            ModelStatus.SUSPENDED: "It flags plans and clears none, so measure them as usual.",
        }

    def choices(self) -> dict[str, dict[Any, str] | None]:
        groups = self.claim.ranges.known_groups
        machines = Machine.objects.filter(pk__in={group["machine"] for group in groups})
        return {
            "machines": dict(machines.values_list("pk", "name")),
            "techniques": {group["technique"]: technique_name(group["technique"]) for group in groups},
            "energies": {group["energy"]: group["energy"] for group in groups},
        }

    def obstacles(self) -> list[str]:
        if self.version.simulated:
            return ["A model trained on simulated results may flag plans, but is never commissioned."]
        if not self.claim.ranges.known_groups:
            return ["There is no kind of plan that it can assess, so it has no scope to sign for."]
        return []

    @property
    def _all_plans(self) -> dict[str, Any]:
        """The test's figures, weighted for the plans that an earlier model spared. Older cards lack them."""
        return self.version.card.metrics.get("all_plans", {"measured_share": 1})

    def _services(self, scope: Scope | None) -> list[servicing.MlcService]:
        return [
            one for one in self.record.services if scope is None or one.event.machine_id in scope.machines
        ]

    def objections(self, scope: Scope | None = None) -> list[str]:
        found = self.record.alarms(scope.machines if scope else None)
        found += [str(one) for one in self._services(scope) if not one.is_checked]
        missed = self.revisions.triage["missed"]
        if missed["count"] and misses_too_many(
            missed["count"],
            missed["total"],
            self.claim.cutoff.sensitivity_percent,
            self._all_plans["measured_share"],
        ):
            found.append(
                f"In its test it missed {missed['count']} of {missed['total']} failures, more than chance "
                "explains. Train a new model when there are more results."
            )
        if revised := self.revisions.in_training:
            found.append(
                f"Results of {_plans(len(revised))} that it learned from have since been changed across the "
                "limit, so its cut-off was set on the wrong failures. Train a new model."
            )
        return found

    def doubts(self) -> list[str]:
        scope, signed_at = self.version.scope, self.version.signed_at
        assert signed_at
        found = [str(one) for one in self._services(scope) if one.is_checked and one.known_at > signed_at]
        if revised := [one for one in self.revisions.against_it if one.at > signed_at]:
            found.append(
                f"Results of {_plans(len(revised))} in its test have changed across the limit since it was "
                "signed. Its page has the test counted again."
            )
        return found + self.objections(scope)

    def warnings(self) -> list[str]:
        signed_at = self.version.signed_at
        assert signed_at
        missed = [
            one for one in self.record.missed if one.failure_known_at and one.failure_known_at > signed_at
        ]
        if not missed:
            return []
        return [
            f"Since it was signed, {_plans(len(missed))} that it called low risk failed a measurement. "
            "Read its page, then sign it again or suspend it."
        ]

    def cautions(self) -> list[str]:
        cutoff, found = self.claim.cutoff, []
        if cutoff.rate_percent is None:
            found.append(
                f"It can clear nothing. Catching {cutoff.sensitivity_percent:g}% of failures takes "
                f"{self.failures_needed} failed plans before the test period, and it had {cutoff.failures}, with "
                f"{cutoff.more_failures_needed} more needed."
            )
        if (weighted := self._all_plans)["measured_share"] < 1:
            spared, caught = weighted["spared_percent"], weighted["caught_percent"]
            found.append(
                "In its test period, only a sample of the low-risk plans was measured. Allowing for the others, "
                f"it would have spared about {spared:.0f}% of measurements"
                + ("." if caught is None else f" and caught about {caught:.0f}% of failures.")
            )
        if revised := self.revisions.in_test:
            found.append(
                f"Results of {_plans(len(revised))} in its test have changed across the limit. Failures caught "
                "and missed are counted again; the accuracy and the plots are as they were at training."
            )
        unchecked = {one.event for one in self.record.services if not one.is_checked}
        return found + [
            f"{event}. Results from before then may not describe the machine now."
            for event in servicing.since_training(self.version)
            if event not in unchecked
        ]

    def changing_evidence(self) -> dict[str, Any]:
        """Its misses, outliers, revised results and services.

        Results that passed as predicted are left out, or on a busy day nobody could sign.
        """
        return {
            "missed": [one.plan_id for one in self.record.missed],
            "outliers": {one.machine.pk: one.outliers for one in self.record.drifts if one.outliers},
            "revised": [[one.plan_id, one.worst_percent] for one in self.revisions.plans],
            "services": [str(event) for event in servicing.since_training(self.version)],
        }

    def facts(self) -> Facts:
        cutoff = self.claim.cutoff
        failure = f"Under {cutoff.limit_percent:g}% at {Criteria.from_label(self.claim.criteria)}"
        return [("A failure", failure), ("Device", self.claim.device)]

    def tables(self) -> list[Table]:
        card = self.version.card
        return [
            validation_tables.accuracy(card),
            validation_tables.candidates(card),
            validation_tables.learned_from(card, self.claim),
        ]

    def write(self, report: "Report") -> None:
        from apps.predictions.reports import write_evidence

        write_evidence(report, self)

    # What the template and the PDF show.

    @property
    def failures_needed(self) -> int:
        return failures_needed(self.claim.cutoff.sensitivity_percent)

    @property
    def test_period(self) -> str:
        return validation_tables.period(self.version.card.data["test"])

    @property
    def caught_since(self) -> dict[str, Any]:
        """The share of failures that it has caught since it was trained."""
        from ml_engine.gpr.evaluate import proportion

        return asdict(proportion(self.record.failures - len(self.record.missed), self.record.failures))

    @cached_property
    def charts(self) -> dict[str, Figure | None]:
        test, cutoff = self.version.card.metrics["points"], self.claim.cutoff
        pairs = [
            (one.plan_id, *pair)
            for one in self.record.plans
            for pair in zip(one.predicted, one.measured, strict=True)
        ][:MAX_POINTS]
        later = dict(zip(("plans", "predicted", "measured"), zip(*pairs, strict=True), strict=False))
        return {
            "test": charts.scatter(test, cutoff),
            "errors": charts.errors(test),
            "later": charts.scatter(later, cutoff) if pairs else None,
        }
