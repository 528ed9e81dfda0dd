from django.db.models import Case, QuerySet, When

from apps.accounts.lockout import locked_out_ids
from apps.accounts.models import User
from apps.api.models import Token
from apps.core.access import Can


def tokens_for(user: User) -> QuerySet[Token]:
    """The tokens that a person may see: their own, or everyone's for an administrator."""
    is_held = Case(When(user__in=locked_out_ids(), then=True), default=False)
    tokens = Token.objects.select_related("user").annotate(is_held=is_held)
    return tokens if Can.CONFIGURE in user.abilities else tokens.filter(user=user)
