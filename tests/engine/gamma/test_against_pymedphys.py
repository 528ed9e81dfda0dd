import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from benchmarks.gamma import peer_rate
from ml_engine.criteria import Criteria
from ml_engine.gamma import pass_rate


@pytest.mark.parametrize(
    "criteria", [Criteria(3, 2), Criteria(2, 2), Criteria(2, 2, 20, local=True)], ids=str
)
@pytest.mark.parametrize(("shape", "spacing_mm"), [((2000,), [0.5]), ((60, 50), [1.0, 2.0])])
def test_simulated_doses(shape, spacing_mm, criteria):
    rng = np.random.default_rng(0)
    reference = gaussian_filter(rng.random(shape) ** 4, 5)
    evaluated = {1: 1.07, 2: 1.04}[len(shape)] * shift(reference, 0.8, order=1, mode="nearest")
    ours = pass_rate(reference, evaluated, spacing_mm, criteria)
    assert 20 < ours < 99
    assert ours == pytest.approx(peer_rate(reference, evaluated, spacing_mm, criteria, steps=20), abs=0.5)


def test_two_plans_of_tg119(real_data):
    folder = real_data / "dose/test"
    spacing_mm = np.load(folder / "TG119.npz")["spacing_mm"]
    doses = [np.load(folder / f"TG119_{plan}.npz")["dose_gy"].astype(float) for plan in ("C0", "C1")]
    hottest = np.unravel_index(doses[0].argmax(), doses[0].shape)
    box = tuple(slice(index - 8, index + 8) for index in hottest)
    comparison = (doses[0][box], doses[1][box], spacing_mm, Criteria(3, 3))
    # A sampled search can only miss matches, so the peer's rate is the lower one.
    assert 0 <= pass_rate(*comparison) - peer_rate(*comparison, steps=15) <= 0.5
