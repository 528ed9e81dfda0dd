"""The beamlets that are optimised: their dose, their directions and the optimiser's answer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from ml_engine.dose.engine import dose_of_sectors
from ml_engine.dose.medium import water_tank
from ml_engine.dose.views import Aim
from ml_engine.patient.grid import Grid
from ml_engine.planning.case import Goal, GoalKind
from ml_engine.planning.fields import Field, geometry_from
from ml_engine.planning.notation import parse_fields
from ml_engine.voltron.beamlets import LATERAL, depth_factors
from ml_engine.voltron.directions import Direction, directions_of, sectors_for
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.objectives import Objectives
from ml_engine.voltron.optimise import Optimiser
from ml_engine.voltron.pencil import build_influence
from ml_engine.voltron.volume import Points

WATER = Grid((41, 41, 41), (5.0, 5.0, 5.0), (-100.0, -100.0, -100.0))
ORIGIN = (0.0, 0.0, 0.0)
TEN_BY_TEN = np.array([(z, 0, x) for z in np.arange(-47.5, 48, 5) for x in np.arange(-47.5, 48, 5)])


def influence_at(points_mm, aims=((0, 0),), aims_mm=TEN_BY_TEN, density=None, grid=WATER, energy="6X"):
    """Each aim is a gantry and a couch angle."""
    density = np.ones(grid.shape, np.float32) if density is None else density
    factors = depth_factors(GENERIC.beam_for(energy))
    beams = [(Aim(ORIGIN, gantry_deg, 0.0, couch_deg), factors) for gantry_deg, couch_deg in aims]
    return build_influence(LATERAL, beams, density, grid, np.array(points_mm, float), aims_mm)


def open_field(points_mm, **settings):
    influence = influence_at(points_mm, **settings)
    return influence.beam_doses(np.ones(len(influence.beamlets)))[0]


@pytest.mark.parametrize(("energy", "peak_mm", "d20_d10"), [("6X", 15, 0.56), ("15X", 28, 0.63)])
def test_an_open_field_has_the_depth_dose_of_its_energy(energy, peak_mm, d20_d10):
    depths_mm = np.arange(2.5, 201, 2.5)
    curve = open_field([(0, depth - 102.5, 0) for depth in depths_mm], energy=energy)
    assert depths_mm[curve.argmax()] == pytest.approx(peak_mm, abs=4)
    assert curve[-1] / curve[depths_mm == 100] == pytest.approx(d20_d10, abs=0.02)


def test_a_fields_edge_diverges():
    centre, edge, deep_centre, deep_edge = open_field([(0, 0, 0), (0, 0, 50), (0, 80, 0), (54, 80, 0)])
    assert [edge / centre, deep_edge / deep_centre] == pytest.approx([0.5, 0.5], abs=0.03)


def test_lung_counts_as_the_water_that_it_holds():
    lung, gap = np.ones((2, *WATER.shape), np.float32)
    lung[:, 4:12], gap[:, 4:10] = 0.25, 0
    behind = [open_field([ORIGIN], density=density)[0] for density in (lung, gap, None)]
    assert behind[0] == pytest.approx(behind[1], rel=0.002)
    assert 1.07 < behind[0] / behind[2] < 1.13  # about 3% for each of the three missing centimetres


@pytest.mark.parametrize(
    ("aim", "side"),
    [
        ((0, 0), (0, -1, 0)),
        ((90, 0), (0, 0, 1)),
        ((225, 0), (0, 0.7, -0.7)),
        ((90, 270), (1, 0, 0)),  # through the vertex
        ((45, 90), (-0.7, -0.7, 0)),
    ],
)
def test_a_beam_enters_from_its_side(aim, side):
    entrance, way_out = open_field(np.outer([70, -70], side), aims=[aim], aims_mm=np.zeros((1, 3)))
    assert entrance > 2 * way_out > 0


@pytest.mark.parametrize("energy", ["6X", "10FFF"])
def test_a_modulated_field_is_near_the_engines_dose(energy, rng):
    tank = water_tank(50, 50, 100)
    points_mm = tank.grid.points_mm(np.ones(tank.grid.shape, bool))
    aims_mm = TEN_BY_TEN[abs(TEN_BY_TEN).max(axis=1) < 30]
    influence = influence_at(points_mm, aims_mm=aims_mm, grid=tank.grid, energy=energy)
    weights = rng.uniform(0.5, 1.5, len(influence.beamlets))
    direction = Direction(Aim(ORIGIN, 0, 0, 0), GENERIC.beam_for(energy))
    true = dose_of_sectors(tank, sectors_for([direction], influence.maps(weights))).ravel()
    miss = abs(influence.beam_doses(weights)[0] - true)[(points_mm[:, 1] > 20) & (true > true.max() / 10)]
    assert miss.mean() < 0.02 * true.max()


@given(
    st.lists(st.tuples(st.integers(0, 359), st.integers(0, 359)), min_size=1, max_size=2), st.integers(0, 99)
)
def test_the_transpose_is_exact(aims, seed):
    rng = np.random.default_rng(seed)
    influence = influence_at(rng.uniform(-50, 50, (300, 3)), aims, rng.uniform(-20, 20, (40, 3)))
    weights, slopes = rng.random(len(influence.beamlets)), rng.random(300)
    forward = influence.beam_doses(weights).sum(axis=0) @ slopes
    assert forward == pytest.approx(influence.transpose(slopes) @ weights, rel=1e-5)


def test_some_beams_at_some_points_are_that_part_of_the_whole(rng):
    whole = influence_at(rng.uniform(-50, 50, (50, 3)), [(0, 0), (100, 0), (200, 30)])
    part = whole.of([0, 2]).at(np.arange(10, 20))
    doses = [each.beam_doses(np.ones(len(each.beamlets))) for each in (whole, part)]
    assert np.array_equal(doses[0][[0, 2], 10:20], doses[1])


def test_the_optimiser_finds_the_least_squares_optimum(case, rng):
    points_mm = rng.uniform(-15, 15, (400, 3))
    influence = influence_at(points_mm, [(0, 0), (100, 0)], points_mm[:60])
    goals = (Goal("PTV", GoalKind.DEVIATION, 60, 1), Goal("Cord", GoalKind.DEVIATION, 5, 1))
    halves = np.array_split(np.argsort(points_mm[:, 2]), 2)
    voxels = {"Cord": halves[0], "PTV": halves[1], "BODY": np.arange(400)}
    counts = {name: len(own) for name, own in voxels.items()}
    objectives = Objectives(
        replace(case, goals=goals), Points(np.arange(400), np.ones(400)), voxels, counts, 1
    )
    optimiser = Optimiser(influence, objectives, np.zeros(2))
    optimiser.run(400)

    matrix = np.stack([influence.beam_doses(unit).sum(axis=0) for unit in np.eye(len(optimiser.weights))], 1)
    wanted_gy = np.where(np.isin(np.arange(400), halves[1]), 60.0, 5.0)
    assert optimiser.weights.min() == 0
    assert optimiser.value == pytest.approx(nnls(matrix, wanted_gy)[1] ** 2 / 200, rel=2e-3)


@given(st.integers(0, 359), st.integers(1, 360), st.integers(0, 359))
def test_an_arcs_directions_tile_its_span(start_deg, arc_deg, couch_deg):
    found = directions_of((Field(start_deg, arc_deg, couch_deg),), ORIGIN, GENERIC)
    (span_deg,) = {each.span_deg for each in found}
    assert span_deg <= 12 and span_deg * len(found) == pytest.approx(arc_deg)
    turned_deg = [(each.aim.gantry_deg - start_deg) % 360 for each in found]
    assert turned_deg == pytest.approx((np.arange(len(found)) + 0.5) * span_deg)
    assert {each.aim.couch_deg for each in found} == {couch_deg}


@pytest.mark.parametrize(("count", "step_deg"), [(2, 12), (4, 20), (12, 30)])
def test_many_arcs_are_stepped_more_coarsely_up_to_a_point(count, step_deg):
    arcs = geometry_from(Field(180, 360, couch_deg) for couch_deg in range(count))
    assert {each.span_deg for each in directions_of(arcs, ORIGIN, GENERIC)} == {step_deg}


def test_each_field_has_its_own_isocentre_and_beam_or_else_the_usual_ones():
    own = GENERIC.beam_for("10X").model_copy(update={"name": "Ours"})
    found = directions_of(parse_fields("90/6X at (1 2 3) 0"), (4.04, 5, 6), Equipment((own,), energy="10X"))
    assert [(each.aim.isocentre_mm, each.beam) for each in found] == [
        ((4, 5, 6), own),
        ((3, 2, 1), GENERIC.beam_for("6X")),
    ]


def test_the_engine_gets_all_of_an_arcs_fluence_from_across_its_span():
    directions = directions_of(parse_fields("350:50"), ORIGIN, GENERIC)
    influence = influence_at([ORIGIN], [(each.aim.gantry_deg, 0) for each in directions])
    sectors = sectors_for(directions, influence.maps(np.ones(len(influence.beamlets))))
    views = {aim.gantry_deg % 360: parts for each in sectors for aim, parts in each.views.items()}
    assert list(views) == pytest.approx(np.arange(353, 410, 6) % 360)
    assert [part.weight for parts in views.values() for part in parts] == [0.5] * 10
    assert sum(part.weight for each in sectors for part in each.parts) == len(directions) == 5
