from typing import Any

from apps.accounts.models import User
from apps.api import services


def revoke_tokens(user: User, actor: User | None, reason: str, **_: Any) -> None:
    services.revoke_all(actor, user, reason)
