from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import nnls

from ml_engine.errors import InputError
from ml_engine.patient.grid import Grid, linear, nearest
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import Structure
from ml_engine.planning.goals import default_goals
from ml_engine.progress import silent
from ml_engine.voltron.beam_model import fit_beam_model
from ml_engine.voltron.optimise import Objectives, optimise
from ml_engine.voltron.pencil import build_influence
from ml_engine.voltron.physics import quick_plan

WATER = Grid((41, 41, 41), (5.0, 5.0, 5.0), (-100.0, -100.0, -100.0))
ISOCENTRE = np.zeros((1, 3))


def influence_at(beam, points_mm, gantry_deg=(0.0,), density=None, aims_mm=ISOCENTRE):
    density = np.ones(WATER.shape, np.float32) if density is None else density
    return build_influence(beam, gantry_deg, density, WATER, np.array(points_mm, float), aims_mm)


def open_field(beam, points_mm, **settings):
    """100 × 100 mm"""
    steps = np.arange(-50.0, 51, 5)
    aims_mm = np.array([(z, 0, x) for z in steps for x in steps])
    influence = influence_at(beam, points_mm, aims_mm=aims_mm, **settings)
    return influence.beam_doses(np.ones(len(influence.beamlets)))[0]


def dose_of(case, beam, gantry_deg):
    plan = quick_plan(case, gantry_deg, beam)
    return linear(plan.beam_doses_gy.sum(axis=0), plan.grid, case.grid)


def test_an_open_field_has_the_depth_dose_and_edges_of_6_mv(beam):
    depths_mm = np.arange(2.5, 201, 2.5)
    curve = open_field(beam, [(0, depth - 102.5, 0) for depth in depths_mm])
    assert 10 <= depths_mm[curve.argmax()] <= 20
    assert 0.62 < curve[depths_mm == 100] / curve.max() < 0.68
    assert 0.55 < curve[depths_mm == 200] / curve[depths_mm == 100] < 0.60
    centre, edge, diverged_centre, diverged_edge = open_field(
        beam, [(0, 0, 0), (0, 0, 52.5), (0, 80, 0), (52.5 * 1.08, 80, 0)]
    )
    assert [edge / centre, diverged_edge / diverged_centre] == pytest.approx([0.5, 0.5], abs=0.05)


def test_lung_counts_as_the_water_that_it_holds(beam):
    lung, gap = np.ones((2, *WATER.shape), np.float32)
    lung[:, 4:12], gap[:, 4:10] = 0.25, 0
    behind = [open_field(beam, [(0, 0, 0)], density=density)[0] for density in (lung, gap, None)]
    assert behind[0] == pytest.approx(behind[1], rel=0.002)
    assert 1.07 < behind[0] / behind[2] < 1.13  # about 3% for each of the three missing centimetres


@pytest.mark.parametrize(("gantry_deg", "side"), [(0, (0, -1, 0)), (90, (0, 0, 1)), (225, (0, 0.7, -0.7))])
def test_a_beam_enters_from_its_side(beam, gantry_deg, side):
    points_mm = np.outer([70, -70], side)
    entrance, way_out = influence_at(beam, points_mm, (gantry_deg,)).beam_doses(np.ones(1))[0]
    assert entrance > 2 * way_out > 0


def test_the_transpose_is_exact(beam, rng):
    points_mm, aims_mm = rng.uniform(-90, 90, (500, 3)), rng.uniform(-30, 30, (60, 3))
    influence = influence_at(beam, points_mm, (10.0, 133.0), aims_mm=aims_mm)
    weights, slopes = rng.random(len(influence.beamlets)), rng.random(500)
    forward = influence.beam_doses(weights).sum(axis=0) @ slopes
    assert forward == pytest.approx(influence.transpose(slopes) @ weights, rel=1e-5)


def test_the_optimiser_finds_the_least_squares_optimum(beam, rng):
    points_mm = rng.uniform(-15, 15, (400, 3))
    influence = influence_at(beam, points_mm, (0.0, 100.0), aims_mm=points_mm[:60])
    wanted_gy = np.where(points_mm[:, 2] > 0, 60, 5).astype(np.float32)
    ones = np.ones(400, np.float32)
    weights = optimise(influence, Objectives(np.arange(400), wanted_gy, ones, -np.inf * ones), silent)
    matrix = np.stack([influence.beam_doses(unit).sum(axis=0) for unit in np.eye(len(weights))], axis=1)
    assert weights.min() == 0
    assert np.linalg.norm(matrix @ weights - wanted_gy) == pytest.approx(nnls(matrix, wanted_gy)[1], rel=1e-3)


def test_fitting_recovers_a_known_beam(beam):
    other = replace(beam, attenuation_per_mm=0.0035, penumbra_sigma_mm=2.4, offset_mm=[0.5, -0.3])
    grid = Grid((21, 41, 21), (3.0, 5.0, 3.0), (-30.0, -100.0, -30.0))
    points_mm = grid.points_mm(np.ones(grid.shape, bool))
    dose = influence_at(other, points_mm).beam_doses(np.ones(1)).reshape(grid.shape)
    fitted, misfit_percent = fit_beam_model(dose.astype(float), grid)
    assert misfit_percent < 0.2
    assert fitted.penumbra_sigma_mm == pytest.approx(2.4, abs=0.05)
    assert fitted.offset_mm == pytest.approx([0.5, -0.3], abs=0.05)


def test_the_plan_gives_the_prescription_and_heeds_a_limit(case, beam):
    angles, cord = (0, 72, 144, 216, 288), case.structures[1].mask
    strict, loose = (
        dose_of(replace(case, goals=default_goals(case.structures, {"Cord": gy})), beam, angles)
        for gy in (5, 60)
    )
    assert np.median(loose[case.target_mask]) == pytest.approx(60, rel=0.03)
    assert strict[cord].max() < 0.7 * loose[cord].max()


def test_the_couch_outside_the_body_changes_nothing(case, beam):
    couch = replace(case, hu=np.where(case.patient_mask, case.hu, 500).astype(np.int16))
    assert np.array_equal(dose_of(couch, beam, (0, 180)), dose_of(case, beam, (0, 180)))


def test_an_organ_between_the_dose_voxels_is_still_spared(case, beam):
    plan = quick_plan(case, (0, 120, 240), beam)
    sampled = nearest(np.arange(case.hu.size).reshape(case.hu.shape), case.grid, plan.grid)
    dose_gy = dose_of(case, beam, (0, 120, 240))
    missed = ~np.isin(np.arange(case.hu.size).reshape(case.hu.shape), sampled) & ~case.target_mask
    missed[:, 7:] = missed[:, :4] = False  # in the way of the beam from the front
    lens = np.zeros_like(missed)
    lens.flat[(dose_gy * missed).argmax()] = True
    structures = (*case.structures, Structure("Lens", RoiRole.OAR, lens))
    spared = replace(case, structures=structures, goals=default_goals(structures, {"Cord": 20, "Lens": 2}))
    assert dose_of(spared, beam, (0, 120, 240))[lens] < 0.6 * dose_gy[lens]


def test_a_target_in_air_is_refused(case, beam):
    with pytest.raises(InputError, match="target PTV lies in air"):
        quick_plan(replace(case, hu=np.full_like(case.hu, -1000)), (0, 90), beam)


def test_how_a_file_rounds_the_isocentre_changes_nothing(case, beam):
    exact, rounded = (replace(case, isocentre_mm=(z, -6, 8)) for z in (0.142129, 0.142))
    assert np.array_equal(dose_of(exact, beam, (0, 120, 240)), dose_of(rounded, beam, (0, 120, 240)))
