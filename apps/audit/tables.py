import json

import django_tables2 as tables

from apps.audit.models import Entry


class EntryTable(tables.Table):
    link = tables.Column("No.", accessor="link__sequence", linkify=lambda record: record.get_absolute_url())
    at = tables.DateTimeColumn("Y-m-d H:i:s", short=False, verbose_name="Time")
    actor = tables.Column("User")
    action = tables.Column()
    summary = tables.Column("What happened")
    patient = tables.Column()
    reason = tables.Column()
    details = tables.Column(visible=False)
    digest = tables.Column("SHA-256", accessor="link__digest", visible=False)

    class Meta:
        orderable = False

    def value_details(self, record: Entry) -> str:
        return json.dumps(record.details, ensure_ascii=False)
