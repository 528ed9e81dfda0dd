from pathlib import Path

import pytest
from django.core.files.storage import default_storage

from apps.files import services as files
from apps.operations import archive

MANIFEST = archive.Manifest("0.1.0", "2026-03-02", 15, "", [], {})
committed = pytest.mark.django_db(transaction=True)  # pg_dump sees nothing else


def stored(content):
    sha256 = files.store(content).sha256
    return sha256, Path(default_storage.path(files.storage_name(sha256)))
