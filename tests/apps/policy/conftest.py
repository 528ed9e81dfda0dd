import pytest

from tests.apps.policy.department import Department


@pytest.fixture
def department(physicist, machine, run_jobs):
    return Department(physicist, machine, run_jobs)
