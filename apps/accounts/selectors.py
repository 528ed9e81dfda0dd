from django.db.models import QuerySet

from apps.accounts.models import User
from apps.core.access import Role


def with_role(*roles: Role) -> QuerySet[User]:
    return User.objects.filter(is_active=True, roles__overlap=list(roles))
