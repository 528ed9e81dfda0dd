from typing import Any

import django_tables2 as tables

from apps.accounts.models import User
from apps.core.templatetags.ui import badge


class UserTable(tables.Table):
    username = tables.Column("User name", linkify=True)
    full_name = tables.Column()
    email = tables.Column()
    roles = tables.Column()
    is_active = tables.Column("May log in")
    last_login = tables.DateTimeColumn()

    def render_roles(self, record: User) -> str:
        return ", ".join(record.roles)

    value_roles = render_roles

    def value_is_active(self, record: Any) -> str:
        if not record.is_active:
            return "Switched off"
        return "Locked out" if record.is_locked_out else "Yes"

    def render_is_active(self, record: Any) -> str:
        words = self.value_is_active(record)
        return badge(words, {"Yes": "good", "Locked out": "warn", "Switched off": "neutral"}[words])
