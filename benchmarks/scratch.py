"""An installation of a benchmark's own, so that it never touches real data."""

import os
from contextlib import suppress
from pathlib import Path

import django


def use_installation(folder: Path) -> None:
    for name in [name for name in os.environ if name.startswith(("QAPLATFORM_", "DATABASE_", "CELERY_"))]:
        del os.environ[name]
    os.environ.update(QAPLATFORM_DATA_DIR=str(folder), DJANGO_SETTINGS_MODULE="qaplatform.settings")
    os.environ["QAPLATFORM_BACKUP_AT"] = "off"
    django.setup()


def family(pid: int) -> list[int]:
    """The ids of the processes that this one has started, and theirs."""
    children = [
        int(one) for path in Path(f"/proc/{pid}/task").glob("*/children") for one in path.read_text().split()
    ]
    return [*children, *(one for child in children for one in family(child))]


def core_seconds() -> float:
    """The processor time so far of this process, the embedded database, and all that either has started."""
    from qaplatform import home

    server = int((home.data_dir() / "postgres/cluster/postmaster.pid").read_text().split()[0])
    ticks = 0
    for pid in (os.getpid(), *family(os.getpid()), server, *family(server)):
        with suppress(OSError):  # it has just ended, and then counts with its parent
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
