import django_tables2 as tables

from apps.core.lists import BadgeColumn


class TokenTable(tables.Table):
    name = tables.Column()
    user = tables.Column("Owner", accessor="user__username")
    state = BadgeColumn(orderable=False)
    may_write = tables.BooleanColumn(verbose_name="May write", yesno="yes,no")
    created_at = tables.DateTimeColumn()
    expires_at = tables.DateTimeColumn()
    used_at = tables.DateTimeColumn()
    revoke = tables.TemplateColumn(
        template_name="api/revoke.html", verbose_name="Revoke", orderable=False, exclude_from_export=True
    )

    class Meta:
        empty_text = "No tokens."
