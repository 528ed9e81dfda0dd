import secrets
from dataclasses import dataclass

from django.conf import settings
from django.db import transaction

from apps.accounts import lockout
from apps.accounts.models import User
from apps.accounts.signals import access_ended
from apps.audit.services import record, save_and_record
from apps.core.access import Role
from apps.core.db import lock
from ml_engine.errors import InputError

FIRST_USER = "admin"


@dataclass(frozen=True)
class Login:
    username: str
    password: str


def generate_password() -> str:
    return secrets.token_hex(8)


@transaction.atomic
def save_user(actor: User | None, user: User, password: str = "") -> User:
    """Add or change a person. Switching them off, or a new password, ends their sessions and tokens for good.

    A new password also lifts a lock-out.
    """
    lock("users")
    administrators = User.objects.filter(is_active=True, roles__contains=[Role.ADMINISTRATOR])
    had_administrator = administrators.exists()
    ended = ""
    if stored := User.objects.filter(pk=user.pk).first():
        if stored.is_active and not user.is_active:
            ended = "The account was switched off."
        elif password:
            ended = "The account has a new password."
        user.password = stored.password
        user.session_generation = stored.session_generation + (1 if ended else 0)
    if password:
        user.set_password(password)
        lockout.lift(user.username)
    elif not user.password:
        user.set_unusable_password()
    save_and_record(actor, user, hidden=("password",))
    if ended:
        access_ended.send(User, user=user, actor=actor, reason=ended)
    if had_administrator and not administrators.exists():
        raise InputError("That would leave nobody who can administer the platform.")
    return user


@transaction.atomic
def change_own_password(user: User, password: str) -> None:
    lock("users")
    user.refresh_from_db()  # an administrator may have changed the account while the old password was checked
    if not user.is_active:
        raise InputError("Your account has been switched off.")
    save_user(user, user, password)


@transaction.atomic
def unlock(actor: User, user: User) -> None:
    """Lift a person's lock-out, and record it if there was one."""
    if lockout.lift(user.username):
        record(actor, "login.unlocked", f"Lifted the lock-out of {user}", subject=user)


def first_login() -> Login | None:
    """A fresh password for the first administrator, until someone has logged in; in the demo, at each start."""
    if not settings.DEMO and User.objects.exclude(username=FIRST_USER, last_login=None).exists():
        return None
    user = User.objects.filter(username=FIRST_USER).first()
    password = generate_password()
    save_user(None, user or User(username=FIRST_USER, roles=[Role.ADMINISTRATOR, Role.PHYSICIST]), password)
    return Login(FIRST_USER, password)
