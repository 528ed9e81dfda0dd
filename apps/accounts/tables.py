import django_tables2 as tables

from apps.accounts.models import User


class UserTable(tables.Table):
    username = tables.Column("User name", linkify=True)
    full_name = tables.Column()
    email = tables.Column()
    roles = tables.Column()
    is_active = tables.BooleanColumn(yesno="yes,no")
    last_login = tables.DateTimeColumn()

    def render_roles(self, record: User) -> str:
        return ", ".join(record.roles)

    value_roles = render_roles
