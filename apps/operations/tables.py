import django_tables2 as tables

from apps.core.lists import BadgeColumn
from apps.operations.models import Chore


class ChoreTable(tables.Table):
    kind = tables.Column("Task")
    started_at = tables.DateTimeColumn()
    finished_at = tables.DateTimeColumn()
    outcome = BadgeColumn()
    summary = tables.Column("Result", empty_values=())

    class Meta:
        orderable = False
        empty_text = "None yet."

    def render_summary(self, record: Chore) -> str:
        return record.problem or record.summary

    value_summary = render_summary
