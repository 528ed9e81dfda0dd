import django_tables2 as tables

from apps.core.lists import BadgeColumn


class MailTable(tables.Table):
    state = BadgeColumn()
    created_at = tables.DateTimeColumn(attrs={"td": {"class": "text-nowrap"}})
    subject = tables.Column(linkify=True, orderable=False)
    sent_at = tables.DateTimeColumn(attrs={"td": {"class": "text-nowrap"}})
    attempts = tables.Column(attrs={"cell": {"class": "text-end"}})
    problem = tables.Column(orderable=False)

    class Meta:
        empty_text = "No mail yet."
