import django_tables2 as tables

from apps.core.lists import BadgeColumn


class VersionTable(tables.Table):
    name = tables.Column(linkify=True)
    sha256 = tables.Column("Version", orderable=False)
    task = tables.Column()
    status = BadgeColumn()
    simulated = tables.BooleanColumn(yesno="Simulated data,Clinical data", verbose_name="Trained on")
    created_at = tables.DateTimeColumn()

    def render_sha256(self, value: str) -> str:
        return value[:8]


class TransitionTable(tables.Table):
    at = tables.DateTimeColumn(verbose_name="Time")
    status = tables.Column()
    user = tables.Column("By", default="The platform")
    reason = tables.Column()
    signature = tables.Column()

    class Meta:
        orderable = False
        empty_text = "Its status has not changed since it was added."
