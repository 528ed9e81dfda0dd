import django_tables2 as tables

from apps.core.lists import BadgeColumn


class TrainingTable(tables.Table):
    id = tables.Column("Run", linkify=True)
    created_at = tables.DateTimeColumn()
    device = tables.Column()
    criteria = tables.Column()
    recipe = tables.Column()
    state = BadgeColumn("Training", accessor="job__state", tone="job__tone")
    version = tables.Column(
        "Model", accessor="version__name", linkify=("predictions:validation", [tables.A("version_id")])
    )
    status = BadgeColumn("Status", accessor="version__status", tone="version__tone")

    class Meta:
        orderable = False
        empty_text = "No model has been trained here yet."

    def render_id(self, value: int) -> str:
        return f"Run {value}"
