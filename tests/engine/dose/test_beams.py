"""Beam models: the shipped ones, their files, their fit, and what they refuse."""

from dataclasses import replace

import numpy as np
import pytest

from ml_engine.beams.model import BEAM_FILE, BeamModel, WedgeModel
from ml_engine.beams.shipped import nearest_beam, shipped_beam, shipped_beams
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import DynamicWedge, LeafLayer, PlanBeam, Wedge
from ml_engine.dose.engine import calculate, open_field
from ml_engine.dose.fitting import MeasuredCurve, fit, fit_wedge
from ml_engine.dose.irradiation import irradiation_of
from ml_engine.dose.medium import water_tank
from ml_engine.dose.water import WaterCurve, water_doses
from ml_engine.errors import InputError

BEAM = shipped_beam("6X", "millennium120")
DEPTHS_MM = np.arange(5.0, 151, 2.5)
SLOPE_MM = np.arange(-200.0, 201, 50)


def depth_dose(side_mm, **facts):
    return WaterCurve((side_mm, side_mm), 1000, np.outer(DEPTHS_MM, [1, 0, 0]), **facts)


def profile(side_mm, axis, **facts):
    return WaterCurve(
        (side_mm, side_mm),
        1000,
        np.outer(np.arange(-45.0, 46), np.eye(3)[axis]) + np.array([50, 0, 0]),
        **facts,
    )


def wedged(name="W45"):
    transmission = tuple(0.4 * np.exp(0.005 * SLOPE_MM))
    wedge = WedgeModel(
        name=name, angle_deg=45, positions_mm=tuple(SLOPE_MM), transmission=transmission, hardening=0.05
    )
    return BEAM.model_copy(update={"wedges": (wedge,)})


def planned(**facts):
    return replace(PlanBeam(3, "", open_field(60, 60).scaled_to(100), "6X", isocentre_mm=(0, 0, 0)), **facts)


# Widely published depth doses at 100 mm, for a 100 mm field at SSD 1000 mm.
@pytest.mark.parametrize(
    ("energy", "mlc", "percent"),
    [
        ("6X", "hd120", 66.4),
        ("6FFF", "halcyon", 63.3),
        ("10X", "", 73.5),
        ("10FFF", "millennium120", 71.0),
        ("15X", "", 77.0),
        ("18X", "millennium80", 79.5),
        ("6X", "agility", 67.5),
        ("6FFF", "agility", 67.5),
    ],
)
def test_a_shipped_beam_has_its_energy_s_depth_dose(energy, mlc, percent):
    (gy_per_mu,) = water_doses(shipped_beam(energy, mlc), [depth_dose(100)])
    assert gy_per_mu.max() == pytest.approx(0.01, rel=0.003)
    assert np.interp(100, DEPTHS_MM, gy_per_mu) * 1e4 == pytest.approx(percent, abs=1.2)


def test_a_beam_is_saved_and_loaded_whole_with_its_source(tmp_path):
    for beam in (*shipped_beams(), wedged()):
        beam.save(tmp_path)
        assert BeamModel.load(tmp_path) == beam
        assert "itted to" in beam.source


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (('"gy_per_mu": 0.01', '"gy_per_mu": 1.0'), "calibration.gy_per_mu"),
        (("{", ""), "its text"),
        (('"format": 1', '"format": 2'), "format"),
    ],
)
def test_a_damaged_beam_is_refused(tmp_path, damage, words):
    (tmp_path / BEAM_FILE).write_text(BEAM.model_dump_json(indent=1).replace(*damage, 1))
    with pytest.raises(InputError, match=words):
        BeamModel.load(tmp_path)


@pytest.mark.parametrize(
    ("energy", "mlc", "words"),
    [
        ("9E", "", "9E"),
        ("", "", "not stated"),
        ("8X", "hd120", "no generic 8X"),
        ("6X", "halcyon", "no generic"),
        ("6FFF", "mridian", "magnetic"),
    ],
)
def test_a_beam_that_is_not_shipped_is_refused_by_name(energy, mlc, words):
    with pytest.raises(InputError, match=words):
        shipped_beam(energy, mlc)


AGILITY = LeafLayer(MLCS["agility"].boundaries_mm[0], np.zeros((2, 80)), np.ones((2, 80)))


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"radiation": "ELECTRON"}, "is of electrons"),
        ({"energy": "10X"}, "has the energy 10X"),
        ({"modifiers": ("block",)}, "has a block"),
        ({"modifiers": ("wedge",), "wedge": Wedge("physical", "W30", 30, 0)}, "has the wedge W30"),
        ({"modifiers": ("wedge",), "wedge": Wedge("motorised", "", 60, 0)}, "has a motorised wedge"),
        ({"modifiers": ("wedge",), "wedge": Wedge("physical", "W45", 45)}, "has a wedge whose"),
        (
            {"modifiers": ("dynamic wedge",), "dynamic_wedge": DynamicWedge(None, 0)},
            "has a dynamic wedge whose",
        ),
        ({"delivery": replace(open_field(9, 9), layers=(AGILITY,))}, "has the Agility MLC"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(facts, words):
    with pytest.raises(InputError, match=f"beam 3 {words}"):
        irradiation_of(planned(**facts), wedged(), "HFS")


def plane(plan_beam, beam):
    return calculate(water_tank(50, 50, 90), [irradiation_of(plan_beam, beam, "HFS")])[:, 20]


@pytest.mark.parametrize(
    ("facts", "thin_edge"),
    [
        ({"wedge": Wedge("physical", "w45", 45, 0)}, (1, 0)),
        ({"wedge": Wedge("physical", "W45", 45, 90)}, (0, -1)),
        ({"dynamic_wedge": DynamicWedge(45, 0)}, (1, 0)),
        ({"dynamic_wedge": DynamicWedge(45, 180)}, (-1, 0)),
    ],
)
def test_the_dose_rises_toward_a_wedge_s_thin_edge(facts, thin_edge):
    dose = plane(planned(**facts), wedged())
    way = 6 * np.array(thin_edge)
    assert dose[tuple(20 + way)] / dose[tuple(20 - way)] == pytest.approx(np.exp(0.005 * 30), abs=0.04)
    assert dose[tuple(20 + way[::-1])] == pytest.approx(dose[tuple(20 - way[::-1])], rel=1e-3)


def test_a_motorised_wedge_shapes_only_its_share_of_the_mu():
    beam, wedge = wedged("motorised"), Wedge("motorised", "", 60, 0)
    delivery = planned().delivery.at(np.array([0, 0.3, 1]))
    mixed = planned(wedge=wedge, delivery=replace(delivery, wedge_in=np.array([True, False, False])))
    wanted = 0.3 * plane(planned(wedge=wedge), beam) + 0.7 * plane(planned(), beam)
    assert plane(mixed, beam) == pytest.approx(wanted, abs=0.002 * float(wanted.max()))


def scanned(beam, curves, seed=0):
    """Simulated scans, with 0.1% of noise and each on a scale of its own."""
    rng = np.random.default_rng(seed)
    return [
        MeasuredCurve(
            curve,
            "depth_dose" if np.ptp(curve.points_mm[:, 0]) else "profile",
            rng.uniform(1, 99) * dose * rng.normal(1, 0.001, len(dose)),
        )
        for curve, dose in zip(curves, water_doses(beam, curves), strict=True)
    ]


def test_a_fit_finds_the_beam_that_made_the_scans():
    start = nearest_beam("8X", "millennium120")
    spectrum = start.spectrum.model_copy(
        update={"attenuation_per_mm": start.spectrum.attenuation_per_mm * 1.12}
    )
    head = start.head.model_copy(update={"source_sigma_mm": (1.8, 0.7), "jaw_offset_mm": (0.6, -0.4)})
    true = start.model_copy(update={"spectrum": spectrum, "head": head})
    found = fit(start, scanned(true, [depth_dose(50), profile(50, 1), profile(50, 2)]))
    assert found.spectrum.attenuation_per_mm == pytest.approx(spectrum.attenuation_per_mm, rel=0.02)
    assert found.head.source_sigma_mm == pytest.approx(head.source_sigma_mm, abs=0.25)
    assert found.head.jaw_offset_mm == pytest.approx(head.jaw_offset_mm, abs=0.15)
    unseen = [depth_dose(30)]
    assert water_doses(found, unseen)[0][8:] == pytest.approx(water_doses(true, unseen)[0][8:], rel=0.01)


def test_a_fit_finds_a_wedge_and_its_factor():
    true, point = wedged(), WaterCurve((60, 60), 1000, np.array([[100.0, 0, 0]]))
    factor = np.divide(*water_doses(true, [replace(point, wedge="W45"), point])).item()
    curves = [depth_dose(60, wedge="W45"), profile(60, 1, wedge="W45")]
    found = fit_wedge(BEAM, "W45", 30, scanned(true, curves), factor, point)
    for got, wanted in zip(water_doses(found, curves), water_doses(true, curves), strict=True):
        assert got == pytest.approx(wanted, abs=0.015 * wanted.max())


def test_the_shipped_motorised_wedge_tilts_the_isodoses_by_about_60_degrees():
    points_mm = np.array([[100.0, -20, 0], [100, 20, 0], [80, 0, 0], [120, 0, 0]])
    (dose,) = water_doses(
        shipped_beam("6X", "agility"), [WaterCurve((100, 100), 900, points_mm, "motorised")]
    )
    assert np.degrees(np.arctan2(dose[1] - dose[0], dose[2] - dose[3])) == pytest.approx(60, abs=4)
