import pytest

from tests.apps.machine_qa.linac import Linac


@pytest.fixture
def linac(machine, physicist, run_jobs):
    return Linac(machine, physicist, run_jobs)
