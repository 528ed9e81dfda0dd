"""Sheets with what people add to them: merged cells, formats, summaries and lenient analyses."""

import io
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from openpyxl.utils.datetime import MAC_EPOCH, to_excel
from openpyxl.worksheet.cell_range import CellRange

from ml_engine.formats.results import Layout, open_table, read_rows
from ml_engine.formats.results.dates import Dates
from tests.engine.results.test_sheets import at, read, results

HEADER = ["Patient ID", "Plan", "Date", "Field", "GPR 3%/2mm"]
TWO = "Patient ID,Plan,Field,Date,GPR 3%/2mm\nA1,Pelvis,Arc1,2025-03-14,99\nA2,Neck,Arc1,2025-03-15,97\n"
SNC = """\
Patient ID,QA Date,Dose Type,Difference (%),Distance (mm),Threshold (%),Meas Uncertainty,Use Global (%),Pass (%)
A1,2025-03-14,Absolute,3,2,10,No,Yes,99
A1,2025-03-14,Relative,3,2,10,No,Yes,99
A1,2025-03-14,Absolute,3,2,10,Yes,Yes,99
"""


def workbook(rows, merged=(), formats=None, epoch=None):
    book, file = Workbook(), io.BytesIO()
    book.epoch = epoch or book.epoch
    for row in rows:
        book.active.append(row)
    book.active.merged_cells.ranges = set(map(CellRange, merged))
    for cell, pattern in (formats or {}).items():
        book.active[cell].number_format = pattern
    book.save(file)
    return file.getvalue()


def facts(sheet, **stated):
    return [
        one and (one.patient_identifier, one.plan_name, one.field_name, one.measured_at, one.pass_rate)
        for one in results(sheet, **stated)
    ]


BOTH_ARCS = [("A1", "Pelvis", "Arc1", at("2025-03-14"), 99), ("A1", "Pelvis", "Arc2", at("2025-03-14"), 82)]
MERGED = [HEADER, ["A1", "Pelvis", "2025-03-14", "Arc1", 99], [None, None, None, "Arc2", 82]]


@pytest.mark.parametrize("last_row", [3, 1_048_576])
def test_a_merged_cell_belongs_to_each_of_its_rows(last_row):
    assert facts(workbook(MERGED, [f"{column}2:{column}{last_row}" for column in "ABC"])) == BOTH_ARCS


def test_merged_titles_and_a_header_of_two_rows():
    rows = [
        ["QA 2025"],
        ["Patient ID", "Plan", "GPR"],
        [None, None, "3%/2mm", "2%/2mm"],
        ["A1", "Neck", 99, 93],
    ]
    read = results(workbook(rows, ["A1:D1", "A2:A3", "B2:B3", "C2:D2"]))
    assert [(one.patient_identifier, one.dose_percent, one.pass_rate) for one in read] == [
        ("A1", 3, 99),
        ("A1", 2, 93),
    ]


def test_merged_cells_saved_as_csv_are_queried_and_then_read():
    sheet = "\n".join(",".join(str(cell or "") for cell in row) for row in MERGED)
    assert "no patient ID, though other rows do" in read(sheet)[1].refusal
    assert facts(sheet, fill_down=True) == BOTH_ARCS


@pytest.mark.parametrize(
    ("pattern", "shown"),
    [
        ("0000000", "0004711"),
        ("000", "4711"),
        ("00\\-0000", "00-4711"),
        ('"QA"00000;@', "QA04711"),
        ('"P"0', "P4711"),
        ("#,##0", "4711"),
        ("0.00", "4711"),
    ],
)
def test_an_id_held_as_a_number_is_read_as_it_is_shown(pattern, shown):
    data = workbook(
        [HEADER, [4711, "Pelvis", "2025-03-14", "Arc1", 94.6]], formats={"A2": pattern, "E2": "00"}
    )
    assert facts(data) == [(shown, "Pelvis", "Arc1", at("2025-03-14"), 94.6)]


def test_the_spelling_of_a_space_or_an_accent_makes_no_new_result():
    keys = [read(TWO.replace("Pelvis", name))[0].key for name in ("Cérebro A", "Ce\u0301rebro\xa0A")]
    assert keys[0] == keys[1]


@pytest.mark.parametrize(
    "summary",
    [
        "Mean,,,,98\nSD,,,,1.4",
        ",,,Average:,98\n,,,Std. dev.,0.9",
        "Min,,,,97\nMax,,,,99",
        "Mean,Pelvis,,,98\nSD,Pelvis,,,1.4",
        "A2,Neck,Mean,2025-03-15,97\nA2,Neck,SD,2025-03-15,0",
        "MITTELWERT,,,,98\nn,,,,2",
    ],
)
def test_a_summary_is_no_result_and_no_fault(summary):
    rows = read(TWO + summary)
    assert [row.result for row in rows] == [*results(TWO), None, None]
    assert [row.is_summary for row in rows] == [False, False, True, True]


def test_a_summary_in_unknown_words_is_queried():
    assert "looks like a summary" in read(TWO + "Keskiarvo,,,,98")[2].refusal


@pytest.mark.parametrize("line", ["SD,Neck,Arc1,2025-03-15,82", "A3,Max,SD,2025-03-15,82", "A3,,,,82"])
def test_a_result_that_only_shares_a_summarys_word_is_kept(line):
    assert results(TWO + line)[2].pass_rate == 82


@pytest.mark.parametrize("fractions", [False, True])
def test_a_lone_fraction_among_percentages_is_queried(fractions):
    first, second = read(TWO.replace(",97", ",0.97"), fractions=fractions)
    assert (first.result.pass_rate, second.result) == (99, None)
    assert "write 97% or 0.97%" in second.refusal
    assert [results(TWO.replace(",97", f",{cell}"))[1].pass_rate for cell in ("0.97%", "0")] == [0.97, 0]


def test_a_count_under_fractions_does_not_turn_them_into_failures():
    sheet = TWO.replace(",99", ",0.99").replace(",97", ",0.97") + "Count,,,,2"
    assert results(sheet, fractions=True) == [*results(TWO), None]


def test_lenient_analyses_are_told_apart():
    rows = read(SNC)
    expected = [(False, False), (True, False), (False, True)]
    assert [(row.result.relative, row.result.with_uncertainty) for row in rows] == expected
    alone = [read("\n".join([SNC.splitlines()[0], line]))[0].key for line in SNC.splitlines()[1:]]
    assert alone == [row.key for row in rows] and len(set(alone)) == 3
    assert not results(SNC, relative=True, with_uncertainty=True)[0].relative


def test_a_mapping_that_overlooks_the_dose_type_still_reads_it():
    layout = Layout("Own sheet", ("pass%",), {}, dose_percent=3, distance_mm=2)
    table = open_table(SNC.encode())
    assert read_rows(table, layout)[1].result.relative
    assert not read_rows(table, replace(layout, columns={"relative": ()}))[1].result.relative


@pytest.mark.parametrize(
    ("header", "cell", "relative"),
    [
        ("Comparison Type", "Relative Dose Comparison (DTA/Gamma using 2D Mode)", True),
        ("Comparison Type", "Absolute Dose Comparison (GC/Gamma using 3D Mode)", False),
        ("Abs/Rel", "RD", True),
        ("Relative", "yes", True),
        ("Relative", "no", False),
        ("Criteria", "3%/2mm rel.", True),
        ("Normalisation", "global, relative", True),
        ("Normalisation", "relative to max dose", False),
        ("Dose Type", "Other", None),
    ],
)
def test_words_for_a_relative_analysis(header, cell, relative):
    (result,) = results(f"MRN;{header};GPR 3%/2mm\nA1;{cell};99\n")
    assert (result and result.relative) == relative


@given(st.datetimes(at("1995-01-01"), at("2080-01-01")))
def test_a_date_serial_is_an_ordinary_date(moment):
    moment = moment.replace(microsecond=0)
    days = to_excel(moment)
    assert Dates([]).read(f"{days:.6f}") == Dates([]).read(f"{days:.9f}".replace(".", ",")) == moment
    assert Dates([]).read(str(int(days)), f"{days % 1:.6f}") == moment


def test_a_workbooks_serials_count_from_its_own_first_day():
    rows = [HEADER, ["A1", "Pelvis", 45730, "Arc1", 99]]
    assert results(workbook(rows))[0].measured_at == at("2025-03-14")
    assert results(workbook(rows, epoch=MAC_EPOCH))[0].measured_at == at("2025-03-14") + timedelta(days=1462)
