import pytest

from tests.apps.trends.rows import Records


@pytest.fixture
def records(machine):
    return Records(machine)
