from importlib.util import find_spec
from typing import Any

from django.apps import AppConfig
from django.core import checks

from ml_engine.errors import InputError


def check_settings(**_: Any) -> list[checks.Error]:
    from apps.accounts.directory.config import configured

    try:
        if configured() and not find_spec("ldap3"):
            raise InputError("Directory login needs its extra: pip install 'qaplatform[ldap]'.")
    except InputError as error:
        return [checks.Error(str(error), id="directory.E001")]
    return []


class DirectoryConfig(AppConfig):
    name = "apps.accounts.directory"

    def ready(self) -> None:
        checks.register(check_settings)
