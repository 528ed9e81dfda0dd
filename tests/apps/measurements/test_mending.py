"""Importing a sheet again, undoing an import, and sheets that an earlier reader stored."""

import random
from dataclasses import replace
from uuid import UUID, uuid4

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from apps.audit.models import Entry
from apps.core.stamps import STALE
from apps.machines.selectors import clinic
from apps.measurements import linking, rereading, selectors, services
from apps.measurements.models import Measurement, Sheet
from apps.measurements.services import importing, undoing
from ml_engine.errors import InputError
from ml_engine.formats.results import open_table, read_rows, recognise
from tests.engine.results.test_sheets_as_kept import HEADER, MERGED, SNC, workbook
from tests.pages import open_form

pytestmark = pytest.mark.django_db

HEAD = "Patient ID,Plan,Field,Date,GPR 3%/2mm\n"
CW, CCW, LUNG = (
    "007,Prostate,CW,2025-03-14,99.1\n",
    "007,Prostate,CCW,2025-03-14,89.2\n",
    "008,Lung,1,2025-03-15,97\n",
)
SHEET = HEAD + CW + CCW + LUNG
MENDED = SHEET.replace("89.2", "98.2")
STATED = ("--normalisation=global", "--cutoff=10", "--device=Array")


def current(*names):
    return sorted(selectors.current().values_list(*names or ["pass_rate"], flat=len(names) < 2))


def last_sheet():
    return Sheet.objects.latest("pk")


@pytest.mark.parametrize(
    ("typo", "name", "right"),
    [
        (CCW.replace("89.2", "98.2"), "pass_rate", 89.2),
        (CCW.replace("007", "070"), "patient_identifier", "007"),
        (CCW.replace("Prostate", "Prostat"), "plan_name", "Prostate"),
        (CCW.replace("Prostate", "Prostat").replace("89.2", "98.2"), "pass_rate", 89.2),
        (CCW.replace("CCW", "CWC"), "field_name", "CCW"),
        (CCW.replace("03-14", "04-13"), "measured_at__month", 3),
    ],
)
def test_a_mended_cell_is_never_stored_twice(run, arrive, typo, name, right):
    plan = arrive()
    run(HEAD + CW + typo + LUNG, *STATED)
    held = run(SHEET, name="mended.csv")
    assert (held["new"], held["refused"], Measurement.objects.count()) == (0, 1, 3)
    assert "--replace" in held["error"] and "007" not in held["refusals"][0]["reason"]
    assert run(SHEET, "--replace=Typo", name="mended.csv")["replaced"] == 1
    row = selectors.current().get(reason="Typo", **{name: right})
    assert (row.plan, row.beam.name, row.verdict, row.device) == (plan, "CCW", "action", "Array")
    assert current() == [89.2, 97, 99.1]
    assert Entry.objects.get(action="measurement.corrected").patient == "007"
    assert run(SHEET)["duplicates"] == run(HEAD + CW + typo + LUNG)["duplicates"] == 3


def test_a_forgotten_date_column_completes_the_stored_rows(run, arrive):
    arrive()
    sheet = SHEET.replace("Date", "Tag")
    run(sheet, *STATED)
    again = run(sheet, "--column=date=Tag")
    assert (again["new"], again["completed"], again["error"]) == (0, 3, None)
    assert current("measured_at__day", "verdict") == [(14, "action"), (14, "passed"), (15, "passed")]
    assert run(sheet)["duplicates"] == 3


def test_a_wrong_order_of_dates_is_put_right(run):
    sheet = HEAD + "007,Prostate,CW,01/02/2025,99\n"
    run(sheet, "--dates=month-first")
    assert run(sheet, "--dates=day-first")["refused"] == 1
    run(sheet, "--dates=day-first", "--replace=Day first")
    assert current("measured_at__month") == [2]


def test_a_second_attempt_never_replaces_a_failure_unasked(run):
    run(HEAD + CCW, name="morning.csv")
    again = HEAD + CCW.replace("89.2", "98.2")
    assert run(again, name="evening.csv")["refused"] == 1
    assert current() == [89.2]
    run(again, "--keep-both", name="evening.csv")
    assert current() == [89.2, 98.2]


@pytest.mark.parametrize(
    ("later", "name"),
    [
        (SHEET + CCW.replace("89.2", "98.2"), "qa.csv"),
        (HEAD + CCW.replace("14,89.2", "16,98.2"), "qa.csv"),
        (HEAD + CW.replace("007", "009"), "other.csv"),
        (HEAD.replace("3%", "2%") + CCW.replace("89.2", "80"), "qa.csv"),
    ],
    ids=["added below", "another day", "another patient", "other criteria"],
)
def test_other_measurements_are_stored_without_a_question(run, later, name):
    run(SHEET)
    printed = run(later, name=name)
    assert (printed["new"], printed["error"], len(current())) == (1, None, 4)


def test_an_absolute_analysis_is_no_repeat_of_a_relative_one(run):
    head, absolute, relative, _ = SNC.splitlines()
    run(f"{head}\n{relative}", name="first.csv")
    run(f"{head}\n{absolute}", name="second.csv")
    assert current("relative", "verdict") == [(False, "passed"), (True, "not_judged")]


def test_a_row_that_has_gone_from_the_sheet_is_named_and_kept(run):
    run(SHEET)
    printed = run(HEAD + CW + LUNG, "--replace=Tidied")
    assert "(89.2%)" in printed["warnings"][0]
    assert current() == [89.2, 97, 99.1]


def test_what_a_person_did_by_hand_stands(run, physicist):
    sheet = SHEET.replace("Date", "Tag")
    run(sheet)
    services.correct(physicist, Measurement.objects.get(pass_rate=89.2), "Typo", pass_rate=98.2)
    services.withdraw(physicist, Measurement.objects.get(pass_rate=97), "A test patient")
    assert run(sheet.replace("89.2", "98.2"))["duplicates"] == 3
    run(sheet, "--column=date=Tag")
    assert current("pass_rate", "measured_at__day") == [(98.2, 14), (99.1, 14)]


def test_an_import_is_undone_whole_and_can_be_made_again(run, arrive, physicist, told):
    plan = arrive()
    run(SHEET)
    sheet = last_sheet()
    services.correct(physicist, Measurement.objects.get(pass_rate=97), "Typo", pass_rate=96)
    with pytest.raises(InputError, match="reason"):
        undoing.undo(physicist, sheet, " ")
    told.clear()
    undoing.undo(physicist, sheet, "Last year's sheet")
    assert (current(), told) == ([], {plan.pk})
    assert Entry.objects.filter(action="measurement.withdrew", reason="Last year's sheet").count() == 3
    with pytest.raises(InputError, match="already been undone"):
        undoing.undo(physicist, sheet, "Again")
    assert run(SHEET)["new"] == 3
    assert current() == [89.2, 97, 99.1]


def test_undoing_a_mended_sheet_brings_back_what_it_replaced(run, physicist):
    run(SHEET)
    run(MENDED + "009,Neck,1,2025-03-16,95\n", "--replace=Typo")
    undoing.undo(physicist, last_sheet(), "It was no typo")
    assert current() == [89.2, 97, 99.1]
    assert run(MENDED)["refused"] == 1


@pytest.mark.parametrize("seed", range(4))
def test_after_any_run_of_mends_the_results_are_the_sheets_and_undoing_retraces_them(run, physicist, seed):
    rng = random.Random(seed)
    rows = [
        [f"P{n // 2}", "Neck", f"Arc{n % 2}", "2025-03-14", rng.choice(["100", f"9{n}"])] for n in range(6)
    ]
    states = []
    for step in range(4):
        column = rng.randrange(5)
        mended = [f"Q{step}", f"Plan{step}", f"F{step}", f"2025-04-0{step + 1}", f"8{step}"]
        rng.choice(rows)[column] = mended[column]
        rng.shuffle(rows)
        run(HEAD + "\n".join(map(",".join, rows)), "--replace=Mended", name=f"{step}.csv")
        states.append((last_sheet(), current("patient_identifier", "plan_name", "field_name", "pass_rate")))
        assert states[-1][1] == sorted((*row[:3], float(row[4])) for row in rows)
    for sheet, state in reversed(states):
        assert current("patient_identifier", "plan_name", "field_name", "pass_rate") == state
        undoing.undo(physicist, sheet, "Back")
    assert current() == []


def test_the_page_asks_and_refuses_an_answer_to_an_older_question(run, physicist_client, physicist):
    run(SHEET)
    page = physicist_client.post(
        "/measurements/import/", {"file": SimpleUploadedFile("qa.csv", MENDED.encode())}
    ).url
    assert "Passing rate 98.2, stored as 89.2" in physicist_client.get(page).text
    form = open_form(physicist_client, page)
    assert "Give the reason" in form.submit(changed="replace", follow=True).text
    services.correct(physicist, Measurement.objects.get(pass_rate=89.2), "Analysed again", pass_rate=88)
    assert STALE in form.submit(changed="replace", reason="Typo", follow=True).text
    assert current() == [88, 97, 99.1]
    form = open_form(physicist_client, page)
    for _ in range(2):
        assert "replaced: 1" in form.submit(changed="replace", reason="Typo", follow=True).text
    assert (current(), Sheet.objects.count()) == ([97, 98.2, 99.1], 2)

    assert page in physicist_client.get("/measurements/imports/").text
    assert (
        "Reason: Wrong"
        in open_form(physicist_client, f"{page}undo/").submit(reason="Wrong", follow=True).text
    )
    assert current() == [88, 97, 99.1]


def stored_earlier(data, misread):
    """A sheet as the first release stored it: ``misread`` is the text that its reader saw."""
    sheet, table = importing.upload(None, "old", data), open_table(misread.encode())
    layout = replace(
        recognise(open_table(data).header), cutoff_percent=10, normalisation="global", device="Array"
    )
    columns = {
        name: one for name, one in layout.columns.items() if name not in ("relative", "with_uncertainty")
    }
    sheet.layout, sheet.stored_at = replace(layout, columns=columns), timezone.now()
    sheet.save()
    rows = []
    for row in read_rows(table, sheet.layout):
        name = row.result.patient_identifier
        result = replace(row.result, patient_identifier={"P0": "", "P1": "Mean", "P2": "SD"}.get(name, name))
        key = UUID(row.key) if result == row.result else uuid4()
        rows.append(services.build(result, clinic().zone, key=key, sheet=sheet, source="imported"))
    linking.find_plans(rows)
    Measurement.objects.bulk_create(rows)
    return sheet


OLD_HEAD = ",".join(HEADER) + "\n"
ARC1 = "A1,Pelvis,2025-03-14,Arc1,99\n"


@pytest.mark.parametrize(
    ("data", "misread", "said", "then"),
    [
        (
            workbook(MERGED, ["A2:A3", "B2:B3", "C2:C3"]),
            OLD_HEAD + ARC1 + "P0,,,Arc2,82",
            ["patient ID A1, stored as blank"],
            [("A1", 82, "action"), ("A1", 99, "passed")],
        ),
        (
            workbook([HEADER, [4711, "Pelvis", "2025-03-14", "Arc1", 99]], formats={"A2": "0000000"}),
            OLD_HEAD + ARC1.replace("A1", "4711"),
            ["patient ID 0004711, stored as 4711"],
            [("0004711", 99, "passed")],
        ),
        (
            (OLD_HEAD + ARC1 + "Mean,,,,98\nSD,,,,1.4\nA2,Neck,45730,Arc1,91").encode(),
            OLD_HEAD + ARC1 + "P1,,,,98\nP2,,,,1.4",
            ["91.0%, which is not stored", "(98.0%)", "(1.4%)"],
            [("A1", 99, "passed"), ("A2", 91, "tolerance")],
        ),
        (
            SNC.encode(),
            SNC.replace("Dose Type", "Type").replace("Meas Uncertainty", "Option"),
            ["relative dose on, stored as off", "measurement uncertainty on"],
            [("A1", 99, "not_judged"), ("A1", 99, "not_judged"), ("A1", 99, "passed")],
        ),
    ],
    ids=["merged cells", "padded ID", "summaries and a serial", "lenient"],
)
def test_a_misread_sheet_is_found_and_put_right_by_importing_it_again(
    physicist_client, data, misread, said, then
):
    sheet = stored_earlier(data, misread)
    before = (Measurement.objects.count(), Entry.objects.count())
    found = rereading.differences(sheet)
    assert all(words in one.sentence for words, one in zip(said, found, strict=True))
    assert found[-1].measurement == Measurement.objects.latest("pk")
    assert (Measurement.objects.count(), Entry.objects.count()) == before
    form = open_form(physicist_client, sheet.get_absolute_url())
    form.submit(**{"changed": "replace", "reason": "Read again"} if "changed" in form.choices else {})
    assert current("patient_identifier", "pass_rate", "verdict") == then
    assert [rereading.differences(one) for one in Sheet.objects.all()] == [[], []]


def test_a_sheet_that_reads_as_it_did_has_no_differences(run, physicist):
    run(SHEET, *STATED)
    first = last_sheet()
    services.correct(physicist, Measurement.objects.get(pass_rate=97), "Typo", pass_rate=96, device="EPID")
    services.withdraw(physicist, Measurement.objects.get(pass_rate=99.1), "A test")
    run(MENDED, "--replace=Typo")
    assert rereading.differences(first) == rereading.differences(last_sheet()) == []


def test_the_key_of_an_ordinary_row_is_the_first_releases():
    table = open_table(SHEET.encode())
    assert read_rows(table, recognise(table.header))[0].key == "8769bc4530cd307dfdfa542b6adab1d2"


def test_names_as_spreadsheets_save_them_find_their_plans(run, arrive):
    planned = [("0004711", "Pelvis A"), ("QA11", "Pelvis A"), ("QA12", "C\u00e9rebro"), ("QA13", "Neck")]
    plans = [arrive(label, patient) for patient, label in planned]
    names = [(4711, "Pelvis A"), ("QA11", "Pelvis\xa0A"), ("QA12", "Ce\u0301rebro"), ("qa13\xa0", "NECK")]
    data = workbook([HEADER, *([*pair, 45730, "CW", 99] for pair in names)], formats={"A2": "0000000"})
    assert [row["plan_id"] for row in run(data)["results"]] == [plan.pk for plan in plans]


def test_summaries_are_skipped_and_fail_nothing(run):
    printed = run(SHEET + "Mean,,,,95.1\nSD,,,,1.4\n")
    assert (len(printed["results"]), printed["skipped"], printed["error"]) == (3, 2, None)
