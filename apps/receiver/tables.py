import django_tables2 as tables


class SenderTable(tables.Table):
    name = tables.Column(linkify=True)
    ae_title = tables.Column()
    address = tables.Column()
    allowed = tables.BooleanColumn(yesno="yes,no")
    sent_at = tables.DateTimeColumn()

    class Meta:
        empty_text = "No sender is listed, so nothing is received."
