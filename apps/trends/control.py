"""One metric's single results against the process limits of a baseline period."""

from dataclasses import dataclass, replace
from datetime import date, datetime

from django.utils import timezone

from apps.trends.metrics import Metric
from apps.trends.selectors import Selection, trimmed_to_data
from ml_engine.errors import InputError
from ml_engine.trends.control import ADVISED_RESULTS, ProcessLimits, process_limits

MOST_SHOWN = 1500
MOST_IN_BASELINE = 10_000


@dataclass(frozen=True)
class Baseline:
    """The period from which a control chart's process limits are calculated, with those limits."""

    metric: Metric
    since: date
    until: date
    process: ProcessLimits

    @property
    def limits(self) -> dict[str, float]:
        """The process limits by name, on the sides where a result can be bad."""
        if self.metric.is_rate:
            return {"Process tolerance": self.process.lower, "Process action": self.process.action_percent}
        both = {"Lower process limit": self.process.lower, "Upper process limit": self.process.upper}
        return {"Upper process limit": self.process.upper} if self.metric.worst == "high" else both

    def outside(self, value: float) -> str:
        """The limit that a result is beyond, in words, or ""."""
        if self.metric.is_rate:
            if value < self.process.action_percent:
                return "Under process action"
            return "Under process tolerance" if value < self.process.lower else ""
        if value > self.process.upper:
            return "Over the upper limit"
        return "Under the lower limit" if self.metric.worst != "high" and value < self.process.lower else ""


def newest(selection: Selection, metric: Metric) -> list[tuple[datetime, float, int]]:
    """The time, value and row of the latest results, oldest first."""
    points = selection.points(metric).order_by("-at", "-row").values_list("at", "value", "row")
    return list(points[:MOST_SHOWN])[::-1]


def baseline(selection: Selection, metric: Metric, since: date | None, until: date | None) -> Baseline:
    """The baseline of these dates. By default it is the first days of the period that hold 20 results."""
    if since and until and since > until:
        raise InputError("The baseline ends before it begins.")
    chosen = replace(selection, since=since or selection.since, until=until or selection.until)
    if not (since and until):
        chosen = trimmed_to_data(chosen, metric)
    if not until:
        first = list(chosen.points(metric).order_by("at").values_list("at", flat=True)[:ADVISED_RESULTS])
        if first:
            chosen = replace(
                chosen, since=since or timezone.localdate(first[0]), until=timezone.localdate(first[-1])
            )
    points = chosen.points(metric).order_by("at", "row").values_list("value", flat=True)
    if len(values := list(points[: MOST_IN_BASELINE + 1])) > MOST_IN_BASELINE:
        raise InputError(f"The baseline holds over {MOST_IN_BASELINE:,} results. Choose a shorter one.")
    return Baseline(metric, chosen.since, chosen.until, process_limits(values))
