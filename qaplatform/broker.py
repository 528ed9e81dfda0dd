"""Where Celery's messages go: Valkey or Redis if a URL is given, else a queue in our own database."""

import os
from typing import Any

from psycopg import pq
from psycopg.conninfo import make_conninfo

# The pgmq client drops every other parameter, and puts its own default in place of a missing one.
KEPT_BY_PGMQ = ("host", "port", "dbname", "user", "password")


def broker_settings(url: str, database: dict[str, str]) -> tuple[str, dict[str, Any]]:
    """Celery's broker URL and transport options."""
    if url:
        return url.replace("valkey", "redis", 1) if url.startswith("valkey") else url, {"socket_timeout": 10}
    for option in pq.Conninfo.get_defaults():
        # libpq still reads the dropped ones, sslmode above all, from the environment.
        if option.envvar and (name := option.keyword.decode()) in database and name not in KEPT_BY_PGMQ:
            os.environ[option.envvar.decode()] = database[name]
    return "pgmq://database", {
        "conn_string": make_conninfo("", **{key: database[key] for key in KEPT_BY_PGMQ if key in database}),
        "init_extension": False,
        "wait_time_seconds": 0,
        "polling_interval": 0.1,
        "visibility_timeout": 300,
        "pool_size": 4,
        "pool_timeout": 5,
    }
