from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.delivery.model import Delivery
from ml_engine.errors import InputError
from ml_engine.gpr.inputs import ERROR_STEP, PIXEL_MM, FieldInput, field_input
from ml_engine.simulation.plans import simulate_plan


def square(side_mm, mu=100.0):
    jaws = np.tile(np.array([-1, 1, -1, 1]) * side_mm / 2, (2, 1))
    return Delivery(np.array([0, mu]), (), jaws, np.zeros(2), np.zeros(2))


@pytest.mark.parametrize("side_mm", [25, 100, 400])
def test_the_scale_is_physical_and_the_largest_field_fits(side_mm):
    assert field_input(square(side_mm)).planned.sum() / 255 * PIXEL_MM**2 == pytest.approx(side_mm**2)


@pytest.mark.parametrize("share, steps", [(1.0, 0), (1.03, 0.03 / ERROR_STEP), (0.5, -127)])
def test_delivery_errors_are_kept(share, steps):
    stored = field_input(square(100), square(100, 100 * share)).to_bytes()
    assert FieldInput.from_bytes(stored).error[128, 128] == steps


@given(st.integers(0, 10**6))
def test_bytes_are_small_and_lossless(seed):
    planned = simulate_plan(seed, beams=1).beams[0].delivery
    before = field_input(planned, replace(planned, mu=planned.mu * 0.99))
    after = FieldInput.from_bytes(data := before.to_bytes())
    assert (after.planned == before.planned).all() and (after.error == before.error).all()
    assert (after.peak_mu, after.total_mu) == (before.peak_mu, before.total_mu)
    assert len(data) < 25_000


def test_version_1_still_opens():
    stored = bytes.fromhex(
        "47505201000000000000594000000000000059407e0082007e008200785efbcfc0c0f01f09f3a061006998042d"
    )
    field = FieldInput.from_bytes(stored)
    assert (field.planned == 255).sum() == 16 and field.total_mu == 100 and field.error[128, 128] == 12


@given(st.data())
def test_damaged_bytes_raise_only_input_errors(data):
    stored = bytearray(field_input(square(50)).to_bytes())
    with pytest.raises(InputError):
        FieldInput.from_bytes(bytes(stored[: data.draw(st.integers(0, len(stored) - 1))]))
    stored[data.draw(st.integers(0, len(stored) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(InputError):
        FieldInput.from_bytes(bytes(stored))


def test_a_shut_field_has_no_input():
    with pytest.raises(InputError, match="no open area"):
        field_input(square(0))
