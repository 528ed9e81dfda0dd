"""Where Celery's messages go: Valkey or Redis if a URL is given, else a queue in our own database."""

import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode

from psycopg import pq
from psycopg.conninfo import make_conninfo

from ml_engine.errors import InputError
from qaplatform import tls

# The pgmq client drops every other parameter, and puts its own default in place of a missing one.
KEPT_BY_PGMQ = ("host", "port", "dbname", "user", "password")


def _with_verified_tls(url: str) -> tuple[str, dict[str, Any]]:
    """Move a URL's TLS options into settings that verify the server. By itself kombu accepts any certificate."""
    address, _, query = url.partition("?")
    options = dict(parse_qsl(query))
    given = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    if (
        given.get("ssl_cert_reqs", "required") not in ("required", "CERT_REQUIRED")
        or given.get("ssl_check_hostname", "true").lower() != "true"
    ):
        raise InputError(
            "The broker's certificate is always verified. In QAPLATFORM_BROKER_URL, leave out ssl_cert_reqs "
            "and ssl_check_hostname, and name its authority with ssl_ca_certs=FILE."
        )
    verified = {
        "ssl_cert_reqs": ssl.CERT_REQUIRED,
        "ssl_check_hostname": True,
        "ssl_include_verify_flags": [tls.VERIFY_FLAGS],
    }
    return f"{address}?{urlencode(options)}".removesuffix("?"), given | verified


def broker_settings(url: str, database: dict[str, str]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Celery's broker URL, transport options and TLS options."""
    if url:
        scheme, separator, rest = url.partition("://")
        url = scheme.lower().replace("valkey", "redis") + separator + rest
        url, tls_options = _with_verified_tls(url) if url.startswith("rediss://") else (url, {})
        return url, {"socket_timeout": 10}, tls_options
    for option in pq.Conninfo.get_defaults():
        # libpq still reads the dropped ones, sslmode above all, from the environment.
        if option.envvar and (name := option.keyword.decode()) in database and name not in KEPT_BY_PGMQ:
            os.environ[option.envvar.decode()] = database[name]
    transport_options = {
        "conn_string": make_conninfo("", **{key: database[key] for key in KEPT_BY_PGMQ if key in database}),
        "init_extension": False,
        "wait_time_seconds": 0,
        "visibility_timeout": 300,
        "pool_size": 4,
        "pool_timeout": 5,
    }
    return "pgmq://database", transport_options, {}
