"""Later results against the predictions that a model made beforehand."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from django.db.models import Exists, OuterRef, Q

from apps.machines.models import Machine
from apps.measurements import selectors as measurements
from apps.measurements.models import Measurement, Normalisation, ResultVerdict
from apps.predictions import in_use, inputs
from apps.predictions.audit_sample import above_cutoff
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.predictions.selectors import latest_of_beams
from apps.predictions.servicing import MlcService, mlc_services
from apps.registry.models import ModelVersion
from ml_engine.criteria import Criteria
from ml_engine.gpr.sensitivity import DRIFT_PLANS, has_drifted, mean_residual, misses_too_many

MAX_RESULTS = 20_000  # the latest


def is_failure() -> Q:
    """A filter for failed results. A low rate at other criteria counts, unless it passed at the limit's own."""
    same = {name: OuterRef(name) for name in ("plan", "field_name", "measured_at", "device")}
    passed = measurements.current().filter(**same, verdict=ResultVerdict.PASSED)
    return Q(verdict__in=(ResultVerdict.ACTION, ResultVerdict.TOLERANCE)) | Q(
        ~Exists(passed), verdict=ResultVerdict.LOW
    )


@dataclass
class ComparedPlan:
    """One plan, measured after the model had predicted it."""

    plan_id: int
    machine_id: int | None
    low_risk: bool
    measured_at: datetime
    failure_known_at: datetime | None = None  # when its latest failing result was entered
    predicted: list[float] = field(default_factory=list)
    measured: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Drift:
    """How many of a machine's latest plans measured far under their predictions."""

    machine: Machine
    plans: int
    outliers: int

    @property
    def is_alarming(self) -> bool:
        return has_drifted(self.outliers, self.plans)

    @property
    def verdict(self) -> tuple[str, str]:
        """Its words and tone. Too few plans to prove drift do not show that there is none."""
        if self.is_alarming:
            return "Drift", "bad"
        if self.outliers * 10 > self.plans:  # over twice the usual share
            return "Possible drift", "warn"
        return (
            ("No drift seen", "neutral")
            if self.plans >= DRIFT_PLANS
            else ("Too few plans to tell", "unknown")
        )


class TrackRecord:
    """How a clinic's model has done since it was trained."""

    def __init__(self, version: ModelVersion) -> None:
        claim = in_use.facts(version).claim
        assert claim
        self.version, self.claim = version, claim

    @cached_property
    def plans(self) -> list[ComparedPlan]:
        """The plans measured since, latest first. Any device counts, so that renaming one hides nothing."""
        made = Prediction.objects.filter(version=self.version, beam__isnull=False)
        latest = measurements.current().filter(plan__in=made.values("beam__plan")).order_by("-id")
        results: dict[int | None, list[Measurement]] = defaultdict(list)
        for row in latest[:MAX_RESULTS]:
            results[row.plan_id].append(row)
        failed = set(latest.filter(is_failure()).values_list("pk", flat=True)[:MAX_RESULTS])
        predictions: dict[int, list[Prediction]] = defaultdict(list)
        made = made.filter(beam__plan__in=list(results)).select_related("beam__plan")
        for one in made.defer("beam__model_input", "beam__signature").order_by("revision"):
            predictions[one.beam.plan_id if one.beam else 0].append(one)
        compared = (self._compare(found, results[plan_id], failed) for plan_id, found in predictions.items())
        return sorted(filter(None, compared), key=lambda one: (one.measured_at, one.plan_id), reverse=True)

    def _compare(
        self, predictions: list[Prediction], results: list[Measurement], failed: set[int]
    ) -> ComparedPlan | None:
        made_at = max(one.made_at for one in predictions if one.revision == 1)
        if not (results := [row for row in results if row.recorded_at >= made_at]):
            return None
        # What it said when the first result came: a later dose check must not undo a miss.
        known_at = min(row.recorded_at for row in results)
        predictions = list({one.beam_id: one for one in predictions if one.made_at <= known_at}.values())
        if any(map(self._abstains, predictions)):
            return None
        plan = next(one.beam.plan for one in predictions if one.beam)
        criteria, cutoff = Criteria.from_label(self.claim.criteria), self.claim.cutoff
        rates = {one.beam_id: getattr(one, RATE_COLUMNS[criteria.label]) for one in predictions}
        lowest, latest_at = min(rates.values()), max(row.measured_at or row.recorded_at for row in results)
        comparable = [row for row in results if _could_be_at(row, criteria)]
        failures = [row for row in results if row.pk in failed]
        failures += [row for row in comparable if row.pass_rate < cutoff.limit_percent]
        if not (failures or comparable):
            return None
        return ComparedPlan(
            plan.pk,
            plan.machine_id,
            bool(cutoff.clears(lowest)),
            latest_at,
            max((row.recorded_at for row in failures), default=None),
            [rates.get(row.beam_id, lowest) for row in comparable],
            [row.pass_rate for row in comparable],
        )

    def _abstains(self, prediction: Prediction) -> bool:
        beam = prediction.beam
        assert beam
        given = inputs.of_beam(beam, beam.plan.machine_id, prediction.figures, with_input=False)
        return bool(self.claim.ranges.outside(given))

    @property
    def failures(self) -> int:
        return sum(bool(one.failure_known_at) for one in self.plans)

    @property
    def missed(self) -> list[ComparedPlan]:
        """The plans that it called low risk and that then failed."""
        return [one for one in self.plans if one.failure_known_at and one.low_risk]

    @property
    def low_risk_measured(self) -> int:
        return sum(one.low_risk for one in self.plans)

    @cached_property
    def low_risk(self) -> int:
        """How many plans it called low risk, measured or not. Those on which it abstains are left out."""
        plan_ids = above_cutoff(self.version)
        made = latest_of_beams(self.version).filter(beam__plan__in=plan_ids).select_related("beam__plan")
        made = made.only(
            "figures", "beam__complexity", "beam__technique", "beam__energy", "beam__plan__machine"
        )
        abstained = {one.beam.plan_id for one in made.iterator() if one.beam and self._abstains(one)}
        return len(set(plan_ids) - abstained | {one.plan_id for one in self.plans if one.low_risk})

    @cached_property
    def services(self) -> list[MlcService]:
        return mlc_services(self.version, [one.plan_id for one in self.plans if one.measured])

    @cached_property
    def drifts(self) -> list[Drift]:
        """Each machine's drift since its latest MLC service, so that earlier plans cannot outvote later ones."""
        found = []
        for machine in Machine.objects.filter(pk__in={one.machine_id or 0 for one in self.plans}):
            done = [service.done_by for service in self.services if service.event.machine_id == machine.pk]
            latest = [
                one
                for one in self.plans
                if one.machine_id == machine.pk and one.measured and all(at <= one.measured_at for at in done)
            ][:DRIFT_PLANS]
            outliers = sum(
                mean_residual(one.predicted, one.measured) > self.claim.residual_limit for one in latest
            )
            if latest:
                found.append(Drift(machine, len(latest), outliers))
        return found

    def alarms(self, machines: tuple[int, ...] | None = None) -> list[str]:
        """Why it may not clear plans on these machines, or on any, and what to do about it."""
        alarms = [
            f"Drift on {one.machine}: {one.outliers} of the last {one.plans} measured plans fell further "
            "under their predictions than 19 in 20 did in validation. Check the machine and the device, and go "
            "on measuring until the results agree again, or train a new model."
            for one in self.drifts
            if one.is_alarming and (machines is None or one.machine.pk in machines)
        ]
        missed, sensitivity = len(self.missed), self.claim.cutoff.sensitivity_percent
        if missed and misses_too_many(
            missed, self.failures, sensitivity, self.low_risk_measured / self.low_risk
        ):
            alarms.append(
                f"More misses than its {sensitivity:g}% sensitivity allows: it called {missed} of "
                f"{self.failures} failed plans low risk, with {self.low_risk_measured} of {self.low_risk} "
                "low-risk plans measured. Check those results, and if they stand, train a new model with them."
            )
        return alarms


def _could_be_at(row: Measurement, criteria: Criteria) -> bool:
    same = (row.dose_percent, row.distance_mm) == (criteria.dose_percent, criteria.distance_mm)
    return (
        same
        and row.normalisation != Normalisation.LOCAL
        and row.cutoff_percent in (None, criteria.cutoff_percent)
        and not row.leniencies
    )
