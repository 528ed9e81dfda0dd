import django_tables2 as tables


class RereadingTable(tables.Table):
    title = tables.Column(linkify=True)
    kind = tables.Column()
    differences = tables.Column("First difference", orderable=False)
    closed_at = tables.DateTimeColumn(default="Open")

    class Meta:
        empty_text = "Every stored file reads as it was stored."

    def render_differences(self, value: list[str]) -> str:
        return value[0]
