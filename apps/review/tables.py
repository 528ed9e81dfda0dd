from typing import Any

import django_tables2 as tables
from django.utils.html import format_html

from apps.core.lists import WIDE_ONLY, BadgeColumn
from apps.core.templatetags.ui import badge
from apps.predictions.models import floored
from apps.review.models import Review, Status


class WorklistTable(tables.Table):
    status = BadgeColumn()
    patient = tables.Column(accessor="plan__patient", verbose_name="Patient", order_by="plan__patient__key")
    plan = tables.Column(
        accessor="plan__label",
        linkify=lambda record: record.get_absolute_url(),
        attrs={"td": {"style": "min-width: 7rem"}},
    )
    machine = tables.Column(
        accessor="plan__machine__name", verbose_name="Machine", attrs={"td": {"class": "text-nowrap"}}
    )
    worst_field = tables.Column(orderable=False, attrs={"td": {"style": "min-width: 5.5rem"}})
    reason = tables.Column(orderable=False, attrs={"td": {"style": "min-width: 13rem"}})
    predicted_percent = tables.Column("Predicted (%)", attrs={"cell": {"class": "text-end qa-wide-only"}})
    predicted_note = tables.Column("Predicted at", visible=False)
    assignee = tables.Column("Assigned to", accessor="assignee__username", attrs=WIDE_ONLY)

    class Meta:
        empty_text = "No plan is waiting."

    def render_predicted_percent(self, value: float, record: Review) -> str:
        rate = floored(value)
        return format_html('{}<div class="qa-note text-nowrap">{}</div>', rate, record.predicted_note)


class PlanTable(WorklistTable):
    received_at = tables.DateColumn(
        accessor="plan__received_at", attrs={"cell": {"class": "text-nowrap qa-wide-only"}}
    )
    predicted_percent = tables.Column("Predicted (%)", visible=False)

    class Meta:
        empty_text = "No plans."


class OwnPlanTable(PlanTable):
    """One patient's plans."""

    class Meta:
        exclude = ["patient"]
        empty_text = "No plan of this patient is being checked."


class PatientTable(tables.Table):
    identifier = tables.Column(linkify=("review:patient", [tables.A("pk")]), order_by="key")
    name = tables.Column()
    plan_count = tables.Column("Plans", default="None", orderable=False)
    status = tables.Column("Most pressing", orderable=False)

    class Meta:
        empty_text = "No patients."

    def render_name(self, value: str) -> str:
        return ", ".join(filter(None, value.split("^")))

    def render_status(self, value: int) -> str:
        return badge(Status(value).label, Status(value).tone)

    def value_status(self, record: Any) -> str:
        return Status(record.status).label if record.status else ""
