"""Talks to the directory, always over verified TLS. Import it only when one is configured."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import ldap3
from ldap3.core import exceptions
from ldap3.utils.conv import escape_filter_chars

from apps.accounts.directory.config import Config
from ml_engine.errors import InputError
from qaplatform import tls

TIMEOUT_S = 5
# Directories tell a wrong password from a locked or expired account in several ways.
REFUSALS = (
    exceptions.LDAPInvalidCredentialsResult,
    exceptions.LDAPInappropriateAuthenticationResult,
    exceptions.LDAPConstraintViolationResult,
    exceptions.LDAPUnwillingToPerformResult,
)


@dataclass(frozen=True)
class Person:
    dn: str
    entry_id: str
    username: str
    full_name: str
    email: str
    roles: list[str]


class _VerifiedTls(ldap3.Tls):
    """Python's own verification. ldap3 checks nothing by default, and matches host names by itself."""

    def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
        context = tls.client_context(authority_file=self.ca_certs_file or "")
        connection.socket = context.wrap_socket(connection.socket, server_hostname=connection.server.host)


@contextmanager
def _connected(config: Config, dn: str, password: str) -> Iterator[ldap3.Connection]:
    address = urlsplit(config.url)
    server = ldap3.Server(
        address.hostname,
        address.port,
        use_ssl=address.scheme == "ldaps",
        tls=_VerifiedTls(ca_certs_file=config.ca_file or None),
        get_info=ldap3.NONE,
        connect_timeout=TIMEOUT_S,
    )
    connection = ldap3.Connection(
        server,
        dn or None,
        password.encode() or None,  # as bytes, which ldap3 does not normalise
        auto_referrals=False,  # they would take the password to another host
        raise_exceptions=True,
        read_only=True,
        receive_timeout=TIMEOUT_S,
    )
    try:
        connection.open(read_server_info=False)
        if not (server.ssl or connection.start_tls(read_server_info=False)):
            raise InputError("it did not start TLS")
        yield connection
    except (exceptions.LDAPException, OSError) as error:
        raise InputError(str(getattr(error, "description", None) or error)) from error
    finally:
        with suppress(exceptions.LDAPException, OSError):
            connection.unbind()


def _search(connection: ldap3.Connection, base: str, wanted: str, **options: Any) -> list[dict[str, Any]]:
    try:
        connection.search(base, wanted, **options)
    except exceptions.LDAPNoSuchObjectResult as error:
        raise InputError(f"it has no {base}") from error
    return [entry for entry in connection.response if entry["type"] == "searchResEntry"]


def find(config: Config, username: str) -> Person | None:
    """The one person of this name. Raises InputError when the directory cannot answer."""
    with _connected(config, config.bind_dn, config.bind_password) as connection:
        connection.bind()
        wanted = f"(&{config.user_filter}({config.name_attribute}={escape_filter_chars(username)}))"
        names = [config.name_attribute, "entryUUID", "objectGUID", "displayName", "cn", "mail"]
        entries = _search(connection, config.base, wanted, attributes=names)
        if len(entries) != 1:
            return None
        dn, values = entries[0]["dn"], entries[0]["raw_attributes"]

        def first(*attributes: str) -> bytes:
            return next((values[name][0] for name in attributes if values.get(name)), b"")

        # A directory matches loosely. Each other spelling would be five more guesses before a lock-out.
        if (name := first(config.name_attribute).decode(errors="replace")).lower() != username.lower():
            return None
        if not (entry_id := first("entryUUID", "objectGUID").hex()):
            raise InputError("it shows neither entryUUID nor objectGUID")
        member = config.group_filter.format(dn=escape_filter_chars(dn), username=escape_filter_chars(name))
        roles = [
            role
            for role, groups in config.groups.items()
            if any(_search(connection, group, member, search_scope=ldap3.BASE) for group in groups)
        ]
    full_name, email = (first(*names).decode(errors="replace") for names in (["displayName", "cn"], ["mail"]))
    return Person(dn, entry_id, name, full_name, email, roles)


def accepts(config: Config, person: Person, password: str) -> bool:
    """Whether the directory accepts this password for the person."""
    if not password:
        return False  # that is an anonymous bind, which many directories let succeed
    with _connected(config, person.dn, password) as connection:
        try:
            return bool(connection.bind())
        except REFUSALS:
            return False
