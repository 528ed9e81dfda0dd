from dataclasses import replace
from functools import partial

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.audit.models import Entry
from apps.files.services import read
from apps.measurements import selectors, services
from apps.measurements.models import Measurement, Sheet
from apps.measurements.services import importing
from ml_engine.formats.results import open_table, recognise
from tests.pages import open_form

pytestmark = pytest.mark.django_db

PORTAL = """patient,plan,field id,image type, date, DD(%), DTA(mm),Threshold(%),Gamma Pass Rate(%)
007,Prostate,CW,field,6/13/2025 7:27,3,2,10,99.5
007,Prostate,CCW,field,6/13/2025 7:31,3,2,10,91.2
008,Lung,1,field,6/13/2025 7:40,3,2,10,98
"""


def test_a_dry_run_lists_every_row_and_stores_nothing(run, arrive):
    plan = arrive()
    printed = run(PORTAL, "--dry-run")
    keys = ("pass_rate", "dose_percent", "distance_mm", "measured_at", "normalisation", "plan_id")
    assert [printed["results"][0][key] for key in keys] == [
        99.5,
        3,
        2,
        "2025-06-13T07:27:00+00:00",
        None,
        plan.pk,
    ]
    assert (printed["new"], printed["without_plan"], printed["incomplete"]) == (3, 1, 3)
    assert not (
        Measurement.objects.exists()
        or Sheet.objects.exists()
        or Entry.objects.filter(action__startswith="meas")
    )


def test_importing_again_adds_only_what_is_new(run, arrive, told):
    plan = arrive()
    told.clear()
    run(PORTAL)
    assert told == {plan.pk}
    again = run(
        PORTAL.replace(",", ";").replace("6/13/2025", "2025-06-13")
        + "009;Neck;1;field;2025-06-14;3;2;10;97\n"
    )
    assert (again["new"], again["duplicates"], len(again["results"]), Measurement.objects.count()) == (
        1,
        3,
        4,
        4,
    )


def test_stating_global_later_completes_rows_without_undoing_corrections(run, arrive, physicist):
    arrive()
    run(PORTAL)
    first, second, third = Measurement.objects.order_by("id")
    assert (first.verdict, second.verdict) == ("not_judged", "tolerance")
    services.correct(physicist, second, "Analysed again", pass_rate=92)
    services.withdraw(physicist, third, "A test patient")
    assert run(PORTAL, "--normalisation", "global")["completed"] == 2
    expected = [(99.5, "global", "passed"), (92, "global", "tolerance")]
    assert (
        list(selectors.current().order_by("id").values_list("pass_rate", "normalisation", "verdict"))
        == expected
    )
    contrary = run(PORTAL, "--normalisation", "local")
    assert contrary["duplicates"] == 3
    assert "global" in contrary["results"][0]["note"]


def test_a_refused_row_fails_the_command_and_the_others_are_stored(run):
    printed = run(PORTAL.replace("91.2", "912").replace("2025 7:40", "2125 7:40"))
    assert printed["error"].startswith("qa.csv: 2 refused; the first is row 3: the passing rate")
    assert "future" in printed["refusals"][1]["reason"]
    assert Measurement.objects.count() == 1


def test_columns_are_mapped_once(run):
    sheet = "Nummer;Quote;Tag\n007;98,2;01.06.2025\n"
    assert "map the columns" in run(sheet)["error"]
    columns = [
        f"--column={pair}"
        for pair in ("pass_rate=Quote", "patient_identifier=Nummer", "date=Tag", "field_name=")
    ]
    assert run(sheet, *columns, "--criteria=3%/2mm", "--dates=day-first", "--remember")["new"] == 1
    assert run("Tag;Nummer;Quote\n02.07.2025;008;97\n")["results"][0]["measured_at"].startswith("2025-07-02")


def test_a_fields_result_is_not_taken_for_the_plans(run):
    sheet = "MRN,Plan,Port,Criteria,GPR\n007,Prostate,CW,3%/2mm,99\n"
    assert "per field or per plan" in run(sheet)["error"]
    assert run(sheet, "--column", "field_name=Port")["results"][0]["field_name"] == "CW"


def upload(client, text):
    return client.post("/measurements/import/", {"file": SimpleUploadedFile("qa.csv", text.encode())})


def test_an_unreadable_upload_is_explained(physicist_client):
    assert (
        "This file cannot be imported: no row of column names was found."
        in upload(physicist_client, "1,2,3").text
    )
    assert not Sheet.objects.exists()


def test_queries_do_not_grow_with_the_rows(physicist_client, arrive, django_assert_max_num_queries):
    for number in range(12):
        arrive(patient=f"P{number}")
    lines = [f"P{n % 12},{'Prostate' * (n % 2)},CW,field,6/13/2025 7:{n},3,2,10,99" for n in range(60)]
    preview = upload(physicist_client, PORTAL + "\n".join(lines)).url
    with CaptureQueriesContext(connection) as queries:
        physicist_client.post(f"{preview}store/")
    assert (
        sum("measurements_measurement" in query["sql"] and "INSERT" in query["sql"] for query in queries) == 1
    )
    assert Measurement.objects.count() == 63
    sheet = Sheet.objects.get()
    table = open_table(read(sheet.original_id))
    with django_assert_max_num_queries(15):
        report = importing.preview(table, replace(recognise(table.header), normalisation="global"))
    assert report.counts["completed"] == 63
    for url in (preview, "/measurements/", "/measurements/unlinked/", "/measurements/unlinked/?export=csv"):
        with django_assert_max_num_queries(24):
            assert physicist_client.get(url).status_code == 200


def test_the_entry_form_stores_each_rate_once(physicist_client, arrive):
    plan = arrive()
    url = f"/measurements/plan/{plan.pk}/add/"
    submit = partial(open_form(physicist_client, url).submit, normalisation="global", device="Array")
    assert "at least one" in submit().text
    assert "The dose criterion, 0.03%, is outside 0.25 to 20%." in submit(rate_1=99, dose_percent=0.03).text
    for year, cause in (("0001", "The year 1 cannot"), ("0027", "The year 27"), ("2072", "in the future.")):
        assert cause in submit(rate_1=99, measured_at=f"{year}-01-01T00:00").text
    for _ in range(2):
        assert submit(rate_1=0, rate_plan=97).status_code == 302
    rows = selectors.current_results([plan.pk])
    assert [(row.field_name, row.verdict) for row in rows] == [("", "passed"), ("CW", "action")]
