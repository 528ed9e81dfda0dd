import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from ml_engine.delivery.complexity import COMPLEXITY_METRICS, complexity
from ml_engine.delivery.maps import FluenceGrid, fluence
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import Delivery, LeafLayer
from ml_engine.delivery.technique import technique


def moving(mu, x1, x2, jaws=(-200, 200, -50, 50), mlc="millennium120", gantry=0.0):
    """Every pair alike, at one position per sample."""
    n = len(mu)
    layers = tuple(
        LeafLayer(b, *(np.outer(np.broadcast_to(x, n), np.ones(len(b) - 1)) for x in (x1, x2)))
        for b in MLCS[mlc].boundaries_mm
    )
    return Delivery(np.array(mu, float), layers, np.zeros((n, 4)) + jaws, np.zeros(n) + gantry, np.zeros(n))


def by_brute_force(delivery, grid, steps=3000):
    states = delivery.at(delivery.index_at((np.arange(steps) + 0.5) / steps * delivery.total_mu))
    edges = np.unique(np.concatenate([layer.boundaries_mm for layer in delivery.layers]))
    total = 0

    def cover(low, high, centres):
        half = grid.pixel_mm / 2
        inside = np.minimum(high[:, None], centres + half) - np.maximum(low[:, None], centres - half)
        return np.clip(inside, 0, None) / grid.pixel_mm

    for low, high in pairwise(edges):
        left, right, bottom, top = states.jaws_mm.T
        if abs(low) > 30:
            continue
        for layer in states.layers:
            pair = np.searchsorted(layer.boundaries_mm, (low + high) / 2) - 1
            left, right = np.maximum(left, layer.x1_mm[:, pair]), np.minimum(right, layer.x2_mm[:, pair])
        total += cover(np.maximum(bottom, low), np.minimum(top, high), grid.y_mm).T @ cover(
            left, right, grid.x_mm
        )
    return total * delivery.total_mu / steps


@pytest.mark.parametrize("mlc", ["hd120", "halcyon", "mridian"])
@pytest.mark.parametrize("pixel_mm", [1.0, 2.3])
def test_random_leaves_and_jaws_match_brute_force(mlc, pixel_mm):
    rng = np.random.default_rng(len(mlc))
    layers = tuple(
        LeafLayer(b, rng.uniform(-25, 5, (5, len(b) - 1)), rng.uniform(-5, 25, (5, len(b) - 1)))
        for b in MLCS[mlc].boundaries_mm
    )
    jaws = rng.uniform(5, 20, (5, 4)) * [-1, 1, -1, 1]
    delivery = Delivery(np.array([0, 10, 10, 60, 100.0]), layers, jaws, np.zeros(5), np.zeros(5))
    found = fluence(delivery, pixel_mm, extent_mm=36)
    assert np.abs(found.values - by_brute_force(delivery, found.grid)).max() < 0.1


@pytest.mark.parametrize(("jaw_mm", "lit_mm"), [(50, 100), (51, 102), (50.25, 100.5)])
def test_jaws_cut_a_leaf_where_they_stand(jaw_mm, lit_mm):
    found = fluence(moving([0, 1], -20, 20, (-200, 200, -jaw_mm, jaw_mm), "hd120"))
    assert found.values[:, 200].sum() == pytest.approx(lit_mm)
    assert found.mu_mm2 == pytest.approx(40 * lit_mm)


def test_a_sliding_gap_gives_a_flat_field():
    values = fluence(moving([0, 100], [-55, 45], [-45, 55])).values
    assert values[150:250, 155:245] == pytest.approx(10, abs=0.01)
    assert not values[:, :145].any()


def test_a_cropped_grid_holds_all_of_the_fluence():
    delivery = moving([0, 100], [-55, 45], [-45, 55], (-30, 80, 10, 42.5))
    cropped = fluence(delivery, grid=FluenceGrid.around(delivery))
    assert cropped.values.shape == (43, 95)
    assert cropped.mu_mm2 == pytest.approx(fluence(delivery).mu_mm2)


@pytest.mark.parametrize(
    ("delivery", "name"),
    [
        (moving([0, 100], -20, 20), "static"),
        (moving([0, 100], -20, 20, [(-50, 50, -50, 50), (-50, 50, 45, 50)]), "dynamic_wedge"),
        (moving([0, 50, 50, 100], [-20, -20, 0, 0], 20), "step_and_shoot"),
        (moving([0, 100], [-55, 45], [-45, 55]), "sliding_window"),
        (moving([0, 100], -20, 20, gantry=[350, 40]), "arc"),
        (moving([0, 100], [-20, 0], 20, gantry=[350, 40]), "vmat"),
    ],
)
def test_technique(delivery, name):
    assert technique(delivery) == name


def test_complexity_of_a_sliding_gap():
    metrics = complexity(moving([0, 100], [-54, 46], [-46, 54]), dose_gy=0.5)
    assert metrics.keys() == COMPLEXITY_METRICS.keys()
    expected = {
        "mu_per_gy": 200,
        "mean_gap_mm": 8,
        "mean_area_mm2": 800,
        "mcs": 8 / 108,
        "small_aperture_5mm": 0,
        "small_aperture_10mm": 1,
        "edge_per_mm": 16 / 800,
        "irregularity": 216**2 / (4 * np.pi * 800),
        "off_axis_mm": 25,
        "leaf_travel_mm": 100,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=0.01)


def test_what_the_web_process_imports_is_light():
    modules = "model", "mlc", "technique", "complexity"
    code = "".join(f"import ml_engine.delivery.{name};" for name in modules)
    code += "import sys, ml_engine.formats; sys.exit(bool({'numba', 'pydicom', 'scipy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
