import django_tables2 as tables

from apps.machines.models import ServiceEvent


class MachineTable(tables.Table):
    name = tables.Column(linkify=True)
    plan_name = tables.Column()
    serial = tables.Column()
    mlc = tables.Column()
    in_service = tables.BooleanColumn(yesno="yes,no")

    class Meta:
        empty_text = "No machines yet."


class ServiceTable(tables.Table):
    day = tables.DateColumn(attrs={"td": {"class": "text-nowrap"}})
    kind = tables.Column()
    description = tables.Column()
    recorded_by = tables.Column()
    status = tables.TemplateColumn(template_name="machines/service_status.html")

    class Meta:
        orderable = False
        empty_text = "No service has been recorded."

    def value_status(self, record: ServiceEvent) -> str:
        if not (later := getattr(record, "superseded_by", None)):
            return "Current"
        return f"{'Withdrawn' if later.is_withdrawal else 'Corrected'}: {later.reason}"
