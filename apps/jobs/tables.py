import django_tables2 as tables

from apps.core.lists import BadgeColumn


class JobTable(tables.Table):
    title = tables.Column("Job", linkify=True)
    state = BadgeColumn()
    queue = tables.Column()
    created_at = tables.DateTimeColumn()
    finished_at = tables.DateTimeColumn()
    error = tables.Column("Cause")

    class Meta:
        orderable = False
