import django_tables2 as tables

from apps.core.lists import BadgeColumn, NumberColumn
from apps.intake.sorting import kind_labels


class FolderTable(tables.Table):
    path = tables.Column(linkify=True)
    machine = tables.Column()
    watched = tables.BooleanColumn(yesno="yes,no")
    read_at = tables.DateTimeColumn()
    problem = tables.Column()
    withdrawn_at = tables.DateTimeColumn()

    class Meta:
        empty_text = "No folder is watched yet."


class RunTable(tables.Table):
    started_at = tables.DateTimeColumn(linkify=True)
    trigger = tables.Column("Started by")
    outcome = BadgeColumn()
    received = NumberColumn("Files", accessor="counts__received", digits=0)
    treatment_fields = NumberColumn("Fields", accessor="counts__treatment_fields", digits=0)
    predicted = NumberColumn("Scored", accessor="counts__predicted", digits=0)
    waiting = NumberColumn("Waiting", accessor="counts__waiting", digits=0)
    rejected = NumberColumn("Rejected", accessor="counts__rejected", digits=0)
    finished_at = tables.DateTimeColumn()

    class Meta:
        orderable = False
        empty_text = "Nothing has run yet."


class ArrivalTable(tables.Table):
    name = tables.Column(linkify=True, attrs={"td": {"class": "text-break"}})
    received_at = tables.DateTimeColumn(attrs={"td": {"class": "text-nowrap"}})
    machine = tables.Column(attrs={"td": {"class": "text-nowrap"}})
    kind = tables.Column()
    state = BadgeColumn()
    cause = tables.Column()

    class Meta:
        orderable = False
        empty_text = "No files."

    def render_kind(self, value: str) -> str:
        return kind_labels().get(value, value)
