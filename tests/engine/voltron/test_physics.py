"""The quick plan, on a simulated water cylinder."""

from dataclasses import replace

import numpy as np
import pytest

from ml_engine.errors import InputError
from ml_engine.patient.calibration import CtCalibration
from ml_engine.patient.grid import Grid
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.assessment import assess
from ml_engine.planning.case import Structure
from ml_engine.planning.dvh_goals import parse_goals
from ml_engine.planning.goals import default_goals, goal_costs, make_case
from ml_engine.planning.resolution import with_goals
from ml_engine.voltron.directions import directions_of
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.geometry import parse_geometry
from ml_engine.voltron.physics import Problem, on_case_grid, quick_plan

TARGET_MM = np.array([0, -6, 8])


def dose_of(case, text, equipment=GENERIC):
    return on_case_grid(quick_plan(case, parse_geometry(text), equipment), case)


def ball(grid, centre_mm, radius_mm):
    z, y, x = np.ix_(*(grid.axis_mm(axis) - centre_mm[axis] for axis in range(3)))
    return z**2 + y**2 + x**2 <= radius_mm**2


def beside_gy(case, dose_gy, offset_mm):
    """The mean dose about a place, which is given from the target's centre."""
    return dose_gy[ball(case.grid, TARGET_MM + offset_mm, 6)].mean()


@pytest.fixture(scope="module")
def three_gy(case):
    return dose_of(case, "0 120 240")


def test_the_plan_covers_its_target_to_the_edge_and_leaves_the_air_alone(case, three_gy):
    target = assess(case, three_gy, normalise=False)[1].histograms[0]
    assert target.d50_gy == pytest.approx(60, rel=0.005)
    assert 0.95 * 60 < target.d98_gy < target.d2_gy < 1.05 * 60
    assert three_gy.min() == 0 and not three_gy[:, 0].any()


def test_a_stricter_limit_spares_the_organ(case, three_gy):
    cord = case.structures[1].mask
    strict_gy = dose_of(replace(case, goals=default_goals(case.structures, {"Cord": 5})), "0 120 240")
    assert 18 < three_gy[cord].max() < 25
    assert strict_gy[cord].max() < 0.6 * three_gy[cord].max()


def test_more_fields_cost_less_also_beyond_nine(case, three_gy):
    one, twelve = (sum(goal_costs(case, dose_of(case, text))) for text in ("0", "12 equispaced"))
    assert one > 2 * sum(goal_costs(case, three_gy)) > 2 * 1.2 * twelve > 0


def test_an_arc_leaves_no_streaks_and_is_hotter_on_its_own_side(case, three_gy):
    def ring_gy(dose_gy):
        angles = np.radians(np.arange(20, 161, 10))
        return np.array([beside_gy(case, dose_gy, (0, -42 * np.cos(a), 42 * np.sin(a))) for a in angles])

    arc_gy = dose_of(case, "0:179")
    assert np.median(arc_gy[case.target_mask]) == pytest.approx(60, rel=0.01)
    assert ring_gy(arc_gy).min() > 0.5 * ring_gy(arc_gy).max()
    assert ring_gy(three_gy).min() < 0.2 * ring_gy(three_gy).max()
    left_gy, right_gy = (beside_gy(case, arc_gy, (0, 0, x_mm)) for x_mm in (38, -38))
    assert left_gy > 1.1 * right_gy


def test_a_couch_angle_brings_a_beam_in_through_the_vertex(case, three_gy):
    vertex_gy = dose_of(case, "0 90 90@270")
    above, below = (beside_gy(case, vertex_gy, (z_mm, 0, 0)) for z_mm in (38, -38))
    assert above > 1.25 * below > 10
    assert beside_gy(case, three_gy, (38, 0, 0)) < 2


def test_two_isocentres_treat_what_one_field_cannot_reach(case):
    """The cylinder is 48 cm long here, with a target at each end."""
    body = replace(case.structures[2], mask=case.patient_mask.repeat(5, axis=0))
    ct = case.hu.repeat(5, axis=0), case.spacing_mm, (-238.0, *case.origin_mm[1:])
    grid = Grid(body.mask.shape, *ct[1:])
    targets = [
        Structure(f"PTV{n}", RoiRole.TARGET, ball(grid, (z_mm, -6, 8), 14), gy)
        for n, (z_mm, gy) in enumerate([(-210, 60.0), (210, 40.0)])
    ]
    long = make_case(*ct, [*targets, body])
    dose_gy = dose_of(long, "0 90 at (8 -6 -210) 0 90 at (8 -6 210)")
    assert [np.median(dose_gy[each.mask]) for each in targets] == pytest.approx([60, 40], rel=0.03)
    assert dose_gy[60].max() < 0.5
    with pytest.raises(InputError, match="outside a 400 mm field"):
        dose_of(long, "0 90")
    with pytest.raises(InputError, match="target PTV1 reaches outside every field"):
        dose_of(long, "0 at (8 -6 -210) 90 at (8 -6 -200)")


def test_the_energy_and_the_linacs_own_beam_set_the_depth_dose(case):
    def skin_and_exit(dose_gy):
        return np.array([dose_gy[11:13, row, 19:21].mean() for row in (3, 27)]) / 60

    own = GENERIC.beam_for("6X").model_copy(update={"spectrum": GENERIC.beam_for("15X").spectrum})
    shipped = skin_and_exit(dose_of(case, "0"))
    for harder_gy in (dose_of(case, "0/15X"), dose_of(case, "0", Equipment((own,)))):
        skin, way_out = skin_and_exit(harder_gy) / shipped
        assert skin < 0.6 and 1.05 < way_out < 1.12


def test_the_scanners_calibration_sets_the_density(case):
    def fall(dose_gy):
        return beside_gy(case, dose_gy, (0, 0, -55)) / beside_gy(case, dose_gy, (0, 0, 35))

    bone = replace(case, hu=np.where(case.patient_mask, 1000, case.hu).astype(np.int16))
    tables = (CtCalibration(name="Ours", points=((-1000, 0), (0, 1), (1000, each))) for each in (1.2, 2.2))
    light, dense = (fall(dose_of(bone, "90", Equipment(calibration=each))) for each in tables)
    assert dense / light == pytest.approx(0.72, abs=0.06)  # 9 cm more of water, at about 3.6% each


def test_dose_volume_goals_are_met_that_a_plan_without_them_misses(case, three_gy):
    written = (
        "PTV: D98% >= 60 Gy\nPTV: D2% < 64 Gy\nCord: Dmean < 4 Gy\nCord: V10Gy < 15%\nCord: D0.03cc < 16 Gy"
    )
    asked = with_goals(case, parse_goals(written))
    assert [each.status for each in assess(asked, three_gy)[1].goals][2:] == ["missed"] * 3
    summary = assess(asked, dose_of(asked, "0 120 240"))[1]
    assert [each.status for each in summary.goals] == ["met"] * 5
    assert summary.scaling.factor == pytest.approx(1, abs=0.01)


def test_a_goal_that_cannot_be_met_does_not_ruin_the_target(case):
    asked = with_goals(case, parse_goals("Cord: Dmax < 0.1 Gy"))
    summary = assess(asked, dose_of(asked, "0 120 240"))[1]
    assert summary.missed == 1
    assert summary.scaling.covers
    assert summary.histograms[0].d2_gy < 1.12 * 60


@pytest.mark.parametrize(
    ("goal", "covers"), [("Dmean < 30 Gy", True), ("V30Gy < 50%", True), ("Dmax < 30 Gy", False)]
)
def test_only_a_maximum_takes_dose_from_a_target_that_holds_the_organ(case, goal, covers):
    inside = Structure("Larynx", RoiRole.OAR, ball(case.grid, TARGET_MM, 10))
    asked = make_case(case.hu, case.spacing_mm, case.origin_mm, (*case.structures, inside))
    asked = with_goals(asked, parse_goals(f"Larynx: {goal}"))
    scaling = assess(asked, dose_of(asked, "0 120 240"))[1].scaling
    assert scaling.needed < 1.05 if covers else not scaling.covers


def test_a_limit_under_the_scatter_is_not_aimed_at_from_below_zero(case):
    asked = with_goals(case, parse_goals("Cord: Dmean < 0.2 Gy"))
    problem = Problem.of(asked, directions_of(parse_geometry("0"), case.isocentre_mm, GENERIC), GENERIC, 2000)
    objectives, dose_gy = problem.optimiser().objectives, np.full(len(problem.points.voxels), 60.0)
    objectives.steer(dose_gy)
    assert objectives.goals[0].term(dose_gy).high_gy == pytest.approx(0.15)


def test_an_organ_smaller_than_a_dose_voxel_is_still_spared(case):
    """The CT's slices are 0.8 mm apart, and the lens lies on one, in the way of the beam from the front."""
    structures = [replace(each, mask=each.mask.repeat(5, axis=0)) for each in case.structures]
    lens = np.zeros_like(structures[0].mask)
    lens[60, 6, 20] = True
    structures.append(Structure("Lens", RoiRole.OAR, lens))
    thin = case.hu.repeat(5, axis=0), (0.8, 4, 4), np.subtract(case.origin_mm, (1.6, 0, 0)), structures
    free, spared = (dose_of(make_case(*thin, limits_gy={"Lens": gy}), "0 120 240")[lens] for gy in (60, 2))
    assert spared < 0.4 * free


def test_neither_the_couch_nor_how_a_file_rounds_the_isocentre_changes_the_dose(case, three_gy):
    hu = np.where(case.patient_mask, case.hu, 500).astype(np.int16)
    other = replace(case, hu=hu, isocentre_mm=tuple(np.add(case.isocentre_mm, 0.004)))
    assert np.array_equal(dose_of(other, "0 120 240"), three_gy)


def test_a_target_in_air_is_refused(case):
    with pytest.raises(InputError, match="target PTV lies in air"):
        dose_of(replace(case, hu=np.full_like(case.hu, -1000)), "0 90")
