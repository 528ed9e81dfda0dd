"""Loading a dump with other client programs than the server's own."""

import tempfile

import pytest

from apps.operations import dumps
from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.launcher import binaries
from tests.support import owner_connection


@pytest.fixture
def dump(db, monkeypatch, tmp_path):
    """Of a database with one table, which is then dropped. The owner's connections go to that database."""
    with owner_connection() as owner, monkeypatch.context() as patch, tempfile.TemporaryFile() as file:
        owner.execute("DROP DATABASE IF EXISTS spare")
        owner.execute("CREATE DATABASE spare")
        patch.setattr(home, "DATABASE", "spare")
        with home.connect_as_owner(autocommit=True) as spare:
            spare.execute("CREATE TABLE notes AS SELECT 'SET transaction_timeout = 0;' AS words")
            with dumps.snapshot() as database:
                database.dump(file, tmp_path)
            spare.execute("DROP TABLE notes")
        yield file, database.major


def clients(monkeypatch, tmp_path, major, *scripts):
    """Simulated versions of pg_restore, oldest first: shell scripts around the real one."""
    real, found = next(binaries.clients("pg_restore", major)), []
    for later, script in enumerate(scripts):
        (folder := tmp_path / str(later)).mkdir()
        (folder / "psql").symlink_to(real.with_name("psql"))
        (folder / "pg_restore").write_text(f"#!/bin/sh\n{script.format(real=real)}\n")
        (folder / "pg_restore").chmod(0o755)
        found.append((99 + later, folder))
    monkeypatch.setattr(binaries, "_installed", lambda program: found)


def test_a_newer_clients_dump_loads_into_the_server_that_it_was_made_of(dump, monkeypatch, tmp_path):
    too_old = "echo 'unsupported version (1.16) in file header' >&2; exit 1"
    newer = "printf '%s\\n' -- 'SET transaction_timeout = 0;'; exec {real} \"$@\""
    clients(monkeypatch, tmp_path, dump[1], too_old, newer)
    dumps.load(*dump)
    with dumps.snapshot() as database:
        assert database.column("SELECT words FROM notes") == ["SET transaction_timeout = 0;"]


@pytest.mark.parametrize("ending", ["echo 'SELECT 1/0;'", '[ "$1" = --list ]'], ids=["psql", "pg_restore"])
def test_nothing_is_committed_when_either_program_fails_at_the_end(dump, monkeypatch, tmp_path, ending):
    clients(monkeypatch, tmp_path, dump[1], f'{{real}} "$@"; {ending}')
    with pytest.raises(InputError, match="failed"):
        dumps.load(*dump)
    with dumps.snapshot() as database:
        assert database.tables() == []
