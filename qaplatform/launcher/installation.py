"""Opens the installation: the database running, migrated, and holding the shipped models."""

import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection, connections
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from ml_engine.errors import InputError
from qaplatform import RELEASE, home
from qaplatform.console import cause, progress_printer
from qaplatform.launcher import postgres, restore_mark

GRANTS = """
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};
GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA public TO {role};
REVOKE UPDATE, DELETE ON audit_entry, audit_signature FROM {role};
REVOKE INSERT, UPDATE, DELETE ON audit_link, django_migrations FROM {role};
REVOKE ALL ON FUNCTION audit_seal() FROM PUBLIC;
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


def _query_value(query: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0]


def unknown_migrations(applied: Iterable[str]) -> set[str]:
    """The applied migrations that this release does not have, and so a later one made."""
    ours = MigrationLoader(None).disk_migrations
    replaced = [key for migration in ours.values() for key in migration.replaces]
    return set(applied) - {".".join(key) for key in [*ours, *replaced]}


def _migrations_pending() -> bool:
    executor = MigrationExecutor(connection)
    if unknown := unknown_migrations(".".join(key) for key in executor.loader.applied_migrations):
        raise InputError(
            f"The database belongs to a later release than {RELEASE} (it has {min(unknown)}). "
            "Install that release, or restore the backup that was made before the upgrade."
        )
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _lacks_queue() -> bool:
    return settings.CELERY_BROKER_URL.startswith("pgmq") and _query_value(
        "SELECT to_regnamespace('pgmq') IS NULL"
    )


def _is_ready() -> bool:
    # Granting comes last, so an upgrade that was cut short is finished by the next start.
    is_granted = _query_value(
        "SELECT bool_and(has_table_privilege(oid, 'SELECT')) FROM pg_class"
        " WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"
    )
    return bool(is_granted) and not _migrations_pending() and not _lacks_queue()


@contextmanager
def changing() -> Iterator[None]:
    """Hold the lock that lets only one process at a time upgrade or restore."""
    with home.connect_as_owner(autocommit=True) as holder:
        holder.execute("SELECT pg_advisory_lock(hashtext('qaplatform.migrate'))")
        try:
            yield
        finally:
            connections.close_all()


def _refuse_unfinished_restore() -> None:
    if mark := restore_mark.read():
        raise InputError(
            f"The restore of {mark.backup} has not finished, so its data is unchecked. "
            "If it is no longer running, run the same restore again."
        )


def _refuse_while_running() -> None:
    from apps.jobs.selectors import SILENT_AFTER

    query = f"SELECT count(*) FROM jobs_worker WHERE greatest(now() - seen_at, seen_at - now()) < '{SILENT_AFTER}'"
    deadline_s = time.monotonic() + SILENT_AFTER.total_seconds() + 1  # one that was killed says nothing
    while _query_value(query):
        if time.monotonic() > deadline_s:
            raise InputError("The earlier release is still running. Stop it, then start this one.")
        time.sleep(0.5)


def _prepare_upgrade() -> None:
    """Back up, if there is anything to change and anything to lose."""
    from apps.operations import backups

    with as_owner():
        is_pending = _migrations_pending()
        if not _query_value("SELECT has_schema_privilege('public', 'CREATE')"):
            raise InputError(
                f"The database is not ready for release {RELEASE}. "
                "Run `qaplatform upgrade` with DATABASE_OWNER_URL set to the role that owns it."
            )
        has_trail = _query_value("SELECT to_regclass('audit_entry') IS NOT NULL")
        if not (is_pending and has_trail and _query_value("SELECT EXISTS (SELECT FROM audit_entry)")):
            return
        _refuse_while_running()
    try:
        made = backups.make_in_folder(backups.BEFORE_UPGRADE, progress_printer())
    except (InputError, OSError) as error:
        raise InputError(
            f"Nothing was upgraded, because the backup to {settings.BACKUP_DIR} failed: {cause(error)}"
        ) from error
    if made.lost:
        print(f"The backup lacks {len(made.lost):,} missing or damaged originals.", file=sys.stderr)
    print(f"Backed up to {made.path}. Upgrading to release {RELEASE}.", file=sys.stderr)


def migrate() -> None:
    """Apply the migrations, install the queue if it is needed, and grant the application's role its rights."""
    role = connection.ops.quote_name(connection.settings_dict["USER"])
    has_own_role = home.connection_parameters(owner=True).get("user") != home.connection_parameters().get(
        "user"
    )
    with as_owner(), connection.cursor() as cursor:
        call_command("migrate", verbosity=0, skip_checks=True)
        if _lacks_queue():
            from pgmq.install import get_embedded_install_sql

            cursor.execute(
                get_embedded_install_sql() + (QUEUE_GRANTS.format(role=role) if has_own_role else "")
            )
        if has_own_role:
            cursor.execute(GRANTS.format(role=role))


@contextmanager
def opened() -> Iterator[None]:
    """Keep the database running and up to date inside the block. Call it after ``django.setup()``."""
    from apps.operations.checker import keep_head
    from apps.registry.services import register_shipped
    from apps.trends.services import keep_earlier_signed_months

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, hanging up stays ignored
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    home.private_dir()
    with postgres.running():
        try:
            _refuse_unfinished_restore()
            if not _is_ready():
                with changing():
                    _refuse_unfinished_restore()  # one may have held the lock
                    _prepare_upgrade()
                    migrate()
            register_shipped()
            keep_earlier_signed_months()
            yield
            with suppress(DatabaseError, OSError):  # the next command or tick keeps it
                keep_head()
        finally:
            connections.close_all()
