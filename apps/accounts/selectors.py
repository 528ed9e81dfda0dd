from django.db.models import Case, QuerySet, When

from apps.accounts.lockout import locked_out_ids
from apps.accounts.models import User
from apps.core.access import Role


def with_role(*roles: Role) -> QuerySet[User]:
    return User.objects.filter(is_active=True, roles__overlap=list(roles))


def people() -> QuerySet[User]:
    """All users, each annotated with ``is_locked_out``."""
    return User.objects.annotate(is_locked_out=Case(When(pk__in=locked_out_ids(), then=True), default=False))
