"""What can be followed over time, and the single results behind each."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, Literal

from django.db.models import BigIntegerField, F, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce

from apps.deliveries.selectors import fields
from apps.dose_checks.selectors import checks, current_doses
from apps.measurements.selectors import current
from apps.predictions.models import RATE_COLUMNS, Prediction


@dataclass(frozen=True)
class Metric:
    key: str
    label: str
    unit: str
    digits: int
    worst: Literal["low", "high", "either"]
    short: str  # its name in a table's heading
    page: str = "review:field"  # the name of the URL of one of its results
    is_rate: bool = False

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def worst_of(self, low: float, high: float) -> float:
        return low if self.worst == "low" or (self.worst == "either" and -low > high) else high


@dataclass(frozen=True, kw_only=True)
class DoseMetric(Metric):
    """A figure of dose, either by commissioned beam models or by the others. The two are never pooled."""

    column: str
    is_commissioned: bool
    is_delivered: bool = False


def _by_each_beam(key: str, label: str, short: str, **facts: Any) -> list[DoseMetric]:
    return [
        DoseMetric(
            f"{key}{end}",
            f"{label}, {beam}",
            "%",
            2,
            short=f"{short}, {beam}",
            is_commissioned=not end,
            **facts,
        )
        for end, beam in (("", "commissioned beam"), ("_generic", "generic beam"))
    ]


PREDICTED = Metric("predicted", "Predicted passing rate", "%", 2, "low", "Predicted", is_rate=True)
MEASURED = Metric("measured", "Measured passing rate", "%", 2, "low", "Measured", "measurements:detail", True)
# Their keys are columns of Field.
OF_FIELDS = (
    Metric("leaf_rms_mm", "Worst leaf's RMS error", "mm", 3, "high", "Leaf RMS"),
    Metric("holds", "Beam holds a field", "", 1, "high", "Holds"),
    Metric("mu_error_percent", "MU error", "%", 3, "either", "MU error"),
    Metric("mcs", "Modulation complexity score", "", 3, "low", "MCS"),
)
METRICS = {metric.key: metric for metric in (PREDICTED, MEASURED, *OF_FIELDS)}
OF_CHECKS = (
    *_by_each_beam(
        "check_target",
        "Dose check: target difference",
        "Target",
        worst="either",
        page="dose_checks:check",
        column="target_difference_percent",
    ),
    *_by_each_beam(
        "check_gamma",
        "Dose check: 3D gamma",
        "Gamma",
        worst="low",
        page="dose_checks:check",
        column="gamma_pass_rate",
        is_rate=True,
    ),
)
OF_FRACTIONS = _by_each_beam(
    "delivered",
    "Delivered dose: change in target mean",
    "Delivered",
    worst="either",
    page="dose_checks:fraction",
    column="target_percent",
    is_delivered=True,
)
DOSE_METRICS = {metric.key: metric for metric in (*OF_CHECKS, *OF_FRACTIONS)}
EVERY_METRIC: dict[str, Metric] = {**METRICS, **DOSE_METRICS}
SUMMARISED = (*(metric.key for metric in (*OF_FIELDS, *OF_FRACTIONS)), *RATE_COLUMNS.values())

# Every kind of result is given the same columns: at, value, row (the id of what it is of),
# its_machine, its_technique and its_energy.
Points = QuerySet[Any]
NO_MODEL = Cast(Value(None), BigIntegerField())


def scored() -> QuerySet[Prediction]:
    """The current predictions of delivered fields by every model, so that a change of status alters no summary."""
    return Prediction.objects.filter(revision=F("field__revision"), field__cut_short=False)


def dose_points(metric: DoseMetric) -> Points:
    """Every check counts on the day it was made, as every measurement does. A fraction counts once."""
    rows: Points = current_doses() if metric.is_delivered else checks()
    return rows.filter(
        is_commissioned=metric.is_commissioned, **{f"{metric.column}__isnull": False}
    ).annotate(
        value=F(metric.column),
        row=F("id"),
        its_machine=F("machine_id"),
        its_technique=F("technique"),
        its_energy=F("energy"),
        its_version=NO_MODEL,
    )


def summarised_points(column: str) -> Points:
    """The single values of a column in ``SUMMARISED``. ``its_version`` is a prediction's model."""
    if column in DOSE_METRICS:
        return dose_points(DOSE_METRICS[column])
    is_predicted = column in RATE_COLUMNS.values()
    rows: Points = scored() if is_predicted else fields()
    via = "field__" if is_predicted else ""
    return rows.filter(**{f"{column}__isnull": False}).annotate(
        at=F(f"{via}delivered_at"),
        value=F(column),
        row=F(f"{via}id"),
        its_machine=F(f"{via}machine_id"),
        its_technique=F(f"{via}technique"),
        its_energy=F(f"{via}energy"),
        its_version=F("version_id") if is_predicted else NO_MODEL,
    )


def measured_points() -> Points:
    """The single measured rates. A whole plan's takes the technique and energy of its beam with the most MU."""
    of_beam = {
        f"its_{name}": Coalesce(f"beam__{name}", f"plan__main_{name}", output_field=TextField())
        for name in ("technique", "energy")
    }
    return current().annotate(
        at=F("measured_at"), value=F("pass_rate"), row=F("id"), its_machine=F("plan__machine_id"), **of_beam
    )


def moments(first: date, last: date, zone: tzinfo) -> tuple[datetime, datetime]:
    """The start of the first day, and that of the day after the last."""
    return datetime.combine(first, time(), zone), datetime.combine(last + timedelta(days=1), time(), zone)


def during(column: str, first: date, last: date, zone: tzinfo) -> Q:
    """A filter for times on these days, both included, as a range that an index can serve."""
    start, end = moments(first, last, zone)
    return Q(**{f"{column}__gte": start, f"{column}__lt": end})
