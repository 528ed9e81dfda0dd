import csv
import io
import zipfile
from dataclasses import replace
from datetime import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ml_engine.errors import InputError
from ml_engine.formats.scans import (
    EXPORTS,
    Answers,
    NeedsAnswer,
    is_scan_file,
    parse_scans,
    read_scans,
    write_scans,
)
from ml_engine.profiles.detectors import DetectorSpec, extended_catalogue, find_detector, with_detector
from ml_engine.profiles.metrics import measure, profile_metrics
from ml_engine.simulation.scans import SimulatedLinac, Tank, depth_dose, profile

FACTS = {"detector": "IBA CC13", "detector_class": "chamber", "measured_at": datetime(2024, 2, 4)}  # noqa: DTZ001


def scans():
    rng, tank = np.random.default_rng(0), Tank(step_mm=2)
    return [
        profile(SimulatedLinac(slope_per_mm=0.001), 30, 50, None, tank, rng, corrected="model 1", **FACTS),
        replace(
            profile(SimulatedLinac(), 30, 100, None, tank, rng, axis="inline", **FACTS),
            field_mm=(60, 30),
            offset_mm=5,
        ),
        profile(SimulatedLinac(), 30, 15, None, tank, rng, axis="diagonal", falling=True, **FACTS),
        depth_dose(SimulatedLinac(), 100, Tank(step_mm=10), rng, **FACTS),
    ]


def test_every_real_file_matches_its_expected_row(real_data):
    with (real_data / "scans/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 41
    for row in rows:
        found = read_scans(real_data / row["file"])
        assert is_scan_file((real_data / row["file"]).read_bytes()), row["file"]
        assert len(found) == int(row["scans"]), row["file"]
        assert all((np.diff(scan.position_mm) > 0).all() and not scan.accessories for scan in found)
        if row["detector"] == "ION":
            assert {(scan.detector, scan.detector_class) for scan in found} == {(None, "chamber")}
        elif "file name" in row["detector"] or row["file"].endswith(".xlsx"):
            assert {scan.detector for scan in found} == {None}
        elif row["detector"] != "-":
            assert {scan.detector.removesuffix(" F") for scan in found} == set(row["detector"].split(";"))


@pytest.mark.parametrize(
    ("name", "label", "width_mm"),
    [
        ("snc/bistro_selftest16_snc.snctxt", "6 MV, 400×400 mm, crossline, 50 mm deep", 420),
        ("omnipro_txt/bistro_selftest32_x7c15.txt", "7 MV, 150×150 mm, crossline, 50 mm deep", 142.5),
        ("rfb/radpy_Test1.rfb", "6 MV, 30×30 mm, crossline, 16 mm deep", 30.5),
        ("rfa300_asc/fanzy_IBA_Example_ASCII_Format.asc", "15 MV, 100×100 mm, crossline, 30 mm deep", 103),
        ("w2cad/rd1d_6X_Beam_Configuration_Eclipse.data", "100×100 mm, profile, 50 mm deep", 105),
        ("mcc/pymcc_30x30FFFxy.mcc", "10 MV FFF, 300×300 mm, inline, 100 mm deep", 299),
    ],
)
def test_real_widths_follow_from_the_geometry(real_data, name, label, width_mm):
    scan = read_scans(real_data / "scans" / name)[0]
    assert scan.label == label
    assert profile_metrics(scan).width_mm == pytest.approx(width_mm, abs=1)


def test_damaged_real_files_raise_only_input_error(real_data):
    rng = np.random.default_rng(0)
    names = (
        "rfb/*Test2*",
        "snc/*.txt",
        "snc/*.snctxt",
        "omnipro_txt/*v74.txt",
        "omnipro_txt/*32*",
        "w2cad/*.data",
    )
    paths = [path for name in (*names, "xlsx/*") for path in sorted((real_data / "scans").glob(name))]
    assert len(paths) == 7
    for path in paths:
        data = path.read_bytes()
        for _ in range(25):
            damaged = bytearray(data)
            for at in rng.integers(0, min(len(data), 2500), 4):
                damaged[at] = rng.choice([rng.integers(256), *b"0e-\t\n"])
            try:
                [measure(scan, "flattened") for scan in parse_scans(bytes(damaged))]
            except InputError as error:
                assert "\n" not in str(error)


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_of_several_scans_is_recognised_and_keeps_their_order(export):
    data = write_scans(scans(), export)
    assert is_scan_file(data)
    assert [(scan.axis, scan.depth_mm) for scan in parse_scans(data)] == [
        (s.axis, s.depth_mm) for s in scans()
    ]


@pytest.mark.parametrize("export", EXPORTS)
def test_a_mirrored_axis_is_exported_in_iec_sense(export):
    mirrored = parse_scans(write_scans(scans(), "mcc").replace(b"LEFT_RIGHT", b"RIGHT_LEFT"))[0]
    assert mirrored.mirrored and mirrored.signal == pytest.approx(scans()[0].signal, rel=1e-4)
    (read,) = parse_scans(write_scans([mirrored], export))
    assert not read.mirrored
    assert np.interp(-10, read.position_mm, read.signal) > 1.01 * np.interp(10, read.position_mm, read.signal)


def test_an_export_never_invents_a_header():
    with pytest.raises(InputError, match="needs the SSD of scan 1"):
        write_scans([replace(scans()[0], ssd_mm=None)], "w2cad")


@pytest.mark.parametrize("export", ["mcc", "w2cad", "rfa300"])
def test_a_file_cut_short_is_refused(export):
    data = write_scans(scans(), export)
    for end in range(300, len(data) - 60, 211):
        with pytest.raises(InputError):
            parse_scans(data[:end])


@given(
    st.sampled_from(list(EXPORTS)),
    st.integers(0, 900),
    st.integers(0, 30),
    st.binary(max_size=8) | st.just(b"1e999"),
)
def test_any_damage_raises_only_input_error(export, at, length, junk):
    data = write_scans(scans()[:1], export)
    try:
        found = parse_scans(data[:at] + junk + data[at + length :])
    except InputError:
        return
    assert all(np.isfinite(scan.signal).all() for scan in found)


def two_columns(header, separator=",", decimal="."):
    rows = [f"{x / 2}|{100.5 - x * x}".replace(".", decimal).replace("|", separator) for x in range(-5, 6)]
    return "\r\n".join([header, *rows])


@pytest.mark.parametrize(
    "data",
    [
        two_columns("Position (cm),Dose").encode(),
        two_columns("Annual scans\n\nPOSITION [CM];Dose", ";", ",").encode("cp1252"),
        (two_columns("x_cm\tDose °", "\t") + "\n\n\nMeasured by AB\n").encode("utf-16"),
        two_columns("Position,Dose,Note\n[cm],%,").replace("75.5", "75.5,checked").encode(),
        two_columns("x_cm dose", "   ").encode("utf-8-sig"),
    ],
)
def test_two_columns_as_people_save_them(data):
    (scan,) = parse_scans(data)
    assert (scan.kind, scan.position_mm[0], scan.signal[0], len(scan.signal)) == ("profile", -25, 75.5, 11)


@pytest.mark.parametrize(
    ("heading", "unit", "end_mm"),
    [
        ("Crossline 10x10 cm (mm)", None, 2.5),
        ("Position (cm) at depth 100 mm", None, 25),
        ("SSD 90 cm 5 cm deep x_mm", None, 2.5),
        ("Crossline (10 cm x 10 cm)", "mm", 2.5),
        ("Crossline mm or cm", "cm", 25),
    ],
)
def test_another_length_in_a_heading_is_not_the_unit_or_the_axis(heading, unit, end_mm):
    data = two_columns(f"{heading},Dose (%) at 10 cm").encode()
    (scan,) = parse_scans(data, Answers(unit))
    assert (scan.kind, scan.position_mm[-1]) == ("profile", end_mm)
    if unit:
        with pytest.raises(NeedsAnswer, match="unit"):
            parse_scans(data)


def test_units_inside_cells_are_read():
    rows = [f"{x} cm;{100 - x * x},5 cGy" for x in range(-3, 3)]
    (scan,) = parse_scans("\n".join(["Depth:;50 mm", *rows, "30mm;91,5"]).encode())
    assert scan.position_mm.tolist() == [-30, -20, -10, 0, 10, 20, 30] and scan.signal[3] == 100.5
    with pytest.raises(InputError, match="line 7: '0,9 Gy' is not in the unit of the readings above it"):
        parse_scans("\n".join([*rows, "3 cm;0,9 Gy"]).encode())


TABLE = {
    "index": "0,1,2",
    "type": "Scan Type:,Crossline,Crossline",
    "energy": "Energy:,6 MV,6 MV",
    "depth": "Depth:,15.0 mm,50.0 mm",
    "colours": ",Color [Blue],Color [Teal]",
    "coordinate": "Coordinate [mm]:,,",
}


def table_without(*deleted):
    points = [f"{x},{100 - x * x},{90 - x * x}" for x in range(-5, 6)]
    return "\n".join([*(row for name, row in TABLE.items() if name not in deleted), *points]).encode()


@pytest.mark.parametrize(
    ("deleted", "answers", "label"),
    [
        (["energy", "colours"], Answers(), "crossline, 50 mm deep"),
        (["type"], Answers(), "6 MV, profile, 50 mm deep"),
        (["index", "type", "energy", "depth"], Answers(axis="inline"), "inline"),
        (["coordinate"], Answers("mm"), "6 MV, crossline, 50 mm deep"),
        (["type", "coordinate"], Answers("mm"), "6 MV, profile, 50 mm deep"),
    ],
)
def test_a_scanners_table_is_read_with_header_rows_deleted(deleted, answers, label):
    _, second = parse_scans(table_without(*deleted), answers)
    assert (second.label, second.position_mm[0], second.signal[5], len(second.signal)) == (label, -5, 90, 11)


def test_a_table_without_its_unit_asks_and_one_without_labels_says_what_it_lacks():
    with pytest.raises(NeedsAnswer, match="unit of its positions"):
        parse_scans(table_without("coordinate"))
    with pytest.raises(InputError, match="several columns of numbers"):
        parse_scans(table_without(*TABLE))


def test_a_unit_or_an_axis_is_never_guessed():
    data = "\n".join(f"{x},{100 - x}" for x in range(10)).encode()
    with pytest.raises(NeedsAnswer) as error:
        parse_scans(data)
    assert error.value.facts == ("unit", "axis")
    (scan,) = parse_scans(data, Answers("cm", "depth"))
    assert (scan.kind, scan.position_mm[-1]) == ("depth_dose", 90)


def test_a_comma_that_may_mark_thousands_is_refused():
    with pytest.raises(InputError, match="'1,200' could mark thousands"):
        parse_scans(b"x (mm);counts\n-2;300\n-1;1,200\n0;2,400\n1;1,200\n2;300")


def test_a_wide_table_is_recognised_and_too_many_scans_are_refused():
    assert is_scan_file(write_scans(scans()[:1] * 400, "csv"))
    with pytest.raises(InputError, match="more than 5,000 scans"):
        parse_scans(b":MSR 1\n" + b"= 0 0 0 1\n:EOM\n" * 5001)


@pytest.mark.parametrize(("cell", "line"), [("91.5", 4), ("75.5", 2)])
def test_a_bad_cell_names_its_line(cell, line):
    with pytest.raises(InputError, match=f"line {line}: 'n/a' is not a reading"):
        parse_scans(two_columns("x (mm),dose").replace(cell, "n/a").encode())


def test_cells_formatted_as_percentages_read_as_shown():
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Depth (mm)", "Dose"])
    for depth_mm in range(6):
        book.active.append([depth_mm, 0.95])
        book.active.cell(depth_mm + 2, 2).number_format = "0.0%" if depth_mm else '0.0"%"'
    book.save(data)
    assert parse_scans(data.getvalue())[0].signal.tolist() == [0.95, 95, 95, 95, 95, 95]


def test_a_table_in_a_workbook_and_a_zip_bomb():
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in csv.reader(write_scans(scans(), "csv").decode("utf-8-sig").splitlines()):
        book.active.append([None, *row])
    book.save(data)
    assert [scan.label for scan in parse_scans(data.getvalue())] == [scan.label for scan in scans()]
    with zipfile.ZipFile(data, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("big.xml", bytes(101_000_000))
    with pytest.raises(InputError, match="unpacks to more than"):
        parse_scans(data.getvalue())


@pytest.mark.parametrize(
    "data",
    [b"", b"\x00\xff" * 50, b"B\nDoe,Jane,1\n" + b"1,2,3,4\n" * 20, b"plan,rate\n" + b"17,98.5\n" * 20],
)
def test_other_files_are_not_scans(data):
    assert not is_scan_file(data)


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("CC 13 Field", "IBA CC13"),
        ("cc04 liggend", "IBA CC04"),
        ("PTW 31010 Semiflex 2022", "PTW 31010"),
        ("PTW 31002 Semiflex", None),
        ("CC130", None),
        ("Thimble", None),
        ("CC13 or CC04", None),
        ("PTW 60008 Diode P", "PTW 60008"),
        ("PFD3G", "IBA PFD"),
        ("microSilicon", "PTW 60023"),
        ("PTW microSilicon X", "PTW 60022"),
    ],
)
def test_a_detector_is_recognised_only_by_its_model(name, found):
    assert getattr(find_detector(name), "name", None) == found


@pytest.mark.parametrize(
    ("name", "kind", "result"),
    [
        (None, None, "IBA CC13"),
        ("Thimble", "chamber", "IBA CC13"),
        ("Ion chamber (field)", None, "IBA CC13"),
        ("IC 15", "chamber", "IC 15"),
        ("CC04 liggend", "chamber", "CC04 liggend"),
        ("Diode", "diode", "Diode"),
    ],
)
def test_a_stated_detector_never_replaces_one_that_the_file_names(name, kind, result):
    scan, cc13 = replace(scans()[0], detector=name, detector_class=kind), find_detector("CC13")
    assert with_detector(scan, cc13).detector == result
    assert with_detector(scan, cc13, overrule=True).detector == "IBA CC13"


def test_a_redefined_detector_keeps_its_aliases():
    catalogue = extended_catalogue([DetectorSpec("iba cc13", "chamber", 6.1, aliases=("Blue one",))])
    for name in ("CC 13 Field", "blue one"):
        assert find_detector(name, catalogue).diameter_mm == 6.1


@pytest.mark.parametrize("saved", ["\t", ",", ";", "quoted", "xlsx"])
def test_sun_nuclears_clipboard_table_is_read_from_whatever_it_was_pasted_into(saved):
    rows = [
        *(["Delivery System", "Linac"], ["ENERGY ", "10 MV"], ["Scan Type", "Crossline"], ["Depth", "5 cm"]),
        *(["Field", "9.6cm x 10.4cm (Jaws)"], ["Wedge", "Open Field"], [], ["", "9.6cm : ScanId=397"]),
        *([position_cm / 2, 100 + position_cm, "checked"] for position_cm in range(-3, 4)),
    ]
    if saved == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([None, *row])
        book.save(file := io.BytesIO())
        data = file.getvalue()
    else:
        style = {"quoting": csv.QUOTE_ALL} if saved == "quoted" else {"delimiter": saved}
        csv.writer(file := io.StringIO(), **style).writerows(rows)
        data = file.getvalue().encode()
    (scan,) = parse_scans(data)
    assert is_scan_file(data) and scan.label == "10 MV, 96×104 mm, crossline, 50 mm deep"
    assert (list(scan.position_mm), list(scan.signal)) == (list(range(-15, 16, 5)), list(range(97, 104)))


def test_a_no_break_space_hides_no_label():
    file = "Field size:\t60 x 100 mm\nDetector Type:\tCC04 F\nPoints [mm]:\n0 0 10 99\n0 0 20 98\n"
    (scan,) = parse_scans(data := file.replace(" ", "\xa0").encode())
    assert is_scan_file(data) and (scan.field_mm, scan.detector) == ((100, 60), "CC04 F")
