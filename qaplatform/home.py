"""The installation's folder, and the secrets and addresses that follow from it."""

import contextlib
import hashlib
import os
import secrets
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_engine.errors import InputError

if TYPE_CHECKING:
    import psycopg

DATABASE = "qaplatform"
OWNER_ROLE = "qaplatform_owner"
APP_ROLE = "qaplatform_app"
CONNECT_TIMEOUT_S = 10


def data_dir() -> Path:
    if chosen := os.environ.get("QAPLATFORM_DATA_DIR"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/lib/qaplatform")
    return Path.home() / ".local/share/qaplatform"


def private_dir(*parts: str) -> Path:
    """A folder within the data folder, made if need be, that only its owner can read."""
    data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    kept = data_dir() / "secrets"
    if os.geteuid() == 0 and kept.exists() and (owner := kept.stat().st_uid):
        raise InputError(
            f"{data_dir()} belongs to user {owner}, who could not read what root wrote. Run this as that user."
        )
    folder = data_dir().joinpath(*parts)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def enter_demo() -> None:
    """Point this process and its children at a demo installation that shares nothing with the real one."""
    folder = data_dir() / "demo"
    private_dir()
    for name in list(os.environ):
        if name.startswith(("QAPLATFORM_", "DATABASE_", "CELERY_")):
            del os.environ[name]
    os.environ["QAPLATFORM_DATA_DIR"] = str(folder)
    (private_dir() / "is-demo").touch()


def is_demo() -> bool:
    """Whether this is the demo. A file in the data folder says so, so every command marks simulated data."""
    return (data_dir() / "is-demo").exists()


def configured(variable: str) -> str:
    """An environment variable, or the contents of the file that <variable>_FILE names."""
    path = os.environ.get(f"{variable}_FILE")
    return Path(path).read_text().strip() if path else os.environ.get(variable, "")


def secret(name: str) -> str:
    """The value of QAPLATFORM_<NAME>, else one generated once and kept in the data folder."""
    if value := configured(f"QAPLATFORM_{name.upper()}"):
        return value
    path = private_dir("secrets") / name
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".draft-") as draft:
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):  # another process got there first
                os.link(draft.name, path)
    return path.read_text().strip()


def replace_private(path: Path, text: str) -> None:
    """Write a small file for its owner alone, whole or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(text)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(path)


def kept_audit_head() -> str:
    """The audit chain's head as last seen, where the database's administrators cannot reach it."""
    path = data_dir() / "audit-head"
    return path.read_text().strip() if path.exists() else ""


def keep_audit_head(head: str) -> None:
    replace_private(private_dir() / "audit-head", head)


def pulse() -> None:
    """Show a container's health check that this process is doing its work."""
    if path := os.environ.get("QAPLATFORM_PULSE_FILE"):
        with contextlib.suppress(OSError):
            Path(path).touch()


def is_embedded() -> bool:
    """Whether the platform runs its own PostgreSQL, as it does without DATABASE_URL."""
    return not configured("DATABASE_URL")


def socket_dir() -> Path:
    # Not in the data folder: a socket's path is limited to 107 bytes.
    return Path("/tmp") / f"qaplatform-{hashlib.sha256(bytes(data_dir())).hexdigest()[:16]}"


def connection_parameters(*, owner: bool = False) -> dict[str, str]:
    """libpq parameters for the application's role, or for the role that owns the tables."""
    if is_embedded():
        return {
            "host": str(socket_dir()),
            "port": "5432",
            "dbname": DATABASE,
            "user": OWNER_ROLE if owner else APP_ROLE,
            "password": secret("database_owner_password" if owner else "database_password"),
        }
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    variable = "DATABASE_OWNER_URL" if owner and configured("DATABASE_OWNER_URL") else "DATABASE_URL"
    try:
        parameters = {"connect_timeout": CONNECT_TIMEOUT_S} | conninfo_to_dict(configured(variable))
    except ProgrammingError:  # its message would quote the password
        raise InputError(f"{variable} must read like postgresql://user:password@host/database") from None
    return {key: str(value) for key, value in parameters.items()}


def connect_as_owner(**options: Any) -> "psycopg.Connection[Any]":
    """Open a connection, apart from Django's, as the role that owns the tables."""
    import psycopg

    parameters: dict[str, Any] = connection_parameters(owner=True) | options
    return psycopg.connect(**parameters)
