from dataclasses import replace

import numpy as np
import pytest

from ml_engine.beams.shipped import shipped_beam
from ml_engine.delivery.maps import FluenceGrid
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import Delivery, LeafLayer
from ml_engine.simulation.plans import simulate_plan
from ml_engine.simulation.portal import TYPICAL, Departures, beam_for, image, measure

GRID = FluenceGrid.centred(201, 1.0)
AXIS = (slice(90, 111), 100)


def field(mlc, left_mm, right_mm, half_mm=50):
    """100 MU through square jaws, while each bank moves evenly between two places."""
    (edges,) = MLCS[mlc].boundaries_mm
    banks = (np.outer(ends, np.ones(len(edges) - 1)) for ends in (left_mm, right_mm))
    jaws = np.tile([-half_mm, half_mm] * 2, (2, 1)).astype(float)
    return Delivery(np.array([0.0, 100]), (LeafLayer(edges, *banks),), jaws, np.zeros(2), np.zeros(2))


def sweep(mlc, gap_mm):
    return field(mlc, [-60 - gap_mm, 60], [-60, 60 + gap_mm])


def seen(delivery, energy="6X"):
    return image(delivery, beam_for(delivery, energy), Departures(), GRID)


@pytest.mark.parametrize("mlc, energy", [("millennium120", "15X"), ("hd120", "6FFF"), ("agility", "6X")])
def test_sweeping_gaps_give_back_the_shipped_leaves(mlc, energy):
    """As a physicist measures them: transmission behind shut leaves, and the gap from the signal of a sweep."""
    fields = field(mlc, [-60, -60], [60, 60]), field(mlc, [-70, -70], [-70, -70]), sweep(mlc, 10)
    opened, shut, swept = (seen(one, energy)[AXIS].mean() for one in fields)
    leaves = shipped_beam(energy, mlc).leaves
    assert shut / opened == pytest.approx(leaves.transmission, rel=0.02)
    assert 130 * (swept - shut) / (opened - shut) - 10 == pytest.approx(leaves.gap_mm, abs=0.03)


def test_an_unflattened_beam_falls_off_the_axis():
    wide = field("millennium120", [-100, -100], [100, 100], 100)
    flat, peaked = (seen(wide, energy) for energy in ("6X", "10FFF"))
    assert flat[100, 175] / flat[100, 100] > 0.98 and peaked[100, 175] / peaked[100, 100] < 0.8


@pytest.mark.parametrize("mlc", ["millennium120", "hd120", "agility"])
def test_a_commissioned_machine_passes_a_sweeping_gap_and_one_that_leaks_otherwise_fails(mlc):
    pattern, rng = sweep(mlc, 20), np.random.default_rng(0)
    assert measure(pattern, pattern, rng)["3%/3mm"] > 99
    assert measure(pattern, pattern, rng, TYPICAL.with_machine(transmission=4))["3%/3mm"] < 50


def test_turning_the_gantry_changes_no_image():
    arc = simulate_plan(1, "vmat", size_mm=60).beams[0].delivery
    assert np.array_equal(seen(arc), seen(replace(arc, gantry_deg=0 * arc.gantry_deg)))


def test_stacked_layers_leak_nothing_where_their_tips_meet():
    values = seen(simulate_plan(1, "static", "halcyon", size_mm=60).beams[0].delivery, "6FFF")
    assert values[-1].max() < 0.005 * values.max()
