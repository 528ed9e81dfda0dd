from functools import partial

import pytest
import torch

from ml_engine.gpr.simulated import OTHER_CLINIC, measured_plan, measured_plans


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Networks this small run no quicker on more, and far slower when the cores are shared."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def examples():
    """One field for each of 70 patients, in a clinic that the starter has not seen."""
    simulate = partial(
        measured_plan, portal=OTHER_CLINIC, beams=1, mlc="millennium120", kind="sliding_window"
    )
    return measured_plans(simulate, range(30_000_000, 30_000_070))
