"""Later results against the predictions made beforehand. A model that they contradict is suspended."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from apps.core.db import lock
from apps.machines.models import Machine, ServiceEvent
from apps.machines.selectors import clinic
from apps.measurements import selectors as measurements
from apps.measurements.models import Measurement, Normalisation, Verdict
from apps.predictions import fields, in_use
from apps.predictions.audit_sample import above_cutoff
from apps.predictions.models import RATE_COLUMNS, Prediction
from apps.registry.models import ModelVersion, Status, Task
from apps.registry.selectors import versions
from apps.registry.services import move
from ml_engine.criteria import Criteria
from ml_engine.gpr.promise import DRIFT_PLANS, disappointment, has_drifted, misses_too_many

MAX_RESULTS = 20_000  # the latest
FAILED = (Verdict.ACTION, Verdict.TOLERANCE)
# Held while a model's standing is judged, so that none is commissioned past an alarm that is being raised.
JUDGING = "predictions.judging"


@dataclass
class Compared:
    """One plan, measured after the model had predicted it."""

    plan_id: int
    machine_id: int | None
    low_risk: bool
    measured_at: datetime
    failed: bool = False
    predicted: list[float] = field(default_factory=list)
    measured: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Drift:
    machine: Machine
    plans: int
    surprising: int

    @property
    def is_alarming(self) -> bool:
        return has_drifted(self.surprising, self.plans)


class Record:
    """How a clinic's model has done since it was trained."""

    def __init__(self, version: ModelVersion) -> None:
        promise = in_use.facts(version).promise
        assert promise
        self.version, self.promise = version, promise

    @cached_property
    def plans(self) -> list[Compared]:
        """The latest first. Results on any device count: a new name for one must not blind the watch."""
        made = Prediction.objects.filter(version=self.version, beam__isnull=False)
        latest = measurements.current().filter(plan__in=made.values("beam__plan")).order_by("-id")
        results: dict[int | None, list[Measurement]] = defaultdict(list)
        for row in latest[:MAX_RESULTS]:
            results[row.plan_id].append(row)
        predictions: dict[int, list[Prediction]] = defaultdict(list)
        made = made.filter(beam__plan__in=list(results)).select_related("beam__plan")
        for one in made.defer("beam__model_input", "beam__signature"):
            predictions[one.beam.plan_id if one.beam else 0].append(one)
        compared = (self._compare(found, results[plan_id]) for plan_id, found in predictions.items())
        return sorted(filter(None, compared), key=lambda one: (one.measured_at, one.plan_id), reverse=True)

    def _compare(self, predictions: list[Prediction], results: list[Measurement]) -> Compared | None:
        beams = [one.beam for one in predictions if one.beam]
        plan, criteria = beams[0].plan, Criteria.from_label(self.promise.criteria)
        kinds = [fields.of_beam(beam, plan.machine_id, with_input=False) for beam in beams]
        made_at = max(one.made_at for one in predictions)
        results = [row for row in results if row.recorded_at >= made_at]
        if not results or any(map(self.promise.ranges.outside, kinds)):
            return None
        rates = {one.beam_id: getattr(one, RATE_COLUMNS[criteria.label]) for one in predictions}
        lowest, latest_at = min(rates.values()), max(row.measured_at or row.recorded_at for row in results)
        found = Compared(plan.pk, plan.machine_id, bool(self.promise.cutoff.clears(lowest)), latest_at)
        for row in results:
            found.failed |= row.verdict in FAILED
            if _could_be_at(row, criteria):
                found.failed |= row.pass_rate < self.promise.cutoff.limit_percent
                found.predicted.append(rates.get(row.beam_id, lowest))
                found.measured.append(row.pass_rate)
        return found if found.failed or found.measured else None

    @property
    def failures(self) -> int:
        return sum(one.failed for one in self.plans)

    @property
    def missed(self) -> list[Compared]:
        return [one for one in self.plans if one.failed and one.low_risk]

    @property
    def low_risk_measured(self) -> int:
        return sum(one.low_risk for one in self.plans)

    @cached_property
    def low_risk(self) -> int:
        return len(above_cutoff(self.version))

    @cached_property
    def drifts(self) -> list[Drift]:
        found = []
        for machine in Machine.objects.filter(pk__in={one.machine_id or 0 for one in self.plans}):
            latest = [one for one in self.plans if one.machine_id == machine.pk and one.measured][
                :DRIFT_PLANS
            ]
            surprises = [
                disappointment(one.predicted, one.measured) > self.promise.surprise for one in latest
            ]
            found.append(Drift(machine, len(latest), sum(surprises)))
        return found

    def alarms(self, machines: list[str] | None = None) -> list[str]:
        """Why it may not clear plans on these machines, or on any, in words that name no patient."""
        alarms = [
            f"Drift on {one.machine}: {one.surprising} of the last {one.plans} measured plans fell further "
            "under their predictions than 19 in 20 did in validation."
            for one in self.drifts
            if one.is_alarming and (machines is None or str(one.machine.pk) in machines)
        ]
        missed, sensitivity = len(self.missed), self.promise.cutoff.sensitivity_percent
        if missed and misses_too_many(
            missed, self.failures, sensitivity, self.low_risk_measured / self.low_risk
        ):
            alarms.append(
                f"More misses than promised: it called {missed} of {self.failures} failed plans low risk, "
                f"with {self.low_risk_measured} of {self.low_risk} low-risk plans measured. "
                f"It promised to catch {sensitivity:g}%."
            )
        return alarms


def _could_be_at(row: Measurement, criteria: Criteria) -> bool:
    same = (row.dose_percent, row.distance_mm) == (criteria.dose_percent, criteria.distance_mm)
    return (
        same
        and row.normalisation != Normalisation.LOCAL
        and row.cutoff_percent in (None, criteria.cutoff_percent)
    )


def commissioned() -> QuerySet[ModelVersion]:
    return versions(Task.GPR, Status.COMMISSIONED).defer("card")


@transaction.atomic
def suspend_those_in_doubt() -> None:
    lock(JUDGING)
    for version in commissioned().select_for_update(no_key=True):
        if alarms := Record(version).alarms(version.scope["machines"]):
            move(None, version, Status.SUSPENDED, " ".join(alarms))


def _suspend_after(event: ServiceEvent, version: ModelVersion) -> None:
    move(None, version, Status.SUSPENDED, f"{event}: the leaves may no longer behave as it learned.")


@transaction.atomic
def suspend_after(event: ServiceEvent) -> None:
    """Suspend every model that may clear the serviced machine's plans."""
    lock(JUDGING)
    for version in commissioned().select_for_update(no_key=True):
        if str(event.machine_id) in version.scope["machines"]:
            _suspend_after(event, version)


@transaction.atomic
def suspend_those_serviced_since() -> None:
    """An MLC service may be recorded ahead. A signature given before its day does not outlast it."""
    zone = clinic().zone
    done = ServiceEvent.objects.filter(kind=ServiceEvent.Kind.MLC, day__lte=timezone.localdate(timezone=zone))
    for version in commissioned():
        signed_on = timezone.localdate(version.transitions.latest("pk").at, zone)
        if event := done.filter(machine__in=version.scope["machines"], day__gt=signed_on).first():
            lock(JUDGING)
            if commissioned().filter(pk=version.pk).exists():
                _suspend_after(event, version)


def services_since_training(version: ModelVersion) -> QuerySet[ServiceEvent]:
    """What was done to its machines during or after the period that it learned from."""
    card = version.card
    machines = {group["machine"] for group in card["input_ranges"]["groups"]} - {""}
    since = Q(day__gte=datetime.fromisoformat(card["data"]["training"]["from"]).date())
    return ServiceEvent.objects.filter(since, machine__in=machines).select_related("machine")
