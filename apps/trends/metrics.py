"""What can be followed over time, and the single results behind each."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, Literal

from django.db.models import BigIntegerField, F, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Cast, Coalesce

from apps.deliveries.selectors import fields
from apps.measurements.selectors import current
from apps.plans.models import Beam
from apps.predictions.models import RATE_COLUMNS, Prediction


@dataclass(frozen=True)
class Metric:
    key: str
    label: str
    unit: str
    digits: int
    worst: Literal["low", "high", "either"]

    @property
    def is_rate(self) -> bool:
        return self.key in ("predicted", "measured")

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def page(self) -> str:
        """The name of the URL of one of its results."""
        return "measurements:detail" if self.key == "measured" else "review:field"

    def worst_of(self, low: float, high: float) -> float:
        return low if self.worst == "low" or (self.worst == "either" and -low > high) else high


PREDICTED = Metric("predicted", "Predicted passing rate", "%", 2, "low")
MEASURED = Metric("measured", "Measured passing rate", "%", 2, "low")
# Their keys are columns of Field.
OF_FIELDS = (
    Metric("leaf_rms_mm", "Worst leaf's RMS error", "mm", 3, "high"),
    Metric("holds", "Beam holds a field", "", 1, "high"),
    Metric("mu_error_percent", "MU error", "%", 3, "either"),
    Metric("mcs", "Modulation complexity score", "", 3, "low"),
)
METRICS = {metric.key: metric for metric in (PREDICTED, MEASURED, *OF_FIELDS)}
SUMMARISED = (*(metric.key for metric in OF_FIELDS), *RATE_COLUMNS.values())

# Every kind of result is given the same columns: at, value, row (the field or measurement it is of),
# its_machine, its_technique and its_energy.
Points = QuerySet[Any]


def scored() -> QuerySet[Prediction]:
    """The current predictions of delivered fields by every model, so that a change of status alters no summary."""
    return Prediction.objects.filter(revision=F("field__revision"), field__cut_short=False)


def field_points(column: str) -> Points:
    """The single values of a column in ``SUMMARISED``. ``its_version`` is a prediction's model."""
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
        its_version=F("version_id") if is_predicted else Cast(Value(None), BigIntegerField()),
    )


def measured_points() -> Points:
    """The single measured rates. A whole plan's takes the technique and energy of its beam with the most MU."""
    beams = Beam.objects.filter(plan=OuterRef("plan_id")).order_by("-mu", "number")
    of_beam = {
        f"its_{name}": Coalesce(f"beam__{name}", Subquery(beams.values(name)[:1]), output_field=TextField())
        for name in ("technique", "energy")
    }
    return current().annotate(
        at=F("measured_at"), value=F("pass_rate"), row=F("id"), its_machine=F("plan__machine_id"), **of_beam
    )


def during(column: str, first: date, last: date, zone: tzinfo) -> Q:
    """A filter for times on these days, both included, as a range that an index can serve."""
    start, end = (datetime.combine(day, time(), zone) for day in (first, last + timedelta(days=1)))
    return Q(**{f"{column}__gte": start, f"{column}__lt": end})
