import pytest

from tests.apps.machine_qa.linac import Linac


@pytest.fixture
def linac(machine, physicist, run_jobs, request, monkeypatch):
    if "real_data" not in request.fixturenames:  # drawing takes longer than measuring
        for name in ("of_fence", "of_vmat", "of_ball"):
            monkeypatch.setattr(f"ml_engine.machine_tests.pictures.{name}", lambda *_: b"A picture")
    return Linac(machine, physicist, run_jobs)
