"""Machine tests over time, and as the tables of a month's report and of the audit pack."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from statistics import fmean
from typing import Any

from django.utils import timezone

from apps.incidents.selectors import sightings
from apps.machine_qa import selectors
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Figure, Result, Schedule, Verdict
from apps.machines.models import Machine
from apps.trends.control import MOST_SHOWN, Baseline
from apps.trends.metrics import Metric, moments
from apps.trends.models import Section
from ml_engine.trends.control import ADVISED_RESULTS, process_limits

TESTS, FAILED_TESTS = "Machine tests", "Failed machine tests"
HEADER, WIDTHS = ["Test", "Due", *Verdict.labels, "Mean", "Worst", "Limit"], (5, 2.5, 1.6, 1.6, 2, 2, 2, 2)
Point = tuple[datetime, float, int]


@dataclass(frozen=True)
class Course:
    """One figure of one test in a period, oldest first."""

    series: Series
    shown: list[tuple[Result, Figure]]
    is_first_figure: bool

    @classmethod
    def of(cls, machine: Machine, series: Series, since: date, until: date, label: str = "") -> "Course":
        """Without a ``label``, each result's first figure."""
        period = selectors.in_period(*moments(since, until, timezone.get_current_timezone()))
        latest = selectors.of_series(period, machine.pk, series).only("taken_at", "figures", "verdict")
        shown = [
            (result, figure)
            for result in latest[:MOST_SHOWN]
            if (figure := next((one for one in result.figures if label in ("", one.label)), None))
        ]
        return cls(series, shown[::-1], not label)

    @property
    def metric(self) -> Metric:
        figure, kind = self.shown[-1][1], self.series.about
        is_size = figure.limit and not kind.has_baseline and not kind.is_performance_check
        is_size = is_size or (kind.is_performance_check and self.is_first_figure and kind.part != "output")
        worst: Any = "high" if is_size else "either"
        return Metric(self.series.key, figure.label, figure.unit, 2, worst, figure.label, "machine_qa:result")

    @property
    def points(self) -> list[Point]:
        return [(result.taken_at, figure.value, result.pk) for result, figure in self.shown]

    @property
    def failed(self) -> list[Point]:
        """A test can fail by another figure, so the limit alone does not show these."""
        return [point for point, (result, _) in zip(self.points, self.shown, strict=True) if result.is_failed]

    @property
    def limits(self) -> list[float]:
        """Those that the latest result was held to."""
        if not (limit := self.shown[-1][1].limit):
            return []
        return [limit, -limit] if self.metric.worst == "either" else [limit]

    def baseline(self, since: date | None, until: date | None) -> Baseline:
        """Of the passes between these days, or by default of the first twenty. A failure is no sound process."""
        days = [(timezone.localdate(one.taken_at), figure) for one, figure in self.shown if not one.is_failed]
        chosen = [(day, one) for day, one in days if (since or day) <= day <= (until or day)]
        chosen = chosen if until else chosen[:ADVISED_RESULTS]
        process = process_limits([one.value for _, one in chosen])
        return Baseline(self.metric, chosen[0][0], chosen[-1][0], process)


def _figures(results: Sequence[Result]) -> list[str | None]:
    if not (figures := [one.figures[0] for one in results if one.figures]):
        return [None] * 3
    worst = max(figures, key=lambda one: abs(one.value))
    mean = replace(worst, value=fmean(one.value for one in figures))
    return [mean.text, worst.text, ", ".join(sorted({one.limit_text for one in figures} - {""})) or None]


def summary(machine: Machine, start: datetime, end: datetime) -> Section:
    """A row for each test that was done, or that was scheduled at the end. Nothing that later days change."""
    schedule = machine.test_schedules.filter(signature__signed_at__lt=end).last() or Schedule(items=[])
    found: dict[Series, list[Result]] = defaultdict(
        list, {one.series: [] for one in schedule.items if one.interval}
    )
    for result in selectors.in_period(start, end).filter(machine=machine).defer(*selectors.BULKY):
        found[result.series].append(result)
    rows = []
    for series in sorted(found, key=lambda one: one.place):
        counts = Counter(one.verdict for one in found[series])
        due = schedule.item(series).interval.capitalize() or "Not scheduled"
        rows.append([str(series), due, *(counts[one] for one in Verdict), *_figures(found[series])])
    return Section(TESTS, HEADER, rows, WIDTHS)


def failures(start: datetime, end: datetime, machine: Machine | None = None) -> Section:
    failed = selectors.for_lists(selectors.in_period(start, end).filter(verdict=Verdict.FAILED)).reverse()
    rows = [
        [one.when, one.pk, one.name if machine else f"{one.machine}: {one.name}", one.summary]
        for one in (failed.filter(machine=machine) if machine else failed)
    ]
    return Section(FAILED_TESTS, ["Done", "No.", "Test", "Result"], rows)


def with_outcomes(section: Section) -> Section:
    """Adds to a table of ``failures`` what came of each. Later days change that, so it is not signed."""
    results = Result.objects.defer(*selectors.BULKY).in_bulk([row[1] for row in section.rows])
    seen = sightings().filter(failed_test__in=[one.first_pk for one in results.values()])
    incidents = {one.failed_test: one.incident for one in seen.select_related("incident")}

    def outcome(result: Result) -> str:
        if not result.counts:
            return result.status
        if incident := incidents.get(result.first_pk):
            return f"Incident {incident.pk}: {incident.get_state_display().lower()}"
        return "Signed" if result.is_signed else "Not signed yet"

    rows = [[*row, outcome(results[row[1]])] for row in section.rows]
    return replace(section, header=[*section.header, "Outcome*"], rows=rows, widths=(2.4, 1, 3.5, 7, 3))
