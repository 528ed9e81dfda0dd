import django_tables2 as tables

from apps.core.lists import BadgeColumn
from apps.registry.models import Run


class VersionTable(tables.Table):
    name = tables.Column(linkify=True)
    sha256 = tables.Column("Version", orderable=False)
    task = tables.Column()
    status = BadgeColumn()
    simulated = tables.BooleanColumn(yesno="Simulated data,Clinical data", verbose_name="Made from")
    created_at = tables.DateTimeColumn()

    def render_sha256(self, value: str) -> str:
        return value[:8]


class RunTable(tables.Table):
    id = tables.Column("Run", linkify=True, attrs={"td": {"class": "text-nowrap"}})
    created_at = tables.DateTimeColumn()
    options = tables.Column("Asked for")
    state = BadgeColumn("Progress", accessor="job__state", tone="job__tone")
    version = tables.Column("Model", linkify=True)
    status = BadgeColumn("Status", accessor="version__status", tone="version__tone")

    class Meta:
        orderable = False
        empty_text = "No model has been trained here yet."

    def render_id(self, value: int) -> str:
        return f"Run {value}"

    def value_options(self, record: Run) -> str:
        return str(record.options)
