import django_tables2 as tables

from apps.core.templatetags.ui import badge
from apps.plans.models import TreatmentRecord


class RecordTable(tables.Table):
    received_at = tables.DateTimeColumn(linkify=True)
    patient = tables.Column(orderable=False)
    machine_name = tables.Column(orderable=False)
    beams = tables.Column("Says", orderable=False, empty_values=())
    has_plan = tables.Column("Plan", orderable=False)

    class Meta:
        empty_text = "No treatment record has arrived."

    def render_beams(self, record: TreatmentRecord) -> str:
        return record.summary

    def value_beams(self, record: TreatmentRecord) -> str:
        return record.summary

    def render_has_plan(self, value: bool) -> str:
        return "Stored" if value else badge("Not sent", "unknown")
