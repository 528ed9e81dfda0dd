import secrets
from dataclasses import dataclass

from axes.utils import reset
from django.conf import settings
from django.db import transaction

from apps.accounts.models import User
from apps.audit.services import save_and_record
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
    """Add or change a person. A new password also lifts a lock-out."""
    lock("users")
    administrators = User.objects.filter(is_active=True, roles__contains=[Role.ADMINISTRATOR])
    had_administrator = administrators.exists()
    if password:
        user.set_password(password)
        reset(username=user.username.lower())
    elif not user.password:
        user.set_unusable_password()
    save_and_record(actor, user, hidden=("password",))
    if had_administrator and not administrators.exists():
        raise InputError("That would leave nobody who can administer the platform.")
    return user


def first_login() -> Login | None:
    """A fresh password for the first administrator, until someone has logged in; in the demo, at each start."""
    if not settings.DEMO and User.objects.exclude(username=FIRST_USER, last_login=None).exists():
        return None
    user = User.objects.filter(username=FIRST_USER).first()
    password = generate_password()
    save_user(None, user or User(username=FIRST_USER, roles=[Role.ADMINISTRATOR, Role.PHYSICIST]), password)
    return Login(FIRST_USER, password)
