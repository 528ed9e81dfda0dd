"""Triggers and locks, for the rules that PostgreSQL enforces."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from zoneinfo import ZoneInfo

import pgtrigger
from django.db import Error, connection
from django.db.models import DateTimeField, F, Func, Value


def append_only() -> list[pgtrigger.Trigger]:
    """The ``Meta.triggers`` of a table whose rows can be added, but never changed or removed."""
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
    """A trigger that keeps these columns at the values that they were first given."""
    return pgtrigger.ReadOnly(name="frozen", fields=list(columns))


def lock(*names: str) -> None:
    """Wait for named locks, in the order given, and hold them until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_advisory_xact_lock(hashtextextended(n, 0)) FROM unnest(%s::text[]) n", [list(names)]
        )


@contextmanager
def holding(name: str, *, wait: bool = True) -> Iterator[bool]:
    """Hold a named lock through any number of transactions, and say whether it was had.

    PostgreSQL frees it by itself when this process dies.
    """
    with connection.cursor() as cursor:
        function = "pg_advisory_lock" if wait else "pg_try_advisory_lock"
        cursor.execute(f"SELECT {function}(hashtextextended(%s, 0))", [name])
        is_held = wait or cursor.fetchone()[0]
    try:
        yield is_held
    finally:
        if is_held:
            with suppress(Error), connection.cursor() as cursor:  # a lost connection has let go already
                cursor.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", [name])


def same_clock_time(column: str, old: ZoneInfo, new: ZoneInfo) -> Func:
    """An expression that moves a stored time so that it reads in the new zone as it did in the old."""
    on_clock = Func(Value(old.key), F(column), function="timezone", output_field=DateTimeField())
    return Func(Value(new.key), on_clock, function="timezone", output_field=DateTimeField())
