import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.delivery.maps import Fluence, FluenceGrid
from ml_engine.patient.grid import Grid, cubic, linear

SOURCE = Grid((7, 8, 9), (2, 3, 4), (0, -5, 1))


def sampled(function, grid):
    return function(*np.ix_(*map(grid.axis_mm, range(3))))


@given(st.tuples(*[st.floats(0, 2)] * 3))
def test_cubic_interpolation_is_exact_on_a_parabola_where_straight_lines_are_not(shift_mm):
    def parabola(z, y, x):
        return z**2 - 2 * y**2 + x * y + 3 * x

    target = Grid((4, 5, 6), (1.5, 2.5, 3.3), tuple(np.add((2, -2, 5), shift_mm)))
    values, true = sampled(parabola, SOURCE), sampled(parabola, target)
    assert cubic(values, SOURCE, target) == pytest.approx(true, abs=1e-3)
    assert abs(linear(values, SOURCE, target) - true).max() > 1


def test_cubic_interpolation_keeps_the_voxels_and_holds_the_edge(rng):
    values = rng.random(SOURCE.shape)
    wider = Grid((11, 12, 13), SOURCE.spacing_mm, (-4, -11, -7))
    assert cubic(values, SOURCE, wider) == pytest.approx(np.pad(values, 2, "edge"), abs=1e-6)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_uniform_volume_stays_uniform_up_to_its_edge(size):
    source, target = Grid((size,) * 3, (3, 3, 3), (0, 0, 0)), Grid((20,) * 3, (1, 1, 1), (-2.5,) * 3)
    assert np.allclose(cubic(np.full(source.shape, 7.0), source, target), 7)


def test_a_map_is_shared_among_other_pixels_by_area():
    fluence = Fluence(np.array([[4.0, 8.0]]), FluenceGrid(0, 10, 4, 1, 2))
    assert fluence.on(FluenceGrid(-1, 11, 2, 2, 5)).tolist() == [[2, 4, 6, 8, 4], [1, 2, 3, 4, 2]]
    assert fluence.on(FluenceGrid(0, 10, 8, 1, 1)).tolist() == [[3]]
    assert not fluence.on(FluenceGrid(8, 10, 2, 2, 2)).any()


@given(st.floats(0.5, 12), st.floats(-9, 9), st.floats(-9, 9))
def test_a_map_keeps_its_mu_on_any_grid_that_holds_it(pixel_mm, left_mm, bottom_mm):
    fluence = Fluence(np.arange(12.0).reshape(3, 4), FluenceGrid(left_mm, bottom_mm, 5, 3, 4))
    grid = FluenceGrid.centred(60, pixel_mm)
    assert Fluence(fluence.on(grid), grid).mu_mm2 == pytest.approx(66 * 25)
