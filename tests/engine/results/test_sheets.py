import contextlib
import io
import json
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from ml_engine.errors import InputError
from ml_engine.formats.results import Layout, Result, open_table, read_rows, recognise
from ml_engine.formats.results.dates import Dates

at = datetime.fromisoformat
SHEET = """Patient ID,Plan,Field,Date,Pass rate,DD (%),DTA (mm),Threshold (%),Normalisation,Device
007,Prostate,1,2025-06-13 07:27,99.5,3,2,10,global,Array
007,Prostate,2,2025-06-03 07:31,91.25,3,2,10,local,Array
"""


def read(sheet, **stated):
    table = open_table(sheet.encode() if isinstance(sheet, str) else sheet)
    return read_rows(table, replace(recognise(table.header), **stated))


def results(sheet, **stated):
    return [row.result for row in read(sheet, **stated)]


def workbook(*sheets, percent_column=None):
    book, file = Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in sheet[percent_column] if percent_column else ():
            cell.number_format = "0.0%"
    book.save(file)
    return file.getvalue()


def test_a_clinics_own_sheet():
    assert results(SHEET)[1] == Result(
        pass_rate=91.25,
        dose_percent=3,
        distance_mm=2,
        cutoff_percent=10,
        normalisation="local",
        device="Array",
        measured_at=at("2025-06-03 07:31"),
        patient_identifier="007",
        plan_name="Prostate",
        field_name="2",
    )


@pytest.mark.parametrize(
    "sheet",
    [
        SHEET.replace(",", ";").replace(".", ","),
        SHEET.replace(",", "\t").encode("utf-16"),
        SHEET.replace(",", " , ").replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "Patient QA,2025\n\n" + SHEET,
        SHEET.replace(",1,", ",1.0,"),
        SHEET.replace("Pass rate", "PASS_RATE").replace("global", "GLOBAL"),
        SHEET.replace(",3,2,10,", ",3.0 %,0.2 cm,10%,").replace("99.5", "99.5%"),
        SHEET.replace("2025-06-13", "13/06/2025").replace("2025-06-03", "03/06/2025"),
        SHEET.replace("2025-06-13", "6/13/25").replace("2025-06-03", "6/3/25"),
        SHEET.replace("\n007,Prostate,2", f"\n{SHEET.splitlines()[0]}\n007,Prostate,2"),
    ],
    ids=range(10),
)
def test_a_sheet_as_people_save_it_gives_the_same_rows(sheet):
    assert [(row.result, row.key) for row in read(sheet)] == [(row.result, row.key) for row in read(SHEET)]


def test_a_workbook_with_typed_cells_and_a_sheet_a_month():
    header = SHEET.splitlines()[0].split(",")
    one = ["007", "Prostate", 1, at("2025-06-13 07:27"), 0.995, 3, 2, 10, "global", "Array"]
    two = ["007", "Prostate", 2, at("2025-06-03 07:31"), 0.9125, 3, 2, 10, "local", "Array"]
    data = workbook(
        [["Month", "Plans"], ["June", 1]], [["June"], header, one], [header, two], percent_column="E"
    )
    assert results(data) == results(SHEET)
    assert open_table(data).unread_sheets == [2]


def test_a_column_for_each_criteria_and_a_separate_time():
    rows = results(
        "MRN,Date,Time,GPR 3%/2 mm global TH10%,2mm/2% local\nA,13 Jun 2025,2:30 PM,99,90\nB,,,,88\n"
    )
    assert [(r.pass_rate, r.dose_percent, r.cutoff_percent, r.normalisation) for r in rows] == [
        (99, 3, 10, "global"),
        (90, 2, None, "local"),
        (88, 2, None, "local"),
    ]
    assert rows[0].measured_at == at("2025-06-13 14:30")


def test_any_other_sheet_needs_its_columns_mapped_and_the_mapping_survives_json():
    table = open_table(b"Nummer;Quote;Tag\nA1;98,2;13.06.2025\n")
    with pytest.raises(InputError, match="map the columns"):
        read_rows(table, recognise(table.header))
    columns = {"patient_identifier": ("nummer",), "date": ("tag",)}
    layout = Layout("Own sheet", ("quote",), columns, dose_percent=3, distance_mm=2)
    (row,) = read_rows(table, layout)
    assert (row.result.pass_rate, row.result.measured_at, row.result.normalisation) == (
        98.2,
        at("2025-06-13"),
        "",
    )


def test_what_is_stated_fills_gaps_but_never_overrides_a_row_or_changes_its_key():
    sheet = SHEET.replace("10,global", ",N/A")
    stated = read(sheet, normalisation="global", cutoff_percent=20)
    assert [(row.result.normalisation, row.result.cutoff_percent) for row in stated] == [
        ("global", 20),
        ("local", 10),
    ]
    assert [row.key for row in stated] == [row.key for row in read(sheet)]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("99.5", "101", "outside 0 to 100"),
        ("99.5", "N/A", "no passing rate"),
        ("99.5", ">95", "'>95' is not a percentage"),
        ("99.5", "Doe^Jane", "rate given is not"),
        ("99.5", "99,5", "more cells"),
        ("99.5,3,2", "99.5,,2", "no dose or no distance"),
        ("99.5,3,2", "99.5,3 cGy,2", "not a percentage"),
        ("99.5,3,2,10", "99.5,3,2,95", "cut-off"),
        ("2025-06-13", "2025-13-06", "cannot be read"),
        ("2025-06-13", "01/02/2025", "day-first or month-first"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause_and_the_rest_are_read(old, new, reason):
    bad, good = read(SHEET.replace(old, new))
    assert (bad.place, bad.result) == ("row 2", None)
    assert reason in bad.refusal
    assert good.result == results(SHEET)[1]


def test_fractions_are_not_taken_for_failures_or_guessed_to_be_percent():
    sheet = SHEET.replace("99.5,3,2,10", "0.995,0.03,2,0.1").replace("91.25,3,2,10", "0.9125,0.03,2,0.1")
    assert all("looks like a fraction" in row.refusal for row in read(sheet))
    assert results(sheet, fractions=True) == results(SHEET) == results(SHEET, fractions=True)


def test_repeats_share_a_key_while_lookalikes_and_disagreements_do_not():
    header, line = SHEET.splitlines()[:2]
    rows = read(f"{header},Points\n{line},500\n{line},500\n{line},612\n{line.replace('99.5', '50')},500\n")
    assert rows[0].key == rows[1].key
    assert len({row.key for row in rows}) == 3
    assert all(row.disagrees for row in rows)


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("", "empty"),
        ("1,2\n3,4\n", "no row of column names"),
        (SHEET.splitlines()[0], "no rows"),
        (SHEET.replace("Device", "Pass Rate"), "two columns"),
        (SHEET + "a,b\n" * 50_000, "more than 50,000 rows"),
        (b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        (b"PK\x03\x04", "xlsx"),
    ],
    ids=range(7),
)
def test_an_unusable_file_is_refused(sheet, cause):
    with pytest.raises(InputError, match=cause):
        read(sheet)


@settings(max_examples=300)
@given(
    st.integers(0, len(SHEET)),
    st.integers(0, 12),
    st.binary(max_size=9) | st.text('0129/.-:+,e\n" TZ').map(str.encode),
)
def test_damage_raises_only_input_errors(start, length, patch):
    with contextlib.suppress(InputError):
        rows = read(SHEET.encode()[:start] + patch + SHEET.encode()[start + length :])
        assert all(bool(row.result) != bool(row.refusal) for row in rows)


@given(st.datetimes(at("1995-01-01"), at("2080-01-01")))
def test_date_spellings(moment):
    moment = moment.replace(second=0, microsecond=0)
    spellings = {
        "": [
            "%Y-%m-%dT%H:%M",
            "%Y/%m/%d %H:%M:%S",
            "%d-%b-%Y %H:%M",
            "%A, %B %d, %Y %I:%M %p",
            "%Y%m%d %H%M%S",
        ],
        "day-first": [
            "%d.%m.%Y %H.%M",
            "%d/%m/%y %H:%M",
            "%d-%m-%y %H:%M",
            "%H:%M %d/%m/%Y",
            "%Y.%m.%d %H:%M",
        ],
        "month-first": ["%-m/%-d/%Y %-I:%M:%S %p"],
    }
    for order, patterns in spellings.items():
        for text in map(moment.strftime, patterns):
            assert Dates([text], order).read(text) == moment, text


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["01/02/2025"], ""),
        (["01/02/2025", "13.02.2025"], ""),
        (["01/02/2025", "13/02/2025", "02/14/2025"], ""),
        (["01/02/2025", "13/02/2025"], "month-first"),
        (["25-06-13"], ""),
        (["June 2025"], ""),
        (["13 June"], ""),
        (["13/06"], ""),
        (["12345"], ""),
        (["250613"], ""),
        (["31/02/2025"], ""),
        (["2025-06-13 07:27 +99:99"], ""),
    ],
)
def test_a_doubtful_date_is_never_guessed(cells, order):
    with pytest.raises(InputError):
        Dates(cells, order).read(cells[0])


def test_a_zone_is_kept():
    assert Dates([]).read("13 Jun 2025 07:27 +0200") == at("2025-06-13 05:27Z")


@pytest.mark.parametrize(
    ("name", "device", "rates", "criteria"),
    [
        (
            "iqdm_delta4",
            "Delta4",
            [91, 92.1, 99.5, 99.5, 99.3, 95.5, 100, 98.3, 99.6, 99.8],
            (2, 2, None, ""),
        ),
        ("iqdm_sncpatient", "SNC Patient", [100, 90.3, 88.3, 95.5, 89.6], (2, 2, 10, "global")),
        ("iqdm_sncpatient2020", "SNC Patient (GC analysis)", [90.3, 91.3, 91.8, 92.3], (2, 2, 20, "local")),
        ("iqdm_verisoft", "PTW VeriSoft", [100, 100, 100, 99.8], (3, 3, 5, "global")),
    ],
)
def test_real_vendor_exports(real_data, name, device, rates, criteria):
    rows = read((real_data / "qa-results" / f"{name}.csv").read_bytes())
    assert [row.result.pass_rate for row in rows] == rates
    assert len({row.key for row in rows}) == len(rates)
    first = rows[0].result
    assert (first.dose_percent, first.distance_mm, first.cutoff_percent, first.normalisation) == criteria
    assert (first.device, first.measured_at) == (device, None)


def test_real_portal_dosimetry_export(real_data):
    rows = read((real_data / "qa-results/portal_dosimetry_narrow.csv").read_bytes())
    assert [row.disagrees for row in rows] == [False] * 8 + [True] * 2
    last = rows[-1].result
    assert (last.pass_rate, last.field_name, last.normalisation) == (50, "4", "")
    assert last.measured_at == at("2019-06-13 07:27")


def test_real_myqa_columns(real_data):
    header = json.loads((real_data / "qa-results/columns_IBA_MyQA.json").read_text())["columns"]
    line = "Lung,A1,{},2025-07-01,,2025-06-13,3,0.06,Local,2,2,4.5,5,97.5"
    gamma, dta = read("\n".join([",".join(header), line.format("Gamma"), line.format("DTA")]))
    assert gamma.result == Result(
        pass_rate=97.5,
        dose_percent=3,
        distance_mm=2,
        cutoff_percent=5,
        normalisation="local",
        device="IBA myQA",
        measured_at=at("2025-06-13"),
        patient_identifier="A1",
        plan_name="Lung",
    )
    assert "not a gamma" in dta.refusal


@pytest.mark.parametrize("name", ["闯凌堪抉" * 4, "Müller", "Σοφία", "環境テスト"])
def test_utf_8_is_never_taken_for_windows_text(name):
    assert [row.patient_identifier for row in results(SHEET.replace("007", name))] == [name] * 2


def test_a_quoted_cell_keeps_its_lines_apart():
    sheet = SHEET.replace("Device", "Comment").replace("global,Array", 'global,"set up\nagain"')
    assert [row.comment for row in results(sheet)] == ["set up\nagain", "Array"]


def test_a_quote_that_never_closes_does_not_swallow_the_rows_below():
    with pytest.raises(InputError, match="row 2 opens a quotation mark"):
        read(SHEET.replace("global,Array", 'global,"Array'))


@pytest.mark.parametrize("other", ["Limit", "Tolerance", "Action level", "Predicted GPR", "Max. gamma"])
def test_a_column_that_only_shares_the_criteria_is_no_measured_rate(other):
    sheet = f"MRN,Plan,Fraction 1 GPR 3%/2mm,{other} 3%/2mm\n007,Prostate,88,95\n008,Neck,,95\n"
    assert [row and row.pass_rate for row in results(sheet)] == [88, None]
