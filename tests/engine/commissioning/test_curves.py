"""From scans, as they come from the tank, to the curves of one beam."""

from dataclasses import replace

import numpy as np
import pytest

from ml_engine.commissioning.curves import NeedsSsd, curves_of, curves_to_fit
from ml_engine.commissioning.inputs import FitInputs, WedgeFactor, energy_key
from ml_engine.errors import InputError
from ml_engine.formats.scans import read_scans
from tests.engine.commissioning.tank import depth_dose, profile


def curves(*scans, energy="6X", mlc="hd120", **options):
    return curves_of({"tank.mcc": scans}, energy, mlc, **options)


def sides(found):
    return [one.field_mm[0] for one in found.used]


def test_only_the_scans_of_the_beam_are_taken():
    scans = [
        depth_dose(40),
        depth_dose(50, fff=True),
        depth_dose(60, energy=10),
        depth_dose(70, radiation="electrons"),
        depth_dose(80, energy=None),
    ]
    assert [sides(curves(*scans, energy=one)) for one in ("6X", "6FFF", "10X", "10FFF")] == [
        [40],
        [50],
        [60],
        [],
    ]
    assert [one.reason for one in curves(*scans).left_out] == [
        "its energy is not stated, and the scans are of several"
    ]
    assert curves(scans[-1]).notes == ["tank.mcc does not state the energy, so it is taken as 6X."]


def test_a_file_that_cannot_say_fff_goes_by_its_profiles():
    unflattened, flat = [profile(200, peak=0.3), depth_dose(40)], [profile(250), depth_dose(50)]
    assert sides(curves(*unflattened, energy="6FFF")) == [200, 40]
    assert sides(curves(*unflattened)) == sides(curves(*flat, energy="6FFF")) == []
    found = curves_of({"a": unflattened, "b": flat, "c": [depth_dose(60)]}, "6X", "hd120")
    assert sides(found) == [250, 50] and [one.file for one in found.left_out] == ["c"]


def test_halves_are_joined_across_files_and_readings_in_air_are_dropped():
    halves = {"top": [depth_dose(end_mm=60)], "deep": [depth_dose(start_mm=50, scale=7)]}
    (joined,) = curves_of(halves, "6X", "hd120").used
    assert joined.measured.signal == pytest.approx(depth_dose(start_mm=0).signal)
    assert joined.measured.curve.points_mm[[0, -1]].tolist() == [[0, 0, 0], [300, 0, 0]]


@pytest.mark.parametrize(
    ("facts", "direction"),
    [({}, (0, 1)), ({"axis": "inline"}, (1, 0)), ({"axis": "inline", "mirrored": True}, (1, 0))],
)
def test_a_profile_is_centred_and_laid_along_its_axis(facts, direction):
    (one,) = curves(profile(off_mm=2, **facts)).used
    points_mm = one.measured.curve.points_mm
    along_mm = points_mm[:, 1:] @ direction
    assert np.average(along_mm, weights=one.measured.signal - 2) == pytest.approx(0, abs=0.05)
    assert set(points_mm[:, 0]) == {100} and not (points_mm[:, 1:] @ direction[::-1]).any()


def test_a_falling_diagonal_runs_from_the_gun_on_the_left():
    scan = replace(profile(141.4), axis="diagonal", falling=True, field_mm=(100, 100))
    _, inline_mm, crossline_mm = curves(scan).used[0].measured.curve.points_mm[0]
    assert inline_mm == pytest.approx(-crossline_mm) and inline_mm > 70


@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        (profile(medium="air"), "not measured in water"),
        (profile(accessories=("block 1",)), "accessory"),
        (profile(collimator_deg=45), "square to the tank"),
        (profile(field_centre_mm=(20, 0)), "about the axis"),
        (profile(offset_mm=48), "along an edge"),
        (profile(10), "under 20 mm"),
        (profile(field_mm=None), "field size is not stated"),
        (profile(wedge_deg=30), "no factor is given"),
        (profile(ssd_mm=None), "SSD is not stated"),
        (profile(ssd_mm=1000), "100 mm wide where 110 mm is expected"),
        (profile(off_mm=15), "too far for a set-up error"),
        (depth_dose(end_mm=60), "stops short of 100 mm"),
        (depth_dose(start_mm=50), "does not pass through its maximum"),
    ],
)
def test_what_is_left_out_is_named_with_its_reason(scan, reason):
    found = curves(profile(60), scan)
    assert sides(found) == [60]
    ((file, label, said),) = (vars(one).values() for one in found.left_out)
    assert (file, label) == ("tank.mcc", scan.label) and reason in said


def test_an_ssd_is_never_guessed_and_a_wrong_one_is_noticed():
    scans = profile(ssd_mm=None), depth_dose(ssd_mm=None)
    with pytest.raises(NeedsSsd):
        curves(*scans)
    with pytest.raises(InputError, match="most profiles have the wrong width"):
        curves(*scans, ssd_mm=1000)
    assert [one.measured.curve.ssd_mm for one in curves(*scans, depth_dose(ssd_mm=800), ssd_mm=900).used] == [
        900,
        900,
        800,
    ]


@pytest.mark.parametrize(
    ("facts", "mlc", "sigma_mm", "is_judged"),
    [
        ({"detector": "CC13"}, "hd120", 2.36, False),
        ({"detector": "CC13", "corrected": "by a model"}, "hd120", 0, False),
        ({"detector": "microDiamond", "sigma_mm": 4}, "hd120", 0, False),
        ({}, "hd120", 0, True),
        ({"sigma_mm": 3.8}, "hd120", 2.36, True),
        ({"sigma_mm": 3.8}, "agility", 0, True),
    ],
)
def test_a_chambers_blur_is_allowed_for_once(facts, mlc, sigma_mm, is_judged):
    found = curves(profile(**facts), mlc=mlc)
    assert (found.used[0].measured.curve.detector_sigma_mm, bool(found.notes)) == (sigma_mm, is_judged)


def test_a_wedge_is_turned_so_that_its_thin_edge_is_toward_the_gun():
    about = {"wedge_deg": 30, "field_mm": (100, 60)}
    along, across = curves(
        profile(tilt_per_mm=-0.003, **about), profile(60, axis="inline", **about), wedges={30: "W30"}
    ).used
    points_mm, signal = along.measured.curve.points_mm, along.measured.signal
    assert points_mm[signal.argmax(), 1] > 35 and not points_mm[:, 2].any()
    assert not across.measured.curve.points_mm[:, 1].any()
    assert {(one.wedge, one.field_mm) for one in (along, across)} == {("W30", (60, 100))}


@pytest.mark.parametrize(
    ("scans", "wedges", "words"),
    [
        ([depth_dose(energy=10)], [], "none of the scans is of an open field of 6X; their files say 10 MV"),
        ([depth_dose(medium="air")], [], "most often as it was not measured in water"),
        ([depth_dose(), profile(wedge_deg=30)], ["W30,30,0.6"], "along the slope of the 30° wedge"),
        ([depth_dose()], ["IN,30,0.6", "OUT,30,0.6"], "same angle"),
    ],
)
def test_too_little_for_a_fit_is_refused_with_the_cause(scans, wedges, words):
    inputs = FitInputs(name="", energy="6X", mlc="hd120", wedges=map(WedgeFactor.parse, wedges))
    with pytest.raises(InputError, match=words):
        curves_to_fit({"tank.mcc": scans}, inputs)


def test_energies_and_wedges_are_read_as_people_write_them():
    written = ["6x", "6 MV", "06X", "10fff", "10 MV FFF", "10X-FFF", "9E"]
    assert list(map(energy_key, written)) == ["6X", "6X", "6X", "10FFF", "10FFF", "10FFF", "9E"]
    assert WedgeFactor.parse(" W30, upper, 30, .62") == WedgeFactor(
        name="W30, upper", angle_deg=30, factor=0.62
    )
    for text in ("W30, 30", "W30, 0.62, 30", "W30, 30, nan", ""):
        with pytest.raises(InputError, match="is not a wedge's ID"):
            WedgeFactor.parse(text)


def test_real_files_that_name_no_detector_are_told_apart(real_data):
    paths = sorted((real_data / "scans/omnipro_table_csv").glob("*.csv"))
    files = {path.name: read_scans(path) for path in paths}
    assert len(files) == 5
    used = curves_of(files, "6X", "hd120", ssd_mm=1000).used
    assert (
        sum(one.measured.curve.detector_sigma_mm > 0 for one in used) == len(files["cole_6MV_cc13.csv"]) == 32
    )
    assert sides(curves_of(files, "10FFF", "hd120", ssd_mm=1000)) == [40, 70, 100, 200, 300, 400]
