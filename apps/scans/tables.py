from typing import TYPE_CHECKING, Any

import django_tables2 as tables
from django.utils.html import format_html

from apps.core.lists import BadgeColumn, NumberColumn
from apps.core.templatetags.ui import badge, number
from apps.scans.filtersets import metric_digits
from apps.scans.models import Scan

if TYPE_CHECKING:
    from apps.scans.review import ReviewedScan


_NO_WRAP = {"td": {"class": "text-nowrap"}}
_NOTE = {"td": {"class": "qa-note"}}


class SetTable(tables.Table):
    name = tables.Column(linkify=True)
    machine = tables.Column()
    source = tables.Column()
    day = tables.DateColumn()
    scan_count = NumberColumn("Scans", digits=0)
    corrected_count = NumberColumn("Corrected", digits=0)
    status = BadgeColumn(orderable=False)

    class Meta:
        empty_text = "No scans yet. Upload a file, or put one in a watched folder."


def _with_note(words_and_tone: tuple[str, str], note: str) -> str:
    return format_html('{}<div class="qa-note">{}</div>', badge(*words_and_tone), note)


class _LineTable(tables.Table):
    scan = tables.Column(
        "Scan",
        accessor="scan__label",
        linkify=lambda record: record.scan.get_absolute_url(),
        attrs=_NO_WRAP,
    )

    def __init__(self, lines: list["ReviewedScan"], prefix: str) -> None:
        super().__init__(lines, prefix=prefix, orderable=False)


def as_scanned_and_prepared(row: Scan, metric: str) -> str:
    shown = [number(getattr(found, metric, None)) for found in (row.unprepared_metrics, row.final_metrics)]
    return " → ".join(dict.fromkeys(shown))


class _PreparedMetricColumn(tables.Column):
    """A metric as scanned, followed by its prepared value if that differs."""

    def __init__(self, title: str, metric: str) -> None:
        attrs = {"cell": {"class": "text-end"}, "td": {"class": "text-end text-nowrap"}}
        super().__init__(title, accessor=f"scan__unprepared_metrics__{metric}", empty_values=(), attrs=attrs)
        self.metric = metric

    def render(self, record: "ReviewedScan") -> str:
        return as_scanned_and_prepared(record.scan, self.metric)


class ProfileTable(_LineTable):
    detector = tables.Column("Detector", accessor="scan__facts__detector", attrs=_NO_WRAP)
    state = tables.Column("Correction", accessor="state__0")
    width = _PreparedMetricColumn("Width (mm)", "width_mm")
    centre = _PreparedMetricColumn("Centre (mm)", "centre_mm")
    penumbra_before_mm = NumberColumn("Penumbra measured (mm)", digits=2)
    penumbra_after_mm = NumberColumn("Penumbra corrected (mm)", digits=2)
    flatness = _PreparedMetricColumn("Flatness (%)", "flatness_percent")
    symmetry = _PreparedMetricColumn("Symmetry (%)", "symmetry_percent")
    done = tables.Column("Prepared", accessor="scan__done", visible=False)  # a page shows it with the state

    def render_state(self, record: "ReviewedScan") -> str:
        row = record.scan
        cause = row.message or (row.correction.skipped if row.correction else "")
        return _with_note(
            record.state, "; ".join(filter(None, [cause, row.done and f"prepared: {row.done}"]))
        )

    def value_state(self, record: "ReviewedScan") -> str:
        correction = record.scan.correction
        return (
            f"{record.state[0]}: {correction.skipped or correction.model}" if correction else record.state[0]
        )


class DepthDoseTable(_LineTable):
    detector = tables.Column("Detector", accessor="scan__facts__detector", attrs=_NO_WRAP)
    dmax = NumberColumn("Maximum at (mm)", accessor="scan__final_metrics__dmax_mm")
    at_100 = NumberColumn("PDD10 (%)", accessor="scan__final_metrics__pdd_100_percent")
    at_200 = NumberColumn("PDD20 (%)", accessor="scan__final_metrics__pdd_200_percent")
    ratio = NumberColumn("PDD20/10", accessor="scan__final_metrics__pdd_20_10", digits=3)
    r50 = NumberColumn("R50 (mm)", accessor="scan__final_metrics__r50_mm")
    done = tables.Column("Prepared", accessor="scan__done", attrs=_NOTE)
    message = tables.Column("Note", accessor="scan__final_message", attrs=_NOTE)


class ReferenceTable(_LineTable):
    detector = tables.Column(
        "Reference", accessor="reference__facts__detector", default="None has this set-up"
    )
    difference_before = NumberColumn(
        "Penumbra difference, measured (mm)", accessor="before__penumbra_mm", digits=2
    )
    difference_after = NumberColumn(
        "Penumbra difference, corrected (mm)", accessor="after__penumbra_mm", digits=2
    )
    gamma_before = NumberColumn("Gamma, measured (%)", accessor="before__pass_rate")
    gamma_after = NumberColumn("Gamma, corrected (%)", accessor="after__pass_rate")


class BaselineTable(_LineTable):
    verdict = tables.Column("Result", accessor="verdict__0")
    high_dose = NumberColumn("High dose (%)", accessor="deviations__high_dose_percent", digits=2)
    distance = NumberColumn("Penumbra (mm)", accessor="deviations__penumbra_mm", digits=2)
    tail = NumberColumn("Tail (%)", accessor="deviations__tail_percent", digits=2)
    curves = tables.Column("Corrected", default="—")

    def render_verdict(self, record: "ReviewedScan") -> str:
        return _with_note(record.verdict, record.why_not_compared)

    def value_verdict(self, record: "ReviewedScan") -> str:
        return record.verdict[0]


class TrendTable(tables.Table):
    measured_at = tables.DateTimeColumn()
    label = tables.Column(linkify=True)
    scan_set = tables.Column("Set", accessor="file__scan_set", linkify=True, orderable=False)
    detector = tables.Column("Detector", accessor="facts__detector", orderable=False)
    is_corrected = tables.BooleanColumn(verbose_name="Corrected", yesno="yes,no", orderable=False)

    class Meta:
        empty_text = "No dated scans of this machine have this metric."

    def __init__(self, rows: Any, metric: str, title: str) -> None:
        value = NumberColumn(
            title, accessor=f"judged_metrics__{metric}", digits=metric_digits(metric), orderable=False
        )
        super().__init__(rows, extra_columns=[("value", value)])

    def value_scan_set(self, record: Scan) -> str:
        return record.file.scan_set.name


class DetectorTable(tables.Table):
    name = tables.Column(linkify=lambda record: record["url"])
    kind = tables.Column()
    diameter_mm = NumberColumn("Diameter (mm)", digits=2)
    length_mm = NumberColumn("Length (mm)", digits=2)
    blur_mm = NumberColumn("Blur σ (mm)", digits=2)
    aliases = tables.Column("Names in files")
    origin = tables.Column()
