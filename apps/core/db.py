"""Rules that PostgreSQL holds for us."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pgtrigger
from django.db import Error, connection


def append_only() -> list[pgtrigger.Trigger]:
    """For ``Meta.triggers``: rows can be added, but never changed or removed."""
    return [
        pgtrigger.Trigger(
            name="append_only",
            when=pgtrigger.Before,
            operation=pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate,
            level=pgtrigger.Statement,
            func="RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only';",
        )
    ]


def frozen(*columns: str) -> pgtrigger.Trigger:
    """For ``Meta.triggers``: these columns keep the values they were given."""
    return pgtrigger.ReadOnly(name="frozen", fields=list(columns))


def lock(*names: str) -> None:
    """Wait for named locks, in the order given, and hold them until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_advisory_xact_lock(hashtextextended(n, 0)) FROM unnest(%s::text[]) n", [list(names)]
        )


@contextmanager
def holding(name: str) -> Iterator[None]:
    """Wait for a named lock, and hold it through any number of transactions."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(hashtextextended(%s, 0))", [name])
    try:
        yield
    finally:
        with suppress(Error), connection.cursor() as cursor:  # a lost connection has let go already
            cursor.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", [name])
