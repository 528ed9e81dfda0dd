import logging
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.utils import timezone

from apps.accounts.directory.config import configured
from apps.accounts.directory.models import Link
from apps.accounts.models import User
from apps.audit.services import save_and_record
from apps.core.db import lock
from ml_engine.errors import InputError

if TYPE_CHECKING:
    from apps.accounts.directory.client import Person

logger = logging.getLogger(__name__)
CHECK_EVERY = timedelta(minutes=10)
REASON = "As the directory has it."


def _link_of(user: User) -> Link | None:
    return Link.objects.filter(user=user).first()


def is_local(user: User) -> bool:
    """Whether the account has, or has been used with, a password of its own. The directory never gets it."""
    return user.has_usable_password() or bool(user.last_login and not _link_of(user))


def _copy(person: "Person | None", user: User) -> None:
    user.roles = person.roles if person else []
    if person:
        user.full_name = person.full_name[:200]
        with suppress(ValidationError):
            validate_email(person.email)
            user.email = person.email[:254]
    save_and_record(None, user, reason=REASON, hidden=("password",))
    vars(user).pop("abilities", None)


@transaction.atomic
def _admit(person: "Person") -> User | None:
    lock("users")
    if not (user := User.objects.filter(username__iexact=person.username).first()):
        if not person.roles:
            return None
        user = User(username=person.username)
        user.set_unusable_password()
    elif is_local(user) or not user.is_active:
        return None
    elif (link := _link_of(user)) and link.entry_id != person.entry_id:
        logger.warning(
            "Directory login refused: account %s belongs to an earlier entry of that name", user.pk
        )
        return None
    _copy(person, user)
    Link(user=user, entry_id=person.entry_id).save()
    return user if user.roles else None


def log_in(username: str, password: str) -> User | None:
    """The person's account, made or brought up to date. Raises InputError when the directory cannot answer."""
    if not (config := configured()):
        return None
    try:
        User._meta.get_field("username").clean(username, None)
    except ValidationError:
        return None
    if (known := User.objects.filter(username__iexact=username).first()) and is_local(known):
        return None  # and its password goes nowhere
    from apps.accounts.directory import client

    person = client.find(config, username)
    return _admit(person) if person and client.accepts(config, person, password) else None


def keep_current(user: User) -> None:
    """Ask again for the roles of a directory account, so that sessions and tokens end when a person leaves.

    While the directory cannot answer, the last known roles stand.
    """
    if user.has_usable_password():
        return
    if not (config := configured()):
        if _link_of(user):
            user.roles = []  # for this request: nothing vouches for them any more
        return
    now = timezone.now()
    lately = (now - CHECK_EVERY, now + CHECK_EVERY)  # a later time came from a clock that was wrong
    if not Link.objects.filter(user=user).exclude(checked_at__range=lately).update(checked_at=now):
        return
    from apps.accounts.directory import client

    try:
        person = client.find(config, user.username)
    except InputError as error:
        logger.warning("The directory cannot be used: %s", error)
        return
    with transaction.atomic():
        lock("users")
        user.refresh_from_db()  # an administrator may have switched it off while the directory was answering
        is_same = person and Link.objects.filter(user=user, entry_id=person.entry_id).exists()
        _copy(person if is_same else None, user)
