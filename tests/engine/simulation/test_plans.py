import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.delivery import fluence
from ml_engine.delivery.complexity import complexity
from ml_engine.delivery.mlc import MLCS, identify_mlc
from ml_engine.delivery.technique import technique
from ml_engine.errors import InputError
from ml_engine.simulation.plans import MODULATED, SEQUENCERS, simulate_plan


def test_a_seed_gives_one_plan():
    assert simulate_plan(7).fingerprint == simulate_plan(7).fingerprint != simulate_plan(8).fingerprint
    assert simulate_plan(7).uid == simulate_plan(7).uid != simulate_plan(8).uid


@given(
    st.integers(0, 10**9),
    st.sampled_from(list(SEQUENCERS)),
    st.sampled_from(list(MLCS)),
    st.floats(0, 1),
    st.none() | st.floats(10, 220),
)
def test_every_beam_is_deliverable(seed, kind, mlc, knob, size_mm):
    for beam in simulate_plan(seed, kind, mlc, knob, size_mm=size_mm, beams=2).beams:
        delivery = beam.delivery
        assert delivery.mu[0] == 0 and (np.diff(delivery.mu) >= 0).all() and delivery.total_mu > 5
        assert identify_mlc([layer.boundaries_mm for layer in delivery.layers]) == mlc
        assert all((layer.x2_mm >= layer.x1_mm).all() for layer in delivery.layers)
        assert fluence(delivery, 2.0).mu_mm2 > 0


@pytest.mark.parametrize("kind", ["static", "dynamic_wedge", *MODULATED])
def test_beams_are_recognised_as_their_technique(kind):
    assert {technique(beam.delivery) for beam in simulate_plan(1, kind).beams} == {kind}


@pytest.mark.parametrize("kind", MODULATED)
def test_complexity_costs_mu_and_narrows_apertures(kind):
    plain, hard = (simulate_plan(3, kind, complexity=knob, size_mm=120).beams[0] for knob in (0.1, 0.9))
    assert hard.delivery.total_mu > 1.5 * plain.delivery.total_mu
    assert complexity(hard.delivery)["mcs"] < 0.7 * complexity(plain.delivery)["mcs"]


@pytest.mark.parametrize(
    "options", [{"technique": "tomo"}, {"complexity": 2}, {"size_mm": 900}, {"mlc": "x"}]
)
def test_impossible_requests_are_refused(options):
    with pytest.raises(InputError):
        simulate_plan(0, **options)
