import pytest

from tests.apps.dose_checks.ward import Ward


@pytest.fixture
def ward(send, run_dose_jobs, physicist, machine):
    return Ward(send, run_dose_jobs, physicist, machine)
