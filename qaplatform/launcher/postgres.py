"""The embedded PostgreSQL server. It runs while any command needs it."""

import fcntl
import os
import pwd
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.launcher import binaries

START_WAIT_S = 600
MAX_LOG_BYTES = 10 * 2**20
OPTIONS = {
    "listen_addresses": "",
    "port": "5432",
    "shared_buffers": "512MB",
    "work_mem": "32MB",
    "random_page_cost": "1.1",
    "max_connections": "200",
    "jit": "off",  # compiling costs more than any of our queries
    # Statements and error details can hold patient identifiers.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
}


def _is_running() -> bool:
    """Whether the socket answers. A pid file could name a process that merely reuses the number."""
    address = f"host={home.socket_dir()} port=5432 dbname=postgres".encode()
    deadline_s = time.monotonic() + START_WAIT_S
    while (status := psycopg.pq.PGconn.ping(address)) == psycopg.pq.Ping.REJECT:  # recovering, or stopping
        if time.monotonic() > deadline_s:
            break
        time.sleep(0.2)
    return status == psycopg.pq.Ping.OK


def _rotate_log() -> None:
    """Move a long log's end to server.log.1. The server holds the file open, so it is emptied in place."""
    path = home.data_dir() / "postgres/server.log"
    # Under root the folder is another account's, so a link in it is not followed.
    with suppress(OSError), os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as log:
        if log.seek(0, os.SEEK_END) > MAX_LOG_BYTES:
            log.seek(-MAX_LOG_BYTES, os.SEEK_END)
            end = log.read(MAX_LOG_BYTES).decode(errors="replace")
            log.truncate(0)  # first, since the disk may be full
            home.replace_private(path.with_name("server.log.1"), end)


class Server:
    def __init__(self, oldest_major: int = binaries.OLDEST_MAJOR) -> None:
        self.folder = home.private_dir("postgres")
        self.cluster = self.folder / "cluster"
        version = self.cluster / "PG_VERSION"
        self.programs = (
            binaries.exactly(int(version.read_text())) if version.exists() else binaries.newest(oldest_major)
        )
        self.account = self._unprivileged_account() if os.geteuid() == 0 else None

    def _unprivileged_account(self) -> pwd.struct_passwd:
        if uid := self.folder.stat().st_uid:
            return pwd.getpwuid(uid)
        accounts = {account.pw_name: account for account in pwd.getpwall()}
        return accounts.get("postgres") or accounts["nobody"]

    def _own(self, path: Path) -> None:
        if self.account:
            os.chown(path, self.account.pw_uid, self.account.pw_gid, follow_symlinks=False)

    def _run(self, program: str, *arguments: str, check: bool = True) -> bool:
        """Run one of PostgreSQL's programs. ``{}`` in an argument stands for the server's folder."""
        # The unprivileged account may be unable to pass through the folders above; an open handle can.
        handle = os.open(self.folder, os.O_RDONLY)
        folder = f"/proc/self/fd/{handle}" if self.account else str(self.folder)
        identity: dict[str, Any] = {}
        if self.account:
            identity = {"user": self.account.pw_uid, "group": self.account.pw_gid, "extra_groups": []}
        try:
            done = subprocess.run(
                [self.programs / program, *(argument.replace("{}", folder) for argument in arguments)],
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                pass_fds=[handle] if self.account else [],
                start_new_session=True,  # Ctrl-C must stop the workers before their database
                **identity,
            )
        finally:
            os.close(handle)
        if check and done.returncode:
            said = (program == "pg_ctl" and self._last_fatal_error()) or " ".join(done.stderr.split())
            raise InputError(f"PostgreSQL's {program} failed: {said} Its log is in {self.folder}.")
        return done.returncode == 0

    def _last_fatal_error(self) -> str:
        with suppress(OSError), (self.folder / "server.log").open(errors="replace") as log:
            fatal = [line for line in deque(log, 10) if "FATAL:" in line or "PANIC:" in line]
            return " ".join(fatal[-1].split()) + "." if fatal else ""
        return ""

    def _create_cluster(self) -> None:
        # Built under another name, so that an interrupted first start leaves no half-made cluster.
        shutil.rmtree(self.folder / "draft", ignore_errors=True)
        password = self.folder / "password"
        password.write_text(home.connection_parameters(owner=True)["password"])
        self._own(self.folder)
        self._own(password)
        self._run(
            "initdb",
            "--pgdata={}/draft",
            f"--username={home.OWNER_ROLE}",
            "--pwfile={}/password",
            "--auth=scram-sha-256",
            "--data-checksums",
            "--encoding=UTF8",
            "--locale=C",
            f"--lc-ctype={'en_US.UTF-8' if os.uname().sysname == 'Darwin' else 'C.UTF-8'}",
        )
        password.unlink()
        (self.folder / "draft").rename(self.cluster)

    def _create_database(self) -> None:
        with home.connect_as_owner(dbname="postgres", autocommit=True) as connection:
            if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s", [home.APP_ROLE]).rowcount:
                create = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}")
                password = home.connection_parameters()["password"]
                connection.execute(create.format(sql.Identifier(home.APP_ROLE), password))
            if not connection.execute("SELECT FROM pg_database WHERE datname = %s", [home.DATABASE]).rowcount:
                connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(home.DATABASE)))

    def _make_socket_dir(self) -> None:
        sockets = home.socket_dir()
        sockets.mkdir(mode=0o700, exist_ok=True)
        ours = {os.geteuid(), self.account.pw_uid} if self.account else {os.geteuid()}
        if sockets.is_symlink() or sockets.stat().st_uid not in ours:
            raise InputError(f"{sockets} belongs to someone else. Remove it and start again.")
        self._own(sockets)

    def start(self) -> None:
        if _is_running():
            return
        if not self.cluster.exists():
            self._create_cluster()
        self._make_socket_dir()
        options = OPTIONS | {"unix_socket_directories": str(home.socket_dir())}
        flags = " ".join(f"-c {name}={value}" for name, value in options.items())
        self._run(
            "pg_ctl",
            "start",
            "--pgdata={}/cluster",
            "--log={}/server.log",
            f"--timeout={START_WAIT_S}",
            "-o",
            flags,
        )
        self._create_database()

    def stop(self) -> None:
        if self._run("pg_ctl", "stop", "--pgdata={}/cluster", "--mode=fast", check=False):
            shutil.rmtree(home.socket_dir(), ignore_errors=True)


@contextmanager
def _taking_turns() -> Iterator[None]:
    with (home.private_dir("locks") / "postgres-control").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def running(oldest_major: int = binaries.OLDEST_MAJOR) -> Iterator[None]:
    """Keep the embedded server up. The last process to leave stops it. With DATABASE_URL, do nothing."""
    if not home.is_embedded():
        yield
        return
    with (home.private_dir("locks") / "postgres-users").open("w") as users:
        with _taking_turns():
            fcntl.flock(users, fcntl.LOCK_SH)
            _rotate_log()
            server = Server(oldest_major)
            server.start()
        try:
            yield
        finally:
            with _taking_turns():
                try:
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    pass
                else:
                    server.stop()
                fcntl.flock(users, fcntl.LOCK_UN)


def revive(*, is_answering: bool = False) -> None:
    """Inside ``running``, keep the embedded server's log short, and start it again if it has died.

    Asking forks a process, so a caller whose own connection ``is_answering`` says so.
    """
    if not home.is_embedded():
        return
    _rotate_log()
    if not (is_answering or _is_running()):
        try:
            with _taking_turns():
                Server().start()
        except (InputError, OSError, psycopg.OperationalError) as error:
            print(error, file=sys.stderr)
