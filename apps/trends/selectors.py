from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from django.db.models import Count, DateField, F, Max, Min, Q, QuerySet, Sum
from django.db.models.functions import Abs, Trunc
from django.utils import timezone

from apps.dose_checks.selectors import checks
from apps.machines.limits import LimitBook
from apps.machines.models import LimitSet, Machine, ServiceEvent
from apps.machines.selectors import service_events
from apps.measurements.models import ABSOLUTE
from apps.predictions.models import RATE_COLUMNS
from apps.registry.models import ModelStatus, ModelVersion, Task
from apps.trends.metrics import (
    MEASURED,
    METRICS,
    OF_CHECKS,
    PREDICTED,
    DoseMetric,
    Metric,
    Points,
    dose_points,
    during,
    measured_points,
    summarised_points,
)
from apps.trends.models import DriftWarning, Span, Stale, Summary
from apps.trends.periods import period_of, span_for
from ml_engine.criteria import TG218, Criteria
from ml_engine.delivery.technique import TECHNIQUES

MOST_SERIES = 100


@dataclass(frozen=True)
class Series:
    """Measured results that can be set side by side."""

    criteria: Criteria
    device: str
    whole_plans: bool

    def __str__(self) -> str:
        return f"{self.criteria}; {self.device}; {'whole plans' if self.whole_plans else 'single fields'}"

    @property
    def condition(self) -> Q:
        return (Q(field_name="") if self.whole_plans else ~Q(field_name="")) & Q(
            ABSOLUTE,
            dose_percent=self.criteria.dose_percent,
            distance_mm=self.criteria.distance_mm,
            cutoff_percent=self.criteria.cutoff_percent,
            normalisation="local" if self.criteria.local else "global",
            device=self.device,
        )


@dataclass(frozen=True)
class Selection:
    """What a page's filters ask for. It always names one model, one criteria and one series of results."""

    since: date
    until: date
    machine: Machine | None = None
    technique: str = ""
    energy: str = ""
    model: ModelVersion | None = None
    criteria: Criteria = TG218
    results: Series | None = None
    gamma: str = ""  # the criteria of dose checks' passing rates

    @property
    def span(self) -> Span:
        return span_for(self.since, self.until)

    def in_whole_periods(self, span: Span) -> "Selection":
        return replace(self, since=period_of(self.since, span)[0], until=period_of(self.until, span)[1])

    @property
    def narrowed(self) -> dict[str, Any]:
        """The filters on machine, technique and energy that are set."""
        given = {
            "machine": self.machine and self.machine.pk,
            "technique": self.technique,
            "energy": self.energy,
        }
        return {name: value for name, value in given.items() if value}

    def summary_key(self, metric: Metric) -> str | None:
        """The metric's name among the summaries, or None if it has so few results that they are read directly."""
        if metric is MEASURED or metric in OF_CHECKS:
            return None
        return RATE_COLUMNS[self.criteria.label] if metric is PREDICTED else metric.key

    def about(self, metric: Metric) -> str:
        """The criteria and source that must be shown beside a passing rate, or "" for other metrics."""
        if metric is PREDICTED:
            if not self.model:
                return "No model"
            status = "" if self.model.shipped else f", {self.model.get_status_display().lower()}"
            return f"{self.criteria}; {self.model}{status}"
        if isinstance(metric, DoseMetric):
            return self.gamma if metric.is_rate else ""
        return str(self.results or "") if metric is MEASURED else ""

    def within(self, points: Points) -> Points:
        period = during("at", self.since, self.until, timezone.get_current_timezone())
        return points.filter(period, **{f"its_{name}": value for name, value in self.narrowed.items()})

    def points(self, metric: Metric) -> Points:
        """The selected single results of a metric."""
        if metric is MEASURED:
            points = measured_points().filter(self.results.condition if self.results else Q(pk=None))
        elif metric is PREDICTED:
            points = summarised_points(RATE_COLUMNS[self.criteria.label]).filter(version=self.model)
        elif isinstance(metric, DoseMetric):
            points = dose_points(metric).filter(Q(gamma_criteria=self.gamma) if metric.is_rate else Q())
        else:
            points = summarised_points(metric.key)
        return self.within(points)


@dataclass(slots=True)  # a page makes thousands, and frozen ones are slow to make
class PeriodSummary:
    """One metric, over one period, of one machine, technique or energy."""

    metric: Metric
    start: date
    line: Any
    count: int
    mean: float
    worst: float


def cells(selection: Selection, span: Span, by: str, metrics: Iterable[Metric]) -> Iterator[PeriodSummary]:
    """Each metric's summaries in time order. ``by`` is "machine", "technique" or "energy"."""
    keys = {metric: selection.summary_key(metric) for metric in metrics}
    summarised = {key: metric for metric, key in keys.items() if key}
    summaries = Summary.objects.filter(
        Q(version=None) | Q(version=selection.model),
        span=span,
        metric__in=summarised,
        start__range=(selection.since, selection.until),
        **selection.narrowed,
    )
    summed = summaries.values_list("metric", "start", by).annotate(
        Sum("count"), Sum("total"), Min("low"), Max("high")
    )
    rows: list[Any] = [(summarised[key], *row) for key, *row in summed.order_by("start")]
    for metric in (metric for metric, key in keys.items() if not key):
        direct = (
            selection.points(metric)
            .annotate(start=Trunc("at", span.value, output_field=DateField()))
            .values_list("start", f"its_{by}")
            .annotate(n=Count("*"), s=Sum("value"), a=Min("value"), z=Max("value"))
        )
        rows += [(metric, *row) for row in direct.order_by("start")]
    for metric, start, line, count, total, low, high in rows:
        yield PeriodSummary(metric, start, line or "", count, total / count, metric.worst_of(low, high))


def trimmed_to_data(selection: Selection, metric: Metric) -> Selection:
    """The selection without its empty first and last months, which a search would crawl through."""
    if not (key := selection.summary_key(metric)):
        return selection
    months = Summary.objects.filter(
        span=Span.MONTH,
        metric=key,
        version=selection.model if metric is PREDICTED else None,
        **selection.narrowed,
    )
    # Stale days first: one that is summarised between the two queries then shows in both, not in neither.
    stale = Stale.objects.aggregate(Min("first_at"), Max("last_at")).values()
    days = [timezone.localdate(at) for at in stale if at]
    days += filter(None, months.aggregate(Min("start"), Max("start")).values())
    if not days:
        return replace(selection, until=selection.since)
    last = period_of(max(days), Span.MONTH)[1]
    return replace(selection, since=max(selection.since, min(days)), until=min(selection.until, last))


def worst_row(selection: Selection, metric: Metric) -> int | None:
    """The id of the row with the worst selected value."""
    order = {"low": F("value").asc(), "high": F("value").desc(), "either": Abs("value").desc()}[metric.worst]
    return selection.points(metric).order_by(order).values_list("row", flat=True).first()


def series_counts(selection: Selection) -> tuple[dict[Series, int], int]:
    """Every series, with its number of selected results, the fullest first; and the selected results in none."""
    period = during("at", selection.since, selection.until, timezone.get_current_timezone())
    selected = period & Q(**{f"its_{name}": value for name, value in selection.narrowed.items()})
    groups = (
        measured_points()
        .annotate(whole=Q(field_name=""), absolute=ABSOLUTE)
        .values_list(
            "dose_percent", "distance_mm", "cutoff_percent", "normalisation", "device", "whole", "absolute"
        )
        .annotate(selected=Count("pk", filter=selected), ever=Count("pk"))
        .order_by("-selected", "-ever", "dose_percent", "distance_mm", "device")
    )
    found: dict[Series, int] = {}
    others = 0
    for dose, distance, cutoff, mode, device, whole, absolute, count, _ in groups:
        if absolute and cutoff is not None and mode and device and len(found) < MOST_SERIES:
            found[Series(Criteria(dose, distance, cutoff, mode == "local"), device, whole)] = count
        else:
            others += count
    return found, others


def gamma_criteria(selection: Selection) -> list[str]:
    """The criteria of the selected dose checks' passing rates, the commonest first."""
    period = during("at", selection.since, selection.until, timezone.get_current_timezone())
    found = checks().filter(period, **selection.narrowed).exclude(gamma_pass_rate=None)
    counted = found.values_list("gamma_criteria").annotate(n=Count("*")).order_by("-n", "gamma_criteria")
    return [criteria for criteria, _ in counted]


def models_by_relevance(selection: Selection) -> list[ModelVersion]:
    """The passing-rate models: first those that scored the selection, then commissioned, shipped and newest."""
    scored = Summary.objects.filter(
        span=Span.MONTH,
        metric=RATE_COLUMNS[selection.criteria.label],
        start__range=(selection.since.replace(day=1), selection.until),
        **selection.narrowed,
    )
    used = set(scored.values_list("version", flat=True).distinct())
    versions = ModelVersion.objects.filter(task=Task.GPR).only(
        "name", "sha256", "simulated", "shipped", "status"
    )
    return sorted(
        versions, key=lambda v: (v.pk not in used, v.status != ModelStatus.COMMISSIONED, not v.shipped)
    )


def _every_field(span: Span) -> QuerySet[Summary]:
    return Summary.objects.filter(span=span, metric="holds")  # the one figure that no field lacks


def energies() -> list[str]:
    return sorted(set(_every_field(Span.MONTH).values_list("energy", flat=True).distinct()) - {""})


def newest_day(machine: Machine | None) -> date | None:
    days = _every_field(Span.DAY).filter(
        Q(machine=machine) if machine else Q(), start__lte=timezone.localdate()
    )
    return days.order_by("-start").values_list("start", flat=True).first()


def services_in(selection: Selection) -> QuerySet[ServiceEvent]:
    own = Q(machine=selection.machine) if selection.machine else Q()
    events = service_events().filter(own, day__range=(selection.since, selection.until))
    return events.select_related("machine").order_by("day", "id")


def warnings_in(selection: Selection) -> QuerySet[DriftWarning]:
    """The drift warnings that stood on any day of the period."""
    return DriftWarning.objects.filter(
        Q(ended_on__gte=selection.since) | Q(state=DriftWarning.State.OPEN),
        machine=selection.machine,
        first_day__lte=selection.until,
    )


def is_behind(machine: Machine | None) -> bool:
    """Whether some of this machine's fields, or any machine's, are still to be summarised."""
    return Stale.objects.filter(Q(machine_id=machine.pk) if machine else Q()).exists()


def limits_at_end(selection: Selection) -> LimitBook:
    return LimitBook(LimitSet.objects.filter(set_at__date__lte=selection.until))


def tolerances(selection: Selection) -> dict[Metric, float]:
    """Each metric's tolerance at the period's end, if one applies to every selected machine and technique."""
    book = limits_at_end(selection)
    found: dict[Metric, set[float | None]] = {metric: set() for metric in METRICS.values()}
    # Machines without limits of their own differ only by their logs' format.
    own = {machine_id for machine_id, _ in book.own}
    machines = [selection.machine] if selection.machine else Machine.objects.all()
    for machine_id, log_format in {(one.pk if one.pk in own else None, one.log_format) for one in machines}:
        for technique in [selection.technique] if selection.technique else TECHNIQUES:
            delivery, rates = (
                book.delivery(machine_id, technique, log_format),
                book.rates(machine_id, technique),
            )
            found[METRICS["leaf_rms_mm"]].add(delivery.leaf_rms_tolerance_mm)
            for metric, criteria in (
                (PREDICTED, selection.criteria),
                (MEASURED, selection.results and selection.results.criteria),
            ):
                found[metric].add(rates.rate_tolerance_percent if criteria == rates.criteria else None)
    return {metric: only for metric, values in found.items() if len(values) == 1 and (only := values.pop())}
