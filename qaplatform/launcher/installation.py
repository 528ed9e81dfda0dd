"""Opens the installation: the database running, migrated, and holding the shipped models."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection, connections
from django.db.migrations.executor import MigrationExecutor

from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.launcher import postgres

GRANTS = """
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};
GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA public TO {role};
REVOKE UPDATE, DELETE ON audit_entry, audit_signature FROM {role};
REVOKE INSERT, UPDATE, DELETE ON audit_link, django_migrations FROM {role};
"""
QUEUE_GRANTS = "GRANT ALL ON SCHEMA pgmq TO {role}; GRANT ALL ON ALL TABLES IN SCHEMA pgmq TO {role};"


@contextmanager
def as_owner() -> Iterator[None]:
    """Use the role that owns the tables, which the running application never does."""
    owner = home.connection_parameters(owner=True)
    before = {key: connection.settings_dict[key] for key in ("USER", "PASSWORD")}
    connection.close()
    connection.settings_dict.update(USER=owner.get("user", ""), PASSWORD=owner.get("password", ""))
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict.update(before)


def _migrations_pending() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _lacks_queue() -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regnamespace('pgmq') IS NULL")
        return settings.CELERY_BROKER_URL.startswith("pgmq") and cursor.fetchone()[0]


def _is_ready() -> bool:
    with connection.cursor() as cursor:
        # Granting comes last, so an upgrade that was cut short is finished by the next start.
        cursor.execute(
            "SELECT bool_and(has_table_privilege(oid, 'SELECT')) FROM pg_class"
            " WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"
        )
        return bool(cursor.fetchone()[0]) and not _migrations_pending() and not _lacks_queue()


def migrate() -> None:
    role = connection.ops.quote_name(connection.settings_dict["USER"])
    has_own_role = home.connection_parameters(owner=True).get("user") != home.connection_parameters().get(
        "user"
    )
    with as_owner(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(hashtext('qaplatform.migrate'))")
        call_command("migrate", verbosity=0, skip_checks=True)
        if _lacks_queue():
            from pgmq.install import get_embedded_install_sql

            cursor.execute(
                get_embedded_install_sql() + (QUEUE_GRANTS.format(role=role) if has_own_role else "")
            )
        if has_own_role:
            cursor.execute(GRANTS.format(role=role))


@contextmanager
def opened() -> Iterator[postgres.Server | None]:
    """Call after ``django.setup()``. Yields the embedded server, if it is the one in use."""
    from apps.registry.services import register_shipped

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, hanging up stays ignored
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    with postgres.running() as server:
        try:
            connection.ensure_connection()
        except OperationalError as error:
            raise InputError(f"The database cannot be reached: {' '.join(str(error).split())}") from error
        try:
            if not _is_ready():
                migrate()
            register_shipped()
            yield server
        finally:
            connections.close_all()
