"""The database's part in a backup, through pg_dump, pg_restore and psql.

This is plain SQL, since before an upgrade the tables are those of an earlier release. It uses the owner's role
where that is known; the application's is enough to back up.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from apps.files.storage import require_free_space
from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.launcher import binaries, restore_mark

# Logins and heartbeats would be untrue elsewhere. So would the broker's messages, which the sweeper sends again.
LEFT_EMPTY = ("core_submission", "django_session", "jobs_worker")
CHUNK_BYTES = 2**20
ANY_OWNER = ["--no-owner", "--no-privileges"]
# pg_restore begins every script with this from version 17, and an older server refuses it.
NEWER_SETTING = b"\nSET transaction_timeout = 0;"


class Snapshot:
    """The database at one instant, while others go on writing to it."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self.major = connection.info.server_version // 10_000

    def column(self, query: Any) -> list[Any]:
        return [value for (value,) in self._connection.execute(query)]

    def tables(self) -> list[str]:
        found = self.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
        return [table for table in found if table != restore_mark.TABLE]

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

    def earlier_backups(self) -> list[dict[str, Any]]:
        """The details of each backup that wrote a file, in the order in which they were made."""
        return self.column(
            "SELECT details FROM operations_chore WHERE kind = 'backup' AND details ? 'path' ORDER BY id"
        )

    def dump(self, file: IO[bytes], folder: Path) -> None:
        (name,) = self.column("SELECT pg_export_snapshot()")
        options = ["--format=custom", "--compress=1", f"--snapshot={name}", "--exclude-schema=pgmq"]
        options += [f"--exclude-table-data={table}" for table in LEFT_EMPTY]
        program = next(binaries.clients("pg_dump", self.major))
        with _connected(program, [*ANY_OWNER, *options], stdout=subprocess.PIPE) as process:
            while chunk := process.stdout.read(CHUNK_BYTES):
                require_free_space(folder, len(chunk))
                file.write(chunk)


@contextmanager
def snapshot() -> Iterator[Snapshot]:
    """Open a read-only view of the database at this instant."""
    with home.connect_as_owner() as connection:
        connection.isolation_level, connection.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
        yield Snapshot(connection)


@contextmanager
def _running(program: Path, options: list[str], **popen: Any) -> Iterator[Any]:
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        with subprocess.Popen([program, *options], stderr=said, **popen) as process:
            yield process
        if process.returncode:
            said.seek(0)  # lines after the first can quote a row
            raise InputError(f"{program.name} failed: {said.readline().strip()}")


def _connected(program: Path, options: list[str], **pipes: Any) -> AbstractContextManager[Any]:
    parameters, environment = home.connection_parameters(owner=True), dict(os.environ)
    if "password" in parameters:
        environment["PGPASSWORD"] = parameters.pop("password")  # hidden from ps
    connection = ["--no-password", f"--dbname={make_conninfo('', **parameters)}"]
    return _running(program, [*connection, *options], env=environment, **pipes)


def _rewound(file: IO[bytes]) -> IO[bytes]:
    """Rewind the file for a child process, which sees the handle's position and not Python's."""
    file.flush()
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return file


def _reader_of(dump: IO[bytes], major: int) -> Path:
    """Find a pg_restore that can read this dump. The server's own cannot, if a newer pg_dump wrote it."""
    for program in binaries.clients("pg_restore", major):
        if subprocess.run([program, "--list"], stdin=_rewound(dump), capture_output=True).returncode == 0:
            return program
    raise InputError("no pg_restore here can read its database; install PostgreSQL's newest client programs")


def load(dump: IO[bytes], major: int) -> None:
    """Load a dump into an empty database, whole or not at all, with clients of the server's version or later."""
    reader = _reader_of(dump, major)
    loading = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", f"--output={os.devnull}"]
    with (
        _connected(reader.with_name("psql"), loading, stdin=subprocess.PIPE) as psql,
        suppress(BrokenPipeError),  # if it stops reading, its own message says why
        psql.stdin,
    ):
        psql.stdin.write(b"BEGIN;\n")
        options = [*ANY_OWNER, "--no-comments", "--file=-"]
        with _running(reader, options, stdin=_rewound(dump), stdout=subprocess.PIPE) as script:
            psql.stdin.write(script.stdout.read(CHUNK_BYTES).replace(NEWER_SETTING, b"", 1))
            shutil.copyfileobj(script.stdout, psql.stdin)
        psql.stdin.write(b"COMMIT;\n")  # never reached if the script failed, or this process was killed
