import django_tables2 as tables


class MachineTable(tables.Table):
    name = tables.Column(linkify=True)
    plan_name = tables.Column()
    mlc = tables.Column()
    in_service = tables.BooleanColumn(yesno="yes,no")

    class Meta:
        empty_text = "No machines yet."


class ServiceTable(tables.Table):
    day = tables.DateColumn()
    kind = tables.Column()
    description = tables.Column()
    recorded_by = tables.Column()

    class Meta:
        orderable = False
        empty_text = "No service has been recorded."
