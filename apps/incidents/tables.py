import django_tables2 as tables

from apps.core.lists import WIDE_ONLY, BadgeColumn, NumberColumn


class IncidentTable(tables.Table):
    title = tables.Column("Fault", linkify=True, orderable=False)
    machine = tables.Column(accessor="machine__name", verbose_name="Machine")
    state = BadgeColumn()
    began_at = tables.DateTimeColumn()
    last_seen_at = tables.DateTimeColumn(attrs=WIDE_ONLY)
    ended_at = tables.DateTimeColumn()
    patient_count = NumberColumn("Patients", digits=0)
    field_count = NumberColumn("Fields", digits=0)

    class Meta:
        empty_text = "No incidents."
