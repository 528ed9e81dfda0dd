"""The database's part in a backup, through pg_dump and pg_restore.

This is plain SQL, since before an upgrade the tables are those of an earlier release. It uses the owner's role
where that is known; the application's is enough to back up.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from apps.files.storage import need_room
from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.launcher import binaries

# Logins and heartbeats would be untrue elsewhere. So would the broker's messages, which the sweeper sends again.
LEFT_EMPTY = ("core_submission", "django_session", "jobs_worker")
CHUNK_BYTES = 2**20


class Snapshot:
    """The database at one instant, while others go on writing to it."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self.major = connection.info.server_version // 10_000

    def column(self, query: Any) -> list[Any]:
        return [value for (value,) in self._connection.execute(query)]

    def tables(self) -> list[str]:
        return self.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")

    def rows(self) -> dict[str, int]:
        count = sql.SQL("SELECT count(*) FROM {}")
        tables = [table for table in self.tables() if table not in LEFT_EMPTY]
        return {table: self.column(count.format(sql.Identifier(table)))[0] for table in tables}

    def migrations(self) -> list[str]:
        return self.column("SELECT app || '.' || name FROM django_migrations ORDER BY 1")

    def audit_head(self) -> str:
        return "".join(
            self.column("SELECT sequence || ':' || digest FROM audit_link ORDER BY sequence DESC LIMIT 1")
        )

    def originals(self) -> list[str]:
        return self.column("SELECT sha256 FROM files_storedfile ORDER BY 1")

    def dump(self, file: IO[bytes], folder: Path) -> None:
        (name,) = self.column("SELECT pg_export_snapshot()")
        options = ["--format=custom", "--compress=1", f"--snapshot={name}", "--exclude-schema=pgmq"]
        options += [f"--exclude-table-data={table}" for table in LEFT_EMPTY]
        with _running("pg_dump", self.major, options, stdout=subprocess.PIPE) as process:
            while chunk := process.stdout.read(CHUNK_BYTES):
                need_room(folder, len(chunk))
                file.write(chunk)


@contextmanager
def snapshot() -> Iterator[Snapshot]:
    parameters: dict[str, Any] = home.connection_parameters(owner=True)
    with psycopg.connect(**parameters) as connection:
        connection.isolation_level, connection.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
        yield Snapshot(connection)


@contextmanager
def _running(program: str, major: int, options: list[str], **pipes: Any) -> Iterator[Any]:
    parameters = home.connection_parameters(owner=True)
    password = (
        {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    )  # hidden from ps
    command = [
        str(binaries.client(program, major)),
        "--no-password",
        "--no-owner",
        "--no-privileges",
        *options,
    ]
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        with subprocess.Popen(
            [*command, f"--dbname={make_conninfo('', **parameters)}"],
            env=os.environ | password,
            stderr=said,
            **pipes,
        ) as process:
            yield process
        if process.returncode:
            said.seek(0)
            raise InputError(f"{program} failed: {said.readline().strip()}")  # later lines can quote a row


def load(dump: IO[bytes], major: int) -> None:
    """Into an empty database, whole or not at all."""
    options = ["--single-transaction", "--no-comments"]
    # If it stops reading, its own message says why.
    with (
        _running("pg_restore", major, options, stdin=subprocess.PIPE) as process,
        suppress(BrokenPipeError),
        process.stdin,
    ):
        shutil.copyfileobj(dump, process.stdin)
