"""Plain helpers for tests."""

import psycopg

PASSWORD = "a long test password"


def owner_connection():
    """A superuser with triggers off: all that a tamperer could wish for."""
    from qaplatform import home

    options = "-c session_replication_role=replica"
    return psycopg.connect(**home.connection_parameters(owner=True), options=options, autocommit=True)
