import logging
from typing import Any

from django.contrib.auth.backends import BaseBackend
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from apps.accounts.directory import services
from apps.accounts.models import User
from ml_engine.errors import InputError

logger = logging.getLogger(__name__)
UNREACHABLE = "The directory cannot be reached, so your password could not be checked. Try again later."


class DirectoryBackend(BaseBackend):
    def authenticate(
        self, request: HttpRequest | None, username: str = "", password: str = "", **_: Any
    ) -> User | None:
        try:
            user = services.log_in(username, password)
        except InputError as error:
            logger.warning("The directory cannot be used: %s", error)
            # The login and signature forms show this, and it does not count as a wrong password.
            raise ValidationError(UNREACHABLE) from error
        if user and (current := getattr(request, "user", None)) == user:
            # A signature: it must be judged by the roles of this moment.
            current.roles, current.full_name, current.abilities = user.roles, user.full_name, user.abilities
        return user

    def get_user(self, user_id: int) -> User | None:
        if user := User.objects.filter(pk=user_id).first():
            services.keep_current(user)
        return user if user and user.is_active and user.roles else None
