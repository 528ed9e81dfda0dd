"""Puts logins on the audit trail, whichever backend or form they came through."""

from typing import Any

from django.http import HttpRequest

from apps.accounts.models import User
from apps.audit.services import record


def _address(request: HttpRequest | None) -> str:
    return request.META.get("REMOTE_ADDR", "") if request else ""


def _account(username: str | None) -> str:
    # What was typed is not kept: people type passwords into the name box.
    user = User.objects.filter(username__iexact=username or "").first()
    return user.username if user else "an unknown user name"


def logged_in(request: HttpRequest, user: User, **_: Any) -> None:
    record(user, "login.succeeded", "Logged in", address=_address(request))


def logged_out(user: User | None, **_: Any) -> None:
    if user:
        record(user, "login.ended", "Logged out")


def login_failed(credentials: dict[str, str], request: HttpRequest | None = None, **_: Any) -> None:
    summary = f"Password refused for {_account(credentials.get('username'))}"
    record(None, "login.failed", summary, address=_address(request))


def locked_out(username: str, **_: Any) -> None:
    record(None, "login.locked", f"Locked out {_account(username)}")
