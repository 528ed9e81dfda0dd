"""The QAPLATFORM_LDAP_* variables, which docs/connections.md describes."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from apps.core.access import Role
from ml_engine.errors import InputError

PREFIX = "QAPLATFORM_LDAP_"


@dataclass(frozen=True)
class Config:
    url: str
    base: str
    groups: dict[str, list[str]]  # distinguished names, by role
    bind_dn: str = ""
    bind_password: str = field(default="", repr=False)
    ca_file: str = ""
    name_attribute: str = "uid"
    user_filter: str = "(objectClass=person)"
    group_filter: str = "(|(member={dn})(uniqueMember={dn})(memberUid={username}))"

    def __post_init__(self) -> None:
        try:
            address = urlsplit(self.url)
            is_sound = address.scheme in ("ldap", "ldaps") and address.hostname and address.port != 0
        except ValueError:
            is_sound = False
        if not is_sound:
            raise InputError(f"{PREFIX}URL must read like ldaps://directory.hospital.example.")
        if not self.base:
            raise InputError(f"{PREFIX}BASE must say where to look for people.")
        if not any(self.groups.values()):
            raise InputError(f"No group gives a role. Set {PREFIX}PHYSICIST_GROUPS, for one.")
        if bool(self.bind_dn) != bool(self.bind_password):
            raise InputError(f"Set both {PREFIX}BIND_DN and {PREFIX}BIND_PASSWORD, or neither.")
        if self.ca_file and not Path(self.ca_file).is_file():
            raise InputError(f"{PREFIX}CA_FILE names no file.")
        if "{dn}" not in self.group_filter and "{username}" not in self.group_filter:
            raise InputError(f"{PREFIX}GROUP_FILTER must hold {{dn}} or {{username}}.")


def configured() -> Config | None:
    """The directory's settings, or None if there are none. Raises InputError if they are not valid."""
    given: dict[str, Any] = {
        name.removeprefix(PREFIX).lower(): value for name, value in settings.LDAP.items()
    }
    if not given:
        return None
    if path := given.pop("bind_password_file", ""):
        if not Path(path).is_file():
            raise InputError(f"{PREFIX}BIND_PASSWORD_FILE names no file.")
        given["bind_password"] = Path(path).read_text().strip()
    groups = {
        role: [dn.strip() for dn in given.pop(f"{role}_groups", "").split(";") if dn.strip()]
        for role in Role.values
    }
    if unknown := given.keys() - {one.name for one in fields(Config) if one.name != "groups"}:
        raise InputError(f"{PREFIX}{min(unknown).upper()} is not a setting.")
    return Config(**{"url": "", "base": ""} | given, groups=groups)
