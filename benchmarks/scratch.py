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
