"""The installation's folder, and the secrets and addresses that follow from it."""

import contextlib
import hashlib
import os
import secrets
import tempfile
from pathlib import Path

DATABASE = "qaplatform"
OWNER_ROLE = "qaplatform_owner"
APP_ROLE = "qaplatform_app"


def data_dir() -> Path:
    if chosen := os.environ.get("QAPLATFORM_DATA_DIR"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/lib/qaplatform")
    return Path.home() / ".local/share/qaplatform"


def private_dir(*parts: str) -> Path:
    data_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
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
    os.environ.update(QAPLATFORM_DATA_DIR=str(folder), QAPLATFORM_DEMO="1")


def secret(name: str) -> str:
    """The value of QAPLATFORM_<NAME>, else one generated once and kept in the data folder."""
    if given := os.environ.get(f"QAPLATFORM_{name.upper()}"):
        return given
    path = private_dir("secrets") / name
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):  # another process got there first
                os.link(draft.name, path)
    return path.read_text().strip()


def is_embedded() -> bool:
    return not os.environ.get("DATABASE_URL")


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
    from psycopg.conninfo import conninfo_to_dict

    url = (owner and os.environ.get("DATABASE_OWNER_URL")) or os.environ["DATABASE_URL"]
    return {key: str(value) for key, value in conninfo_to_dict(url).items()}
