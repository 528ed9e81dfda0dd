"""Who may do what. Every view states its need; one that does not is closed to everyone."""

from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeVar

from django.db import models
from django.http import HttpRequest

if TYPE_CHECKING:
    from django.contrib.auth.models import _User  # django-stubs reads this as AUTH_USER_MODEL

View = TypeVar("View", bound=Callable[..., Any])


class Can(StrEnum):
    """The abilities that a view can require. ``ABILITIES`` says which roles have each."""

    OWN_ACCOUNT = "own_account"
    VIEW = "view"  # read clinical records
    PHYSICS = "physics"  # measure, train, set limits, decide and sign
    OPERATE = "operate"  # upload, start runs, retry
    CONFIGURE = "configure"  # people, folders, connections
    AUDIT = "audit"


class Role(models.TextChoices):
    VIEWER = "viewer"
    PHYSICIST = "physicist"
    ADMINISTRATOR = "administrator"
    AUDITOR = "auditor"


ABILITIES: dict[str, set[Can]] = {
    Role.VIEWER: {Can.VIEW},
    Role.PHYSICIST: {Can.VIEW, Can.PHYSICS, Can.OPERATE, Can.AUDIT},
    Role.ADMINISTRATOR: {Can.VIEW, Can.OPERATE, Can.CONFIGURE, Can.AUDIT},
    Role.AUDITOR: {Can.VIEW, Can.AUDIT},
}


class Request(HttpRequest):
    """A request that has passed ``requires``, so its user is logged in."""

    user: "_User"
    patient: str


def requires(ability: Can) -> Callable[[View], View]:
    """Decorate a view with the ability that it needs. ``AccessMiddleware`` enforces it."""

    def mark(view: View) -> View:
        view.needs = ability  # type: ignore[attr-defined]
        return view

    return mark


def needed_for(view: Callable[..., Any]) -> Can | None:
    """The ability that a view requires, or None if it states none."""
    return getattr(view, "needs", None)


def is_public(view: Callable[..., Any]) -> bool:
    """Whether the view is marked with Django's ``login_not_required``."""
    return not getattr(view, "login_required", True)
