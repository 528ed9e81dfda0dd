from typing import Any

import django_tables2 as tables

from apps.core.templatetags.ui import badge


class TokenTable(tables.Table):
    name = tables.Column()
    user = tables.Column("Owner", accessor="user__username")
    state = tables.Column(orderable=False)
    may_write = tables.BooleanColumn(verbose_name="May write", yesno="yes,no")
    created_at = tables.DateTimeColumn()
    expires_at = tables.DateTimeColumn()
    used_at = tables.DateTimeColumn()
    revoke = tables.TemplateColumn(
        template_name="api/revoke.html", verbose_name="Revoke", orderable=False, exclude_from_export=True
    )

    class Meta:
        empty_text = "No tokens."

    def value_state(self, record: Any) -> str:
        return "Owner locked out" if record.state == "Valid" and record.is_held else record.state

    def render_state(self, record: Any) -> str:
        words = self.value_state(record)
        return badge(words, {"Valid": "good", "Owner locked out": "warn"}.get(words, "neutral"))
