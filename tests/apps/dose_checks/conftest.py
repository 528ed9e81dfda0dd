import pytest

from tests.apps.dose_checks.ward import Ward


@pytest.fixture
def ward(physicist, machine, run_jobs):
    return Ward(physicist, machine, run_jobs)
