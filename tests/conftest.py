import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public files that cannot be committed."""
    if not (folder := os.environ.get("QAPLATFORM_REAL_DATA")):
        pytest.skip("QAPLATFORM_REAL_DATA is not set")
    return Path(folder)
