"""Marks a database whose restore has begun and has not passed its checks. Every host sees the mark."""

from dataclasses import dataclass

from qaplatform import home

TABLE = "unfinished_restore"


@dataclass(frozen=True)
class Mark:
    backup: str
    rows_compared: bool = False


def read() -> Mark | None:
    with home.connect_as_owner() as connection:
        if connection.execute("SELECT WHERE to_regclass(%s) IS NULL", [TABLE]).rowcount:
            return None
        return Mark(*next(connection.execute(f"SELECT backup, rows_compared FROM {TABLE}")))


def write(mark: Mark) -> None:
    with home.connect_as_owner() as connection:
        connection.execute(f"DROP TABLE IF EXISTS {TABLE}")
        connection.execute(f"CREATE TABLE {TABLE} (backup text, rows_compared boolean)")
        connection.execute(f"GRANT SELECT ON {TABLE} TO PUBLIC")  # for hosts without the owner's password
        connection.execute(f"INSERT INTO {TABLE} VALUES (%s, %s)", [mark.backup, mark.rows_compared])


def remove() -> None:
    with home.connect_as_owner() as connection:
        connection.execute(f"DROP TABLE {TABLE}")
