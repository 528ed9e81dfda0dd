"""Add a person or let one back in, and print a new password for them."""

from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand

from apps.accounts.models import User
from apps.accounts.services import generate_password, save_user
from apps.core.access import Role
from ml_engine.errors import InputError


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--role", action="append", choices=Role.values, help="repeat it for several")

    def handle(self, *args: Any, **options: Any) -> None:
        user = User.objects.filter(username__iexact=options["username"]).first() or User(
            username=options["username"]
        )
        user.roles, user.is_active = options["role"] or user.roles, True
        if not user.roles:
            raise InputError("A new person needs a --role.")
        try:
            user.full_clean(exclude=["password"])
        except ValidationError as error:
            raise InputError(" ".join(error.messages)) from error
        save_user(None, user, password := generate_password())
        self.stdout.write(f"User:     {user.username}\nPassword: {password}")
