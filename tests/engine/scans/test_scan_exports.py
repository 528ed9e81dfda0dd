"""An export says what its source said, or is refused with the fact that it cannot hold."""

from dataclasses import fields, replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from ml_engine.deconvolution.predict import reason_to_skip
from ml_engine.errors import InputError
from ml_engine.formats.scans import EXPORTS, Answers, BeamScan, parse_scans, read_scans, write_scans
from ml_engine.profiles.detectors import find_detector
from ml_engine.profiles.metrics import profile_metrics

X_MM, Z_MM = np.arange(-150.0, 151, 2), np.arange(0.0, 301, 5)
SET_UP = {"field_mm": (100.0, 60.0), "ssd_mm": 900.0, "energy": 6.0, "radiation": "photons"}


def profile(centre_mm=0, **facts):
    edges = ndtr((X_MM - centre_mm + 25) / 3) - ndtr((X_MM - centre_mm - 25) / 3)
    signal = 2 + 100 * edges * (1 + (X_MM - centre_mm) / 1000)
    return BeamScan.from_points(
        "profile", X_MM, signal, **SET_UP | {"axis": "crossline", "depth_mm": 50.0} | facts
    )


def depth_dose(start_mm=0, **facts):
    z_mm = Z_MM[start_mm <= Z_MM]
    return BeamScan.from_points(
        "depth_dose", z_mm, (1.5 - np.exp(-z_mm / 5)) * np.exp(-z_mm / 200), **SET_UP | facts
    )


def assert_same(read, wrote, tolerance=0.003):
    wrote, read = wrote.oriented(), read.oriented()
    for name in {field.name for field in fields(BeamScan)} - {
        "position_mm",
        "signal",
        "diagonal_deg",
        "w2cad_type",
    }:
        wanted = getattr(wrote, name)
        assert getattr(read, name) == (pytest.approx(wanted, abs=0.11) if name.endswith("_mm") else wanted), (
            name
        )
    assert read.angle_deg == pytest.approx(wrote.angle_deg, abs=0.11)
    assert wrote.w2cad_type in (None, read.w2cad_type)
    assert read.position_mm[[0, -1]] == pytest.approx(wrote.position_mm[[0, -1]], abs=0.11)
    again = np.interp(wrote.position_mm, read.position_mm, read.signal)
    assert again / again.max() == pytest.approx(wrote.signal / wrote.signal.max(), abs=tolerance)


def rarely(*values, usual):
    return st.sampled_from([usual] * 4 * len(values) + list(values))


def maybe(*values):
    return st.sampled_from([None, *values])


TENTHS_MM = st.integers(-400, 400).map(lambda tenths: tenths / 10)
FACTS = {
    "field_mm": st.sampled_from([(100.0, 60.0), (40.0, 40.0), (52.5, 200.0)]),
    "field_centre_mm": rarely((-110.0, 20.5), usual=(0.0, 0.0)),
    "field_shape": rarely("circular", usual="rectangular"),
    "ssd_mm": st.sampled_from([900.0, 1000.0]),
    "isocentre_mm": maybe(1000.0, 1435.0),
    "gantry_deg": maybe(0.0, 270.0),
    "collimator_deg": rarely(45.0, usual=None) | maybe(0.0, 90.0),
    "medium": rarely("air", usual="water"),
    "radiation": rarely("electrons", usual="photons"),
    "energy": st.sampled_from([2.5, 6.0, 18.0]),
    "fff": maybe(True, False),
    "offset_mm": TENTHS_MM,
    "detector": maybe("IBA CC13", "Kammer Nr. 2: groß", "=1+1", "'quoted'"),
    "detector_class": maybe("chamber", "diode", "diamond", "array"),
    "measured_at": maybe(datetime(2024, 2, 4, 17, 5, 9)),  # noqa: DTZ001
    "processing": st.sampled_from([(), ("smoothed",), ("smoothed", "symmetrised", "edited")]),
    "corrected": maybe("a model with a name that is far longer than one line of comment; set accepted"),
    "accessories": rarely(("block 1",), ("build-up 15", "applicator 2"), usual=()),
    "w2cad_type": rarely("BLD", usual=None),
    "w2cad_tags": st.sampled_from([(), ("CalibrationDepth 13", "CalibrationFactor 0.98")]),
}
WEDGES = st.just({}) | st.fixed_dictionaries(
    {"wedge_deg": st.sampled_from([15.0, 60.0]), "wedge_direction": maybe("left", "right", "target", "gun")}
)
LINES = {
    profile: st.fixed_dictionaries(
        {"axis": st.sampled_from(["crossline", "inline"]), "mirrored": st.booleans()}
    )
    | st.fixed_dictionaries(
        {"axis": st.just("diagonal"), "falling": st.booleans(), "diagonal_deg": maybe(4.0, 26.6, 70.0)}
    ),
    depth_dose: st.fixed_dictionaries(
        {
            "offset_inline_mm": TENTHS_MM,
            "fan_line": rarely(True, usual=False),
            "start_mm": rarely(50, usual=0),
        }
    ),
}


@st.composite
def any_scan(draw):
    make = draw(st.sampled_from(list(LINES)))
    facts = draw(st.fixed_dictionaries(FACTS))
    if facts["radiation"] == "electrons":  # whose applicator is no accessory
        facts["accessories"] = facts["accessories"][:1]
    return make(**facts, **draw(WEDGES), **draw(LINES[make]))


def unholdable(scan, export):
    """The words for each fact of a scan that a format has no place for."""
    relative, untyped = export in ("w2cad", "rfa300"), export == "w2cad" and not scan.w2cad_type
    is_profile = scan.kind == "profile"
    cases = {
        "fan line": scan.fan_line and export != "csv",
        "curve type, BLD": scan.w2cad_type and export in ("mcc", "rfa300"),
        "its block 1": "block 1" in scan.accessories and relative,
        "its build-up 15": "build-up 15" in scan.accessories and export in ("mcc", "w2cad"),
        "medium is air": relative and scan.medium == "air",
        "not centred": relative and any(scan.field_centre_mm),
        "partial depth dose": relative and scan.position_mm[0] == 50,
        "field is circular": export == "w2cad" and scan.field_shape == "circular",
        "collimator is at 45°": export == "w2cad" and scan.collimator_deg == 45,
        "of electron scans": untyped and scan.radiation == "electrons" and (is_profile or scan.wedge_deg),
        "wedged diagonal": untyped and scan.wedge_deg and scan.axis == "diagonal",
        "direction of its wedge": untyped and is_profile and scan.wedge_deg and not scan.wedge_direction,
    }
    return [words for words, applies in cases.items() if applies]


def test_the_property_covers_every_fact():
    lines = {"axis", "mirrored", "falling", "diagonal_deg", "depth_mm", "offset_inline_mm", "fan_line"}
    others = {"kind", "position_mm", "signal", "wedge_deg", "wedge_direction"}
    assert {field.name for field in fields(BeamScan)} == {*FACTS, *lines, *others}


@pytest.mark.parametrize("export", EXPORTS)
@settings(max_examples=150)
@given(any_scan())
def test_every_fact_survives_or_the_export_is_refused_by_name(export, scan):
    if reasons := unholdable(scan, export):
        with pytest.raises(InputError, match=f"cannot hold scan 1 .*({'|'.join(reasons)})"):
            write_scans([scan], export)
    else:
        assert_same(parse_scans(write_scans([scan], export))[0], scan, 0.01)


@pytest.mark.parametrize("export", EXPORTS)
def test_every_real_scan_survives_or_is_refused(real_data, export):
    paths = sorted((real_data / "scans").glob("*/*"))
    assert len(paths) == 41
    survived = 0
    for path in paths:
        for scan in read_scans(path)[:3]:
            try:
                data = write_scans([scan], export)
            except InputError as error:
                assert "scan 1 (" in str(error) and export != "csv"
                continue
            assert_same(parse_scans(data)[0], scan, 0.02)
            survived += 1
    assert survived == {"w2cad": 43, "mcc": 76, "rfa300": 52, "csv": 78}[export]


@pytest.mark.parametrize("export", ["w2cad", "rfa300"])
def test_the_deep_half_of_a_depth_dose_is_not_passed_off_as_a_whole_one(export):
    with pytest.raises(
        InputError, match=r"scan 2 \(6 MV, 100×60 mm, depth dose\): it is a partial depth dose"
    ):
        write_scans([depth_dose(), depth_dose(50)], export)


def w2cad(*tags, rows=None):
    rows = rows or [
        f"<{x:+06.1f} +000.0 +050.0 {y:+06.1f}>" for x, y in zip(X_MM, profile().signal, strict=True)
    ]
    return "\n".join(["$NUMS 001", "$STOM", "%FLSZ 100*100", *tags, *rows, "$ENOM", "$ENOF"]).encode()


DEPTH_ROWS = [
    f"<+000.0 +000.0 {z:+06.1f} {70 * y:+06.1f}>" for z, y in zip(Z_MM, depth_dose().signal, strict=True)
]


@pytest.mark.parametrize(
    ("tags", "rows"),
    [
        (["%BMTY PHO", "%TYPE WDP", "%WDGL 15", "%WDGD L", "%SSD  1000"], None),
        (["%BMTY PHO", "%TYPE WLP", "%WDGL 60", "%WDGD R", "%SSD  1000"], None),
        (["%BMTY PHO", "%TYPE WDP", "%WDGL MW", "%WDGD In", "%SSD  1000"], None),
        (["%BMTY PHO", "%TYPE WDD_SSD80", "%WDGL 30", "%SSD  0800"], DEPTH_ROWS),
        (["%BMTY ELE", "%TYPE BLD", "%SSD  1000"], DEPTH_ROWS),
        (["%BMTY ELE", "%TYPE MeasuredProfileForOpenBeam", "%SPD 95.0"], None),
        (
            ["%BMTY ELE", "%TYPE MeasuredDepthDosesForOpenBeam", "%SPD 100.0", "%CalibrationDepth 1.3"],
            DEPTH_ROWS,
        ),
    ],
)
def test_w2cad_keeps_the_type_and_direction_that_it_read(tags, rows):
    written = write_scans(parse_scans(w2cad(*tags, rows=rows)), "w2cad").decode("cp1252").splitlines()
    assert set(tags) <= set(written)


def test_the_phantom_distance_of_an_electron_file_is_its_ssd():
    assert parse_scans(w2cad("%BMTY ELE", "%SPD 95.0"))[0].ssd_mm == 950


@pytest.mark.parametrize(
    ("scan", "tags"),
    [
        (profile(wedge_deg=15.0, wedge_direction="left"), ["%TYPE WDP", "%WDGD L"]),
        (profile(wedge_deg=15.0, wedge_direction="right", axis="inline"), ["%TYPE WLP", "%WDGD R"]),
        (profile(wedge_deg=60.0, wedge_direction="gun", axis="inline"), ["%TYPE WDP", "%WDGD R"]),
        (depth_dose(radiation="electrons"), ["%TYPE MeasuredDepthDosesForApplicator", "%SPD 90.0"]),
    ],
)
def test_w2cads_type_follows_from_facts_not_from_the_shape(scan, tags):
    assert set(tags) <= set(write_scans([scan], "w2cad").decode("cp1252").splitlines())


def test_a_w2cad_file_holds_one_beam():
    with pytest.raises(InputError, match="choose 6 MV or 6 MV FFF"):
        write_scans([profile(), profile(fff=True)], "w2cad")


def rfa300(row, *comments):
    rows = [f"= {row.format(x)} 50.0 {y:.1f}" for x, y in zip(X_MM, profile(111).signal, strict=True)]
    return "\n".join([":MSR 1", *comments, "%FSZ 60 100", *rows, ":EOM"]).encode()


def test_the_x_of_rfa300_is_inline_and_grows_toward_the_target():
    (along_x,), (along_y,) = parse_scans(rfa300("{} 0")), parse_scans(rfa300("5 {}"))
    assert (along_x.axis, along_x.field_mm, along_y.axis, along_y.offset_mm) == (
        "inline",
        (100, 60),
        "crossline",
        -5,
    )
    assert profile_metrics(along_x).centre_mm == pytest.approx(-111, abs=0.3)
    assert profile_metrics(along_y).centre_mm == pytest.approx(111, abs=0.3)


def test_rfa300_is_written_as_other_programs_read_it():
    scan = profile(111, axis="inline", offset_mm=5.0, collimator_deg=90.0, fff=True, processing=("smoothed",))
    lines = [" ".join(line.split()) for line in write_scans([scan], "rfa300").decode().splitlines()]
    points = np.array([line.split()[1:] for line in lines if line.startswith("=")], float)
    assert np.median(points[points[:, 3] > 50, :2], axis=0) == pytest.approx([-111, 5], abs=1)
    assert {"%BRD 1000", "%GPO 0", "%CPO 90", "%FSZ 60 100", "! FFF, smoothed"} <= set(lines)


def test_an_rfa300_file_whose_x_is_crossline_says_so_or_a_person_does():
    marked = parse_scans(rfa300("{} 0", "# Axes: X is crossline, Y is inline"))[0]
    answered = parse_scans(rfa300("{} 0"), Answers(x_is_crossline=True))[0]
    for scan in (marked, answered):
        assert scan.axis == "crossline" and profile_metrics(scan).centre_mm == pytest.approx(111, abs=0.3)
    assert (
        parse_scans(write_scans([profile()], "rfa300"), Answers(x_is_crossline=True))[0].axis == "crossline"
    )


def mcc(curve, *keys):
    head = ["BEGIN_SCAN 1", "INPLANE_AXIS_DIR=GUN_TARGET", f"SCAN_CURVETYPE={curve}", "SCAN_DEPTH=100", *keys]
    return "\n".join([*head, "BEGIN_DATA", "0 1", "10 2", "END_DATA", "END_SCAN 1"]).encode()


@pytest.mark.parametrize(
    ("curve", "keys", "label"),
    [
        (
            "PDD",
            ["SCAN_OFFAXIS_INPLANE=30", "SCAN_OFFAXIS_CROSSPLANE=20"],
            "depth dose, (20, -30) mm off axis",
        ),
        (
            "PDD",
            ["COLL_OFFSET_INPLANE=-110", "COLL_OFFSET_CROSSPLANE=-50"],
            "centred at (-50, 110) mm, depth dose",
        ),
        ("PDD", ["MEAS_MEDIUM=AIR"], "depth dose, in air"),
        ("CROSSPLANE_PROFILE", ["SCAN_ANGLE=-26.60"], "diagonal at 26.6°, 100 mm deep"),
        ("INPLANE_PROFILE", ["SCAN_ANGLE=-30"], "diagonal at -60°, 100 mm deep"),
        ("CROSSPLANE_PROFILE", ["SCAN_ANGLE=90"], "inline, 100 mm deep"),
    ],
)
def test_mcc_gives_the_whole_set_up(curve, keys, label):
    assert parse_scans(mcc(curve, *keys))[0].label == label


def test_an_mcc_diagonal_is_written_with_the_angle_that_was_read():
    lines = write_scans(parse_scans(mcc("CROSSPLANE_PROFILE", "SCAN_ANGLE=-26.60")), "mcc").decode().split()
    assert {"SCAN_ANGLE=-26.60", "SCAN_CURVETYPE=CROSSPLANE_PROFILE", "INPLANE_AXIS_DIR=GUN_TARGET"} <= set(
        lines
    )


def test_omnipro_and_sun_nuclear_give_the_whole_set_up():
    omnipro = (
        "Collimator\t45 °\nSAD, SSD [cm]:\t100\t90\nField position inline (min, max) [cm]:\t0\t10\nMedium:\tAir\n"
        "Points [cm]:\tInline\tCrossline\tDepth\tDose\n2 1 0 50\n2.3 1 15 100\n2.6 1 30 40\n"
    )
    (scan,) = parse_scans(omnipro.encode())
    assert scan.label == "centred at (0, 50) mm, collimator 45°, fan line, (10, 23) mm off axis, in air"
    assert (scan.ssd_mm, scan.isocentre_mm) == (900, 1000)
    snc = (
        "Tab-Delimited Scan Output\nBEGIN SCAN\nSummary FieldSize X (cm)\t10\nSummary FieldSize Y (cm)\t10\n"
        "BEGIN DOSE TABLE\n-1 0 5 50\n1 0 5 60\nEND DOSE TABLE\nCollimation Type\tJaws\n"
        "Collimator Position Jaws X2 (cm)\t10\nScan Medium\tAir\nEND SCAN\n"
    )
    assert (
        parse_scans(snc.encode())[0].label
        == "100×100 mm, centred at (50, 0) mm, crossline, 50 mm deep, in air"
    )


def test_a_profile_that_changes_depth_is_refused():
    with pytest.raises(InputError, match="depth changes by 50 mm"):
        parse_scans(b":MSR 1\n= 0 -100 50 1\n= 0 100 100 1\n:EOM\n")


def test_text_from_a_file_never_becomes_a_formula():
    table = write_scans(
        [replace(profile(), detector="=1+1", medium="@air", w2cad_tags=("-2+3",))], "csv"
    ).decode()
    assert ",'=1+1" in table and ",'@air" in table and ",'-2+3" in table


def changed(export, old, new):
    data = write_scans([profile(detector="CC13")], export)
    assert old in data
    return data.replace(old, new)


OMNIPRO = "Energy:\t{}\n{}\nPoints [mm]:\nInline\tCrossline\tDepth\tDose\n0 0 10 99\n0 0 20 98\n"


@pytest.mark.parametrize(
    ("data", "accessories"),
    [
        (changed("rfa300", b"%BUP \t0", b"%BUP \t15"), ("build-up 15",)),
        (changed("rfa300", b"%ASC \t0", b"%ASC \t3"), ("applicator 3",)),
        (changed("rfa300", b"%MEA \t2", b"%MEA \t6"), ("wedge of unknown angle",)),
        (changed("mcc", b"WEDGE_ANGLE=0.00", b"BLOCK=1"), ("block 1",)),
        (changed("mcc", b"WEDGE_ANGLE=0.00", b"WEDGE=EDW"), ("wedge EDW",)),
        (changed("mcc", b"WEDGE_ANGLE=0.00", b"BLOCK=0\nWEDGE=None"), ()),
        (OMNIPRO.format("6 MV", "Applicator:\tCone 10").encode(), ("applicator Cone 10",)),
        (OMNIPRO.format("6 MV", "Applicator:\t<none>").encode(), ()),
        (OMNIPRO.format("6 MeV", "Applicator:\t10x10").encode(), ()),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_an_accessory_is_read_and_is_never_exported_or_corrected_as_an_open_field(data, accessories):
    (scan,) = parse_scans(data)
    assert scan.accessories == accessories == parse_scans(write_scans([scan], "csv"))[0].accessories
    for accessory in accessories:
        assert accessory in scan.label
        assert accessory in reason_to_skip(profile(accessories=accessories), find_detector("CC13"))
        with pytest.raises(InputError, match=f"no place for its {accessory}"):
            write_scans([profile(accessories=accessories)], "w2cad")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (changed("mcc", b"WEDGE_ANGLE=0.00", b"INCLINATION_ANGLE=20.00"), "inclined by 20°"),
        (changed("rfa300", b"%TYP \tSCN", b"%TYP \tISO"), "'ISO' is neither"),
        (changed("rfa300", b"%SCN \tPRO", b"%SCN \tTMR"), "'TMR' is neither"),
        (OMNIPRO.format("6 MV", "Scan type:\tTPR").encode(), "'TPR' is neither"),
        (b"Depth (mm),TMR\n" + b"".join(b"%d,0.9\n" % mm for mm in range(9)), "'TMR' is neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_curve_is_refused_by_name(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_scans(data)
