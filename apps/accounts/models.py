from functools import cached_property

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse

from apps.core.access import ABILITIES, Can, Role


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(username__iexact=username)


class User(AbstractBaseUser):
    """A person. People are switched off, never deleted: their signatures outlive their posts."""

    username = models.CharField(
        "user name", max_length=150, unique=True, validators=[UnicodeUsernameValidator()]
    )
    full_name = models.CharField(max_length=200, blank=True, help_text="As signatures show it.")
    email = models.EmailField(
        blank=True, help_text="Physicists and administrators get the digest and alerts."
    )
    roles = ArrayField(models.CharField(max_length=20, choices=Role), default=list, blank=True)
    is_active = models.BooleanField("may log in", default=True)
    session_generation = models.PositiveIntegerField(default=0, editable=False)  # raised to end every session

    objects = UserManager()
    USERNAME_FIELD = "username"

    class Meta:
        ordering = ["username"]
        constraints = [
            models.UniqueConstraint(
                Lower("username"),
                name="user_name_any_case",
                violation_error_message="That user name is taken.",
            ),
            models.CheckConstraint(
                condition=models.Q(roles__contained_by=Role.values), name="user_roles_known"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.full_name} ({self.username})" if self.full_name else self.username

    def get_absolute_url(self) -> str:
        return reverse("accounts:edit", args=[self.pk])

    def get_session_auth_hash(self) -> str:
        """Django ends a session when this is no longer what it was at login."""
        return f"{super().get_session_auth_hash()}:{self.session_generation}"

    @cached_property
    def abilities(self) -> frozenset[Can]:
        if not self.is_active:
            return frozenset()
        return frozenset({Can.OWN_ACCOUNT}).union(*(ABILITIES[role] for role in self.roles))
