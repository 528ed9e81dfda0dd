from django.http import HttpRequest
from ninja.errors import AuthenticationError, AuthorizationError
from ninja.security import HttpBearer

from apps.accounts.models import User
from apps.api import services
from apps.core.access import Can
from ml_engine.errors import InputError


class Needs(HttpBearer):
    """The ability that an API operation requires. An operation that states none is closed.

    A login is enough to read. Writing takes a token, which no other site can make a browser send.
    """

    openapi_description = "A token from the API tokens page. It has its owner's roles."

    def __init__(self, ability: Can | None) -> None:
        super().__init__()
        self.ability = ability

    def __call__(self, request: HttpRequest) -> User:
        if self.header in request.headers or request.method != "GET":
            user = super().__call__(request)
        else:
            user = request.user if request.user.is_authenticated else None
        if not user:
            raise AuthenticationError(message="Send a token, as the header Authorization: Bearer TOKEN.")
        if self.ability not in user.abilities:
            raise AuthorizationError(message="Your roles do not allow this.")
        request.user = user  # for the audit trail
        return user

    def authenticate(self, request: HttpRequest, token: str) -> User:
        try:
            found = services.check(request, token)
        except InputError as error:
            raise AuthenticationError(message=str(error)) from error
        if request.method != "GET" and not found.may_write:
            raise AuthorizationError(message="That token may only read.")
        return found.user


VIEW, OPERATE, PHYSICS = Needs(Can.VIEW), Needs(Can.OPERATE), Needs(Can.PHYSICS)
