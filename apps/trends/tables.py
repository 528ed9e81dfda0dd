from collections.abc import Iterable, Sequence
from math import isnan
from typing import Any

import django_tables2 as tables
from django.urls import reverse

from apps.core.lists import BadgeColumn, NumberColumn
from apps.core.templatetags.ui import badge
from apps.machines.models import technique_choices
from apps.trends.control import Baseline
from apps.trends.leaves import LeafMap
from apps.trends.metrics import MEASURED, METRICS, DoseMetric, Metric, Points
from apps.trends.models import Span
from apps.trends.selectors import PeriodSummary, Selection
from ml_engine.delivery.faults import leaf_name


def trend_table(
    cells: Iterable[PeriodSummary],
    names: dict[Any, str],
    selection: Selection,
    span: Span,
    by: str,
    metrics: Sequence[Metric],
) -> tables.Table:
    rows: dict[tuple[Any, Any], dict[str, Any]] = {}
    about = {f"{metric.key}_about": selection.about(metric) for metric in metrics if metric.is_rate}
    for cell in cells:
        key = cell.metric.key
        if not (row := rows.get((cell.start, cell.line))):
            row = rows[cell.start, cell.line] = {"start": cell.start, "line": names[cell.line], **about}
        row[f"{key}_count"], row[f"{key}_mean"], row[f"{key}_worst"] = cell.count, cell.mean, cell.worst
    nowrap = {"td": {"class": "text-nowrap"}}
    columns = {
        "start": tables.Column("Day" if span == Span.DAY else f"{span.label} from", attrs=nowrap),
        "line": tables.Column(by.capitalize(), attrs=nowrap),
    }
    if METRICS["holds"] in metrics:
        columns["holds_count"] = NumberColumn("Fields", digits=0)
    for metric in metrics:
        key, name, unit = metric.key, metric.short, f" ({metric.unit})" if metric.unit else ""
        is_dose = isinstance(metric, DoseMetric)
        name += ":" * is_dose
        if metric.is_rate:
            columns[f"{key}_about"] = tables.Column(f"{metric.short}: criteria and source", visible=False)
        if metric.is_rate or is_dose:
            columns[f"{key}_count"] = NumberColumn(f"{name} results", digits=0, visible=metric is MEASURED)
        columns[f"{key}_mean"] = NumberColumn(f"{name} mean{unit}", digits=metric.digits)
        columns[f"{key}_worst"] = NumberColumn(
            f"{name} worst{unit}",
            digits=metric.digits,
            visible=metric.is_rate or is_dose or key == "leaf_rms_mm",
        )
    ordered = sorted(rows.values(), key=lambda row: (-row["start"].toordinal(), row["line"]))
    return tables.Table(ordered, extra_columns=list(columns.items()), empty_text="No results in this period.")


class PointTable(tables.Table):
    at = tables.DateTimeColumn(verbose_name="Time", linkify=lambda table, record: table.value_page(record))
    its_machine = tables.Column("Machine")
    its_technique = tables.Column("Technique")
    its_energy = tables.Column("Energy")
    value = NumberColumn()
    process = tables.Column("Process limits", empty_values=())
    about = tables.Column("Criteria and source", visible=False)
    page = tables.Column(visible=False)

    class Meta:
        orderable = False
        empty_text = "No results in this period."

    def __init__(
        self, points: Points, metric: Metric, about: str, baseline: Baseline | None, machines: dict[int, str]
    ) -> None:
        rows = points.order_by("-at", "-row").values(
            "at", "its_machine", "its_technique", "its_energy", "value", "row"
        )
        value = NumberColumn(metric.heading, digits=metric.digits)
        super().__init__(rows, extra_columns=[("value", value)], exclude=[] if about else ["about"])
        self.metric, self.about_text, self.baseline, self.machines = metric, about, baseline, machines
        self.techniques = technique_choices()
        self.page_around = reverse(metric.page, args=[0]).rsplit("0", 1)

    def value_its_machine(self, record: dict[str, Any]) -> str:
        return self.machines.get(record["its_machine"], "")

    def value_its_technique(self, record: dict[str, Any]) -> str:
        return self.techniques.get(record["its_technique"], "")

    render_its_machine, render_its_technique = value_its_machine, value_its_technique

    def value_process(self, record: dict[str, Any]) -> str:
        return (self.baseline.outside(record["value"]) or "Within") if self.baseline else "No limits"

    def render_process(self, record: dict[str, Any]) -> str:
        words = self.value_process(record)
        return words if words in ("Within", "No limits") else badge(words, "warn")

    def value_about(self, record: dict[str, Any]) -> str:
        return self.about_text

    def value_page(self, record: dict[str, Any]) -> str:
        return str(record["row"]).join(self.page_around)


class WarningTable(tables.Table):
    leaf = tables.Column(linkify=True)
    state = BadgeColumn()
    first_day = tables.Column("Since")
    last_day = tables.Column("Last seen")
    ended_on = tables.Column("Ended")
    what = tables.Column("Change")
    motion = tables.Column("Seen in")
    level_mm = NumberColumn("Error (mm)", digits=2)
    limit_mm = NumberColumn("Tolerance (mm)", digits=2)

    class Meta:
        orderable = False
        empty_text = "No drift warning was raised in this period."


def leaf_rows(found: LeafMap, heading: str) -> list[list[Any]]:
    """The heat map for a spreadsheet: a row for each day."""
    banks, pairs, _ = found.errors_mm.shape
    names = [
        f"{leaf_name(bank, pair, pairs)}: {heading} (mm)" for bank in range(banks) for pair in range(pairs)
    ]
    values_mm = found.errors_mm.reshape(banks * pairs, -1).T.astype(float).round(4).tolist()
    days = zip(found.days, values_mm, strict=True)
    return [["Day", *names], *([day, *(None if isnan(mm) else mm for mm in row)] for day, row in days)]
