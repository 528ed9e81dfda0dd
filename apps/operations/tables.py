import django_tables2 as tables

from apps.core.lists import BadgeColumn


class ChoreTable(tables.Table):
    kind = tables.Column("Task")
    started_at = tables.DateTimeColumn(attrs={"td": {"class": "text-nowrap"}})
    finished_at = tables.DateTimeColumn(attrs={"td": {"class": "text-nowrap"}})
    outcome = BadgeColumn()
    result = tables.Column()

    class Meta:
        orderable = False
        empty_text = "None yet."
