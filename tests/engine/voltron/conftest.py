import numpy as np
import pytest

from ml_engine.simulation.phantoms import small_phantom
from ml_engine.voltron.model import shipped_model


@pytest.fixture(scope="session")
def case():
    return small_phantom()


@pytest.fixture(scope="session")
def beam():
    return shipped_model().beam


@pytest.fixture
def rng():
    return np.random.default_rng(0)
