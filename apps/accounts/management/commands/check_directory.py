"""Look a person up in the directory, and show the roles that logging in would give."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from apps.accounts.directory.apps import check_settings
from apps.accounts.directory.config import configured
from apps.accounts.directory.services import is_local
from apps.accounts.models import User
from ml_engine.errors import InputError


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")

    def handle(self, *args: Any, **options: Any) -> None:
        if faults := check_settings():
            raise InputError(faults[0].msg)
        if not (config := configured()):
            raise InputError("Directory login is off: QAPLATFORM_LDAP_URL is not set.")
        from apps.accounts.directory import client

        try:
            person = client.find(config, options["name"])
        except InputError as error:
            raise InputError(f"The directory cannot be used: {error}.") from error
        if not person:
            raise InputError("The directory has nobody of that name, or more than one.")
        self.stdout.write(f"Entry: {person.dn}\nName:  {person.full_name}\nMail:  {person.email}")
        self.stdout.write(f"Roles: {', '.join(person.roles) or 'none, so this person cannot log in'}")
        if (user := User.objects.filter(username__iexact=person.username).first()) and is_local(user):
            raise InputError("A local account has that name, so the directory is not asked for it.")
