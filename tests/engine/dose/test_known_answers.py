"""The dose engine against answers that are known without it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from ml_engine.beams.shipped import shipped_beam
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import Delivery, LeafLayer, PlanBeam
from ml_engine.dose import engine, head
from ml_engine.dose.electrons import Electrons
from ml_engine.dose.engine import open_field, point_dose_gy
from ml_engine.dose.irradiation import Irradiation, irradiation_of
from ml_engine.dose.medium import Medium, water_tank
from ml_engine.dose.scatter import scatter_dose
from ml_engine.dose.spectrum import physics_of
from ml_engine.dose.views import Aim, sectors_of
from ml_engine.errors import InputError
from ml_engine.patient.grid import Grid
from ml_engine.patient.positions import turned

BEAM = shipped_beam("6X", "millennium120")
CENTRE = (0.0, 0.0, 0.0)


def ball(radius_mm=60.0, half=26):
    grid = Grid((2 * half + 1,) * 3, (2.5,) * 3, (-2.5 * half,) * 3)
    distance_mm = np.sqrt(sum(each**2 for each in np.ix_(*map(grid.axis_mm, range(3)))))
    density = ((radius_mm - distance_mm) / 2.5 + 0.5).clip(0, 1).astype(np.float32)
    return Medium(grid, density, density >= 0.5)


def lumpy(seed=0):
    """A ball with an off-centre lung and bone, so that no mirror or turn leaves it the same."""
    medium = ball()
    z, y, x = np.random.default_rng(seed).integers(12, 20, 3)
    medium.density[z : z + 12, y : y + 9, x : x + 14] *= 0.25
    medium.density[28:36, 30:34, 24:36] *= 1.7
    return medium


def field(jaws_mm=(-20, 20, -20, 20), gantry=0.0, collimator=0.0, couch=0.0, mu=100.0):
    angles = (np.array(np.broadcast_to(each, 2), float) for each in (gantry, collimator, couch))
    return Delivery(np.array([0, mu]), (), np.tile(np.array(jaws_mm, float), (2, 1)), *angles)


def arc(seed, mlc="millennium120", points=9):
    rng = np.random.default_rng(seed)
    layers = []
    for edges_mm in MLCS[mlc].boundaries_mm:
        x1_mm = rng.uniform(-25, 5, (points, len(edges_mm) - 1))
        layers.append(LeafLayer(edges_mm, x1_mm, x1_mm + rng.uniform(5, 25, x1_mm.shape)))
    mu = np.r_[0, rng.uniform(5, 30, points - 1).cumsum()]
    jaws_mm = np.tile([-30.0, 32, -22, 27], (points, 1))
    gantry_deg = np.linspace(320, 400, points) % 360
    return Delivery(mu, tuple(layers), jaws_mm, gantry_deg, np.full(points, 20.0), np.zeros(points))


def calculate(medium, irradiations, within=None, **options):
    """In the body only: dose to the air around it means nothing."""
    return engine.calculate(medium, irradiations, within, **options) * medium.body[within or ...]


def dose_of(medium, *deliveries, beam=BEAM, isocentre_mm=CENTRE):
    return calculate(medium, [Irradiation(each, beam, isocentre_mm) for each in deliveries])


def assert_same(found, wanted, percent):
    assert np.abs(found - wanted).max() <= percent / 100 * wanted.max()


def test_the_reference_field_gives_the_calibrated_dose():
    stated = BEAM.calibration.model_copy(update={"gy_per_mu": 0.008, "depth_mm": 100.0, "ssd_mm": 900.0})
    beam = BEAM.model_copy(update={"calibration": stated})
    shot = Irradiation(open_field(100, 100).scaled_to(250), beam, (0, 100, 0))
    assert point_dose_gy(water_tank(100, 100, 220), [shot], (0, 100, 0)) == pytest.approx(2.0, rel=0.002)


def test_dose_falls_with_the_square_of_the_distance():
    tank = water_tank(50, 50, 60)
    near, far = (
        point_dose_gy(tank, [Irradiation(open_field(side, side), BEAM, (0, 1000 - ssd_mm, 0))], (0, 40, 0))
        for ssd_mm, side in ((860, 40 / 0.9), (1060, 40 / 1.1))
    )
    # The head's scatter in the two jaw settings differs by about 2%.
    in_air = np.divide(*head.output_in_air(BEAM.head, np.array([40 / 0.9, 40 / 1.1])))
    assert near / far == pytest.approx((1100 / 900) ** 2 * in_air, rel=0.005)


@pytest.mark.parametrize("seed", range(2))
def test_dose_is_linear_in_mu_and_adds_over_beams(seed):
    medium, first, second = lumpy(seed), arc(seed), field(gantry=130, couch=25)
    harder = shipped_beam("10FFF", "millennium120")
    together = calculate(
        medium, [Irradiation(first, BEAM, CENTRE, 2.5), Irradiation(second, harder, (5, -9, 3))]
    )
    apart = dose_of(medium, first.scaled_to(2.5 * first.total_mu))
    assert_same(together, apart + dose_of(medium, second, beam=harder, isocentre_mm=(5, -9, 3)), 0.1)


def test_the_dose_of_a_difference_is_the_difference_of_the_doses():
    medium, planned = lumpy(), arc(1)
    (layer,) = planned.layers
    delivered = replace(planned, layers=(replace(layer, x2_mm=layer.x2_mm + 2 * (np.arange(60) == 30)),))
    change = calculate(medium, [Irradiation(delivered, BEAM, CENTRE), Irradiation(planned, BEAM, CENTRE, -1)])
    assert change.max() > 0.02 * dose_of(medium, planned).max()
    assert_same(change, dose_of(medium, delivered) - dose_of(medium, planned), 0.5)
    assert (
        np.abs(calculate(medium, [Irradiation(planned, BEAM, CENTRE, sign) for sign in (1, -1)])).max() < 1e-6
    )


def test_threads_give_the_same_bits_each_time_and_pass_on_a_failure(monkeypatch):
    medium, shots = lumpy(), [Irradiation(arc(2), BEAM, CENTRE)]
    assert np.array_equal(calculate(medium, shots, threads=3), calculate(medium, shots, threads=3))

    first, smooth = sectors_of(shots)[0].aim, head.smooth
    monkeypatch.setattr(head, "smooth", lambda sector: 1 / 0 if sector.aim == first else smooth(sector))
    with pytest.raises(ZeroDivisionError):
        calculate(medium, shots, threads=3)


def test_a_box_has_the_dose_of_the_whole():
    medium, shots = lumpy(), [Irradiation(arc(2), BEAM, CENTRE)]
    box = slice(24, 29), slice(20, 31), slice(27, 30)
    assert_same(calculate(medium, shots, box, threads=1), calculate(medium, shots)[box], 0.3)


def test_a_patient_and_beam_turned_together_get_the_same_dose():
    medium, delivery = lumpy(), arc(3)
    wanted = dose_of(medium, delivery)

    def both_turned(axes, **angles):
        density = np.ascontiguousarray(np.rot90(medium.density, 1, axes))
        return np.rot90(
            dose_of(
                Medium(medium.grid, density, np.rot90(medium.body, 1, axes)), replace(delivery, **angles)
            ),
            -1,
            axes,
        )

    # What lay toward the front (−y) now lies toward the left (+x), where the gantry is at 90°.
    assert_same(both_turned((2, 1), gantry_deg=(delivery.gantry_deg + 90) % 360), wanted, 0.6)
    # What lay toward the left now lies toward the head, which a couch at 270° brings to the same place.
    assert_same(both_turned((2, 0), couch_deg=np.full(9, 270.0)), wanted, 0.6)


@pytest.mark.parametrize("angles", [(17, 0, 0), (45, 30, 0), (55, 0, 45), (200, 90, 310)])
def test_the_centre_of_a_ball_gets_the_same_dose_from_any_direction(angles):
    at = [
        point_dose_gy(ball(), [Irradiation(field((-20, 20, -20, 20), *each), BEAM, CENTRE)], CENTRE)
        for each in (angles, ())
    ]
    assert at[0] == pytest.approx(at[1], rel=0.006)


@pytest.mark.parametrize(
    ("position", "gantry", "couch"), [("HFP", 180, 0), ("FFS", 0, 180), ("FFP", 180, 180)]
)
def test_a_patient_lying_otherwise_is_one_with_the_gantry_and_couch_turned(position, gantry, couch):
    def shot(lying, **angles):
        delivery = field((-5, 25, -18, 8), **angles)
        return irradiation_of(PlanBeam(1, "", delivery, "6X", isocentre_mm=(8.0, -6.0, 11.0)), BEAM, lying)

    medium = lumpy()
    density, grid = turned(medium.density, medium.grid, position)
    found = calculate(Medium(grid, np.ascontiguousarray(density), medium.body), [shot(position, gantry=0)])
    assert_same(
        turned(found, grid, position)[0], calculate(medium, [shot("HFS", gantry=gantry, couch=couch)]), 0.6
    )


@pytest.mark.parametrize(
    ("gantry", "collimator", "couch", "spot_mm", "source"),
    [
        # A spot at the collimator's x = 30, y = 15 mm. Head first supine, z is to the head, y back and x left.
        (0, 0, 0, (15, 0, 30), (0, -1, 0)),
        (0, 90, 0, (30, 0, -15), (0, -1, 0)),  # seen from the source, the collimator turns anticlockwise
        (90, 0, 0, (15, 30, 0), (0, 0, 1)),
        (0, 0, 90, (-30, 0, 15), (0, -1, 0)),  # seen from above, so does the couch
        (90, 0, 270, (0, 30, -15), (1, 0, 0)),  # a vertex field
    ],
)
def test_the_signs_of_the_angles(gantry, collimator, couch, spot_mm, source):
    medium = ball()
    dose = dose_of(medium, field((25, 35, 10, 20), gantry, collimator, couch))
    points_mm = medium.grid.points_mm(lit := medium.body & (dose > 0.4 * dose.max()))
    along_mm = points_mm @ source
    middle = np.abs(along_mm) < 4
    assert np.average(points_mm[middle], 0, dose[lit][middle]) == pytest.approx(spot_mm, abs=0.6)
    assert dose[lit][(along_mm > 15) & (along_mm < 25)].max() > 1.1 * dose[lit][along_mm < -15].max()


@pytest.mark.parametrize("energy", ["6X", "18X"])
def test_electrons_deposit_all_their_energy_across_lung_and_bone(energy):
    rng = np.random.default_rng(4)
    density = np.ones((48, 48, 48), np.float32)
    density[20:28, 20:28, 20:28] = rng.choice([0.2, 1.0, 1.8], (8, 8, 8))
    kerma = np.zeros_like(density)
    kerma[21:27, 21:27, 21:27] = rng.random((6, 6, 6))
    released = (kerma * density).sum()
    moments = physics_of(shipped_beam(energy, "")).electron_moments
    electrons, dose = (
        Electrons(density.shape, [(moments, Aim(CENTRE, 37, 0, 21).axes[2])]),
        np.zeros_like(kerma),
    )
    electrons.add(0, kerma)
    with ThreadPoolExecutor(1) as pool:
        electrons.add_dose(density, 4.0, dose, pool, beside=48)
    assert (dose * density).sum() == pytest.approx(released, rel=0.003)


def test_scattered_photons_deposit_all_their_energy():
    # So dense that none escapes.
    medium = Medium(
        Grid((25,) * 3, (15.0,) * 3, (-180.0,) * 3),
        np.full((25,) * 3, 15, np.float32),
        np.ones((25,) * 3, bool),
    )
    released = np.zeros_like(medium.density)
    released[12, 12, 12] = 1
    moments = physics_of(BEAM).scatter_moments
    with ThreadPoolExecutor(1) as pool:
        dose = scatter_dose(medium, [(moments, Aim(CENTRE, 37, 0, 21), released)], pool)
    assert dose.sum() == pytest.approx(moments[:, 0].sum(), rel=0.002)


def test_a_narrow_field_loses_dose_in_lung_and_a_wide_one_does_not():
    def in_lung_over_water(side_mm):
        water, lung = water_tank(80, 80, 150), water_tank(80, 80, 150)
        lung.density[:, 16:56] = 0.26
        shots = [Irradiation(open_field(side_mm, side_mm), BEAM, CENTRE)]
        return point_dose_gy(lung, shots, (0, 90, 0)) / point_dose_gy(water, shots, (0, 90, 0))

    # By path length alone, both would gain about 17%.
    assert in_lung_over_water(15) < 0.95 < 1.05 < in_lung_over_water(100)


def sweeping_gap(gap_mm, stagger_mm=0.0, mlc="millennium120"):
    """A gap that crosses a 100 mm field at an even speed, with every other pair running ahead."""
    (edges_mm,) = MLCS[mlc].boundaries_mm
    x1_mm = np.linspace(-100, 100, 41)[:, None] + stagger_mm * (np.arange(len(edges_mm) - 1) % 2)
    layer = LeafLayer(edges_mm, x1_mm, x1_mm + gap_mm)
    return Delivery(
        np.linspace(0, 200, 41), (layer,), np.tile([-50.0, 50, -50, 50], (41, 1)), np.zeros(41), np.zeros(41)
    )


@pytest.mark.parametrize(("gap_mm", "stagger_mm"), [(2, 0), (20, 0), (20, 10), (20, 40)])
def test_a_sweeping_gap_gives_what_the_leaves_numbers_say(gap_mm, stagger_mm):
    leaves, tank = BEAM.leaves, water_tank(60, 60, 60)
    swept, whole = (
        dose_of(tank, delivery)[20:28, 20, 24].mean()
        for delivery in (sweeping_gap(gap_mm, stagger_mm), open_field(100, 100).scaled_to(200))
    )
    open_mm = gap_mm + leaves.gap_mm
    open_mm -= min(stagger_mm, open_mm) * 2 * leaves.tongue_mm / 5
    assert swept / whole == pytest.approx(
        leaves.transmission + (1 - leaves.transmission) * open_mm / 200, rel=0.02
    )


def test_two_layers_of_leaves_each_pass_their_share():
    beam = shipped_beam("6FFF", "halcyon").with_leaves(transmission=0.1, gap_mm=0)

    def behind(*shut):
        layers = []
        for edges_mm, is_shut in zip(MLCS["halcyon"].boundaries_mm, shut, strict=True):
            x2_mm = np.full((2, len(edges_mm) - 1), -100.0 if is_shut else 100.0)
            layers.append(LeafLayer(edges_mm, np.full_like(x2_mm, -100), x2_mm))
        shot = Irradiation(replace(open_field(60, 60), layers=tuple(layers)), beam, CENTRE)
        return point_dose_gy(water_tank(50, 50, 90), [shot], (0, 50, 0))

    shares = np.array([behind(False, True), behind(True, False), behind(True, True)]) / behind(False, False)
    assert shares == pytest.approx([0.1, 0.1, 0.01], rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_views_keep_every_mu_however_the_axes_move(seed):
    rng = np.random.default_rng(seed)
    angles = [(rng.uniform(0, 360) + rng.normal(0, scale, 30).cumsum()) % 360 for scale in (20, 3, 0.01)]
    mu = np.r_[0, (rng.random(29) * (rng.random(29) > 0.3)).cumsum()]
    beam = BEAM.model_copy(update={"head": BEAM.head.model_copy(update={"backscatter": 0.0})})
    sectors = sectors_of(
        [Irradiation(Delivery(mu, (), np.tile([-9.0, 9, -9, 9], (30, 1)), *angles), beam, CENTRE)]
    )
    in_views = [part for sector in sectors for parts in sector.views.values() for part in parts]
    for parts in (in_views, [part for sector in sectors for part in sector.parts]):
        assert sum(part.delivery.total_mu for part in parts) == pytest.approx(mu[-1])


def test_an_arc_is_the_sum_of_many_still_beams():
    medium, jaws_mm = lumpy(), (-5, 30, -20, 15)
    still = [field(jaws_mm, gantry, mu=100 / 40) for gantry in np.arange(351, 430, 2) % 360]
    assert_same(dose_of(medium, field(jaws_mm, (350, 70))), dose_of(medium, *still), 2)


def test_a_beam_that_misses_the_patient_gives_next_to_nothing():
    assert dose_of(ball(), field(), isocentre_mm=(900, 0, 0)).max() == 0


@pytest.mark.parametrize("energy", ["6X", "18X"])
def test_a_point_in_lung_gets_the_electrons_from_far_upstream(energy):
    lung = water_tank(40, 40, 210)
    lung.density[:, 10:] = 0.25
    shots = [Irradiation(open_field(50, 50), shipped_beam(energy, ""), CENTRE)]
    assert point_dose_gy(lung, shots, (0, 176.25, 0)) == pytest.approx(
        calculate(lung, shots)[16, 70, 16], rel=0.005
    )


def test_a_beam_that_turns_without_end_is_refused():
    angles = np.random.default_rng(0).uniform(0, 360, (3, 2000))
    whirling = Delivery(np.arange(2000.0), (), np.tile([-9.0, 9, -9, 9], (2000, 1)), *angles)
    with pytest.raises(InputError, match="too many to calculate"):
        dose_of(ball(), whirling)
