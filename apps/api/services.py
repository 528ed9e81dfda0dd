import hashlib
import secrets
from datetime import timedelta

from axes.handlers.proxy import AxesProxyHandler
from django.db import transaction
from django.http import HttpRequest
from django.utils import timezone

from apps.accounts.directory.services import keep_current
from apps.accounts.models import User
from apps.api.models import Token
from apps.audit.services import record
from ml_engine.errors import InputError

TOKEN_PREFIX = "qap_"  # so that a scanner, or a person, knows a leaked one for what it is
NOTE_USE_EVERY = timedelta(minutes=1)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@transaction.atomic
def create_token(
    user: User, name: str, *, days: int = 90, may_write: bool = False, key: str | None = None
) -> str:
    """Make a token and return its secret, which is not stored. The same unguessable ``key`` gives it again."""
    secret, expires_at = TOKEN_PREFIX + (key or secrets.token_hex(32)), timezone.now() + timedelta(days=days)
    if made := Token.objects.filter(sha256=_hash(secret)).first():
        if made.user != user or made.state != "Valid":
            raise InputError("This page has already made a token, which is no longer valid.")
        return secret
    token = Token.objects.create(
        user=user, name=name, sha256=_hash(secret), may_write=may_write, expires_at=expires_at
    )
    record(user, "token.added", f"Made {token}", subject=token, may_write=may_write, expires_at=expires_at)
    return secret


@transaction.atomic
def revoke(user: User | None, token: Token, reason: str = "") -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        record(user, "token.revoked", f"Revoked {token} of {token.user}", subject=token, reason=reason)


def revoke_all(actor: User | None, owner: User, reason: str) -> None:
    for token in Token.objects.filter(user=owner, revoked_at=None, expires_at__gt=timezone.now()):
        revoke(actor, token, reason)


def check(request: HttpRequest, secret: str) -> Token:
    """The token, if its owner could log in at this moment. Otherwise InputError says why not."""
    if not (token := Token.objects.select_related("user").filter(sha256=_hash(secret)).first()):
        raise InputError("That token is not known.")
    if token.state != "Valid":
        raise InputError(f"That token is {token.state.lower()}.")
    keep_current(token.user)
    if not token.user.is_active:
        raise InputError("That token's account is switched off.")
    if AxesProxyHandler.is_locked(request, {"username": token.user.username}):
        raise InputError("That token's account is locked out after wrong passwords.")
    if not token.used_at or timezone.now() - token.used_at > NOTE_USE_EVERY:
        Token.objects.filter(pk=token.pk).update(used_at=timezone.now())
    return token
