import pytest

from qaplatform import home


@pytest.fixture(autouse=True)
def own_folders(settings, tmp_path):
    settings.BACKUP_DIR = tmp_path / "backups"
    head = home.data_dir() / "audit-head"
    head.unlink(missing_ok=True)
    yield
    head.unlink(missing_ok=True)
