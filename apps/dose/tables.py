import django_tables2 as tables

from apps.core.lists import BadgeColumn
from apps.dose.models import Case


class CaseTable(tables.Table):
    patient = tables.Column(
        accessor="structure_set__patient", order_by="structure_set__patient__key", default="Not stated"
    )
    label = tables.Column(
        "Case", accessor="structure_set__label", linkify=lambda record: record.get_absolute_url()
    )
    status = BadgeColumn(orderable=False)
    targets = tables.Column("Prescription", empty_values=(), orderable=False)
    created_at = tables.DateTimeColumn()

    class Meta:
        empty_text = "No case yet. Upload a CT with its structure set, or send them from the planning system."

    def value_targets(self, record: Case) -> str:
        return ", ".join(f"{t.name} {t.dose_gy:g} Gy" for t in record.setup.targets) if record.setup else ""

    render_targets = value_targets
