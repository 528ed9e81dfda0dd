import io

import pytest

from apps.dose import services
from apps.dose.models import Case
from apps.dose.services import geometries, setups
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.phantoms import small_phantom


@pytest.fixture(autouse=True)
def brief_optimiser(monkeypatch):
    """These tests follow a dose through the site, and the engine's tests judge how good it is."""
    for name in ("STEPS", "STEPS_WITH_DVH_GOALS"):
        monkeypatch.setattr(f"ml_engine.voltron.physics.{name}", (10,))


@pytest.fixture(scope="session")
def export():
    return CaseExport(small_phantom(), "P-1", "<b>Simulated</b>")


@pytest.fixture(scope="session")
def planned_gy(export):
    """Stands for a planning system's dose: the prescription in the target, and 20 Gy in the rest."""
    return 20.0 * export.case.patient_mask + 40.0 * export.case.target_mask


@pytest.fixture
def upload(physicist, run_jobs):
    def send(files):
        outcome = services.upload(physicist, [(name, io.BytesIO(data)) for name, data in files.items()])
        run_jobs()
        outcome.cases = Case.objects.in_bulk(outcome.cases)
        return outcome

    return send


@pytest.fixture
def confirmed(upload, physicist, run_jobs):
    def make(files):
        (case,) = upload(files).cases.values()
        geometries.confirm(physicist, case, setups.suggested_wishes(case))
        run_jobs()
        case.refresh_from_db()
        return case

    return make
