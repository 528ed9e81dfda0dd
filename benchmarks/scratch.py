"""An installation of a benchmark's own, so that it never touches real data."""

import os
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
