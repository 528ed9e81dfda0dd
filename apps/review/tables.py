from datetime import time
from typing import Any

import django_tables2 as tables
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from apps.core.templatetags.ui import MARKS, badge
from apps.imaging.models import Patient
from apps.review.marks import Check
from apps.review.models import Review, Status

SHORT_NAMES = {Check.DOSE: "Dose", Check.PREDICTION: "Pred.", Check.MEASUREMENT: "Meas."}
MARKS_HEADING = format_html_join(
    "",
    '<abbr class="qa-mark" title="{}">{}</abbr>',
    ((one.label, SHORT_NAMES.get(one, one.label)) for one in Check),
)


def _over(first: object, note: object) -> SafeString:
    """A cell with a small second line."""
    return format_html('{}<div class="qa-note">{}</div>', first, note)


def _cell(css: str) -> dict[str, Any]:
    return {"cell": {"class": css}}


class WorklistTable(tables.Table):
    """A row shows several facts in one cell. Exports have a column for each, which pages hide."""

    next_step = tables.Column("What to do, by when", order_by="sort_on", attrs=_cell("plan-step"))
    patient = tables.Column(
        accessor="plan__patient",
        verbose_name="Patient",
        order_by="plan__patient__key",
        default="Not named",
        attrs=_cell("plan-patient"),
    )
    plan = tables.Column(accessor="plan__label", empty_values=(), attrs=_cell("plan-name"))
    machine = tables.Column(
        accessor="plan__machine__name", verbose_name="Machine", attrs=_cell("plan-fact qa-wide-only")
    )
    first_treatment_on = tables.Column(
        "First treatment", empty_values=(), attrs=_cell("plan-fact qa-wide-only")
    )
    marks = tables.Column(
        MARKS_HEADING, orderable=False, exclude_from_export=True, empty_values=(), attrs=_cell("plan-marks")
    )
    status = tables.Column(attrs=_cell("plan-why"))

    worst_field = tables.Column(visible=False)
    reason = tables.Column(visible=False)
    predicted_percent = tables.Column("Predicted (%)", visible=False)
    predicted_note = tables.Column("Predicted at", visible=False)
    assignee = tables.Column("Assigned to", accessor="assignee__username", visible=False)
    technique = tables.Column(visible=False)
    due_on = tables.Column("Due", visible=False)
    checks = tables.Column(visible=False, orderable=False)

    class Meta:
        empty_text = "No plan is waiting."

    def render_next_step(self, value: str, record: Review) -> str:
        is_late = record.is_overdue(timezone.localdate()) and not record.first_treated_at
        when = badge(f"Was due {record.due_on}", "bad") if is_late else record.due_words
        whose = f" · {record.assignee}" if record.assignee_id else ""
        return _over(format_html("<strong>{}</strong>", value), format_html("{}{}", when, whose))

    def render_patient(self, value: Patient) -> str:
        link = format_html(
            '<a href="{}">{}</a>', value.get_absolute_url(), value.shown_name or value.identifier
        )
        return _over(link, value.identifier if value.shown_name else "")

    def render_plan(self, record: Review) -> str:
        plan = record.plan
        link = format_html('<a href="{}">{}</a>', plan.get_absolute_url(), plan.label or "unnamed")
        # Logs that name no patient can share a label, a linac and a day.
        source = f"logs only, no. {plan.pk}" if plan.is_stand_in else ""
        return _over(link, " · ".join(filter(None, [record.technique, source])))

    def render_first_treatment_on(self, record: Review) -> str:
        at = record.first_treated_at and timezone.localtime(record.first_treated_at)
        if at and at.time() != time.max:  # a day without a time is stored as its end
            return _over(f"{at:%Y-%m-%d %H:%M}", record.progress)
        if record.first_treatment_on:
            return _over(str(record.first_treatment_on), record.progress)
        return _over("No date", f"received {timezone.localdate(record.plan.received_at)}")

    def render_marks(self, record: Review) -> str:
        said = (
            (mark.tone, f"{mark.check.label}: {mark.state.label.lower()}. {mark.words}")
            for mark in record.marks
        )
        return format_html_join(
            "",
            '<span class="qa-mark"><span class="qa-{0}" role="img" title="{1}" aria-label="{1}">{2}</span></span>',
            ((tone, words, MARKS[tone]) for tone, words in said),
        )

    def render_status(self, record: Review) -> str:
        status = Status(record.status)
        # The badge and the date beside it say all that this one's reason does.
        reason = "" if status == Status.TREATED_UNCHECKED else record.reason
        shown = format_html("{} {}", badge(status.label, status.tone), reason)
        if status in (Status.FAILED_MEASUREMENT, Status.DELIVERY_FAULT, Status.PREDICTED_FAIL):
            return _over(shown, record.worst_field and f"Worst field: {record.worst_field}")
        return _over(shown, record.hint)

    def value_checks(self, record: Review) -> str:
        return "; ".join(f"{mark.check.label}: {mark.state.label.lower()}" for mark in record.marks)


class TodayTable(WorklistTable):
    """Under the problems that plans share, which its rows do not repeat."""

    class Meta(WorklistTable.Meta):
        pass

    def render_status(self, record: Review) -> str:
        if not record.own_reason:
            return super().render_status(record)
        status = Status(record.status)
        return _over(
            format_html("{} See above. {}", badge(status.label, status.tone), record.own_reason), record.hint
        )


class PlanTable(WorklistTable):
    received_at = tables.Column(accessor="plan__received_at", visible=False)

    class Meta:
        sequence = ["patient", "plan", "machine", "first_treatment_on", "marks", "status", "next_step"]
        empty_text = "No plans."


class OwnPlanTable(PlanTable):
    """One patient's plans."""

    class Meta(PlanTable.Meta):
        exclude = ["patient"]
        empty_text = "No plan of this patient is being checked."


class PatientTable(tables.Table):
    identifier = tables.Column("Patient ID", linkify=True, order_by="key")
    name = tables.Column(accessor="shown_name", verbose_name="Name", order_by="name")
    plan_count = tables.Column("Plans", default="None", orderable=False)
    status = tables.Column("Most pressing", orderable=False)

    class Meta:
        empty_text = "No patients."

    def render_status(self, value: int) -> str:
        return badge(Status(value).label, Status(value).tone)

    def value_status(self, record: Any) -> str:
        return Status(record.status).label if record.status else ""
