import numpy as np
import pytest

from ml_engine.simulation.phantoms import small_phantom
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.presets import default_preset


@pytest.fixture(scope="session")
def case():
    return small_phantom()


@pytest.fixture(scope="session")
def narrow():
    """The default networks, as small as they can be. Untrained, they correct nothing."""
    return DoseModel.untrained("Narrow", default_preset(width=8, patch=16)).to_bundle()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
