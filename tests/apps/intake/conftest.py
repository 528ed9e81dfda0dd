import pytest

from apps.intake import folders, services
from apps.intake.models import Folder
from ml_engine.simulation.log_files import save


@pytest.fixture
def night(tmp_path, machine, run_jobs, monkeypatch):
    """Adds files to the machine's watched folder and runs the job on it."""
    monkeypatch.setattr(folders, "SETTLE_S", 0)
    Folder.objects.create(path=str(tmp_path), machine=machine)

    def night(*files):
        for some in files:
            save(tmp_path, some)
        run = services.run_now(None)
        run_jobs(allow_failure=True)
        run.refresh_from_db()
        return run

    return night


@pytest.fixture
def admin_client(client, make_user):
    client.force_login(make_user("admin", "administrator"))
    return client
