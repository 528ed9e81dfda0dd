from typing import Any

from django.utils import timezone

from apps.accounts.models import User
from apps.api import services
from apps.api.models import Token


def revoke_tokens(user: User, actor: User | None, reason: str, **_: Any) -> None:
    for token in Token.objects.filter(user=user, revoked_at=None, expires_at__gt=timezone.now()):
        services.revoke(actor, token, reason)
