import csv
import io

import django_tables2 as tables
import pytest
from django.template.loader import render_to_string
from openpyxl import load_workbook

from apps.audit.models import Entry
from apps.core import lists
from apps.imaging.models import Patient
from apps.machines.models import Machine
from apps.plans.models import Plan
from apps.review.models import Review

NAMES = ['=HYPERLINK("x")', "@SUM(A1)", "<script>alert(1)</script>", "Müller; 1,5"]


@pytest.fixture
def machines(db):
    return Machine.objects.bulk_create(Machine(name=name, mlc="hd120") for name in NAMES)


def test_text_stays_text_in_pages_and_spreadsheets(physicist_client, machines):
    assert "<script>alert" not in physicist_client.get("/machines/").text
    rows = list(
        csv.reader(io.StringIO(physicist_client.get("/machines/?export=csv").content.decode("utf-8-sig")))
    )
    assert {row[0] for row in rows[1:]} == {f"'{NAMES[0]}", f"'{NAMES[1]}", *NAMES[2:]}
    assert "HD120" in rows[1][rows[0].index("MLC")]
    sheet = load_workbook(io.BytesIO(physicist_client.get("/machines/?export=xlsx").content)).active
    assert {(cell.value, cell.data_type) for cell in sheet["A"][1:]} == {(name, "s") for name in NAMES}
    assert Entry.objects.filter(action="data.exported").count() == 2


def test_an_export_past_the_limit_is_refused(physicist_client, machines, monkeypatch):
    monkeypatch.setattr(lists, "MAX_EXPORT_ROWS", 3)
    assert "Narrow the filters" in physicist_client.get("/machines/?export=csv").text


def test_paging_through_ties_shows_each_row_once(physicist_client, machines, monkeypatch):
    monkeypatch.setattr(lists, "PAGE_ROWS", 3)
    pages = [physicist_client.get(f"/machines/?sort=mlc&page={page}").context["table"] for page in (1, 2)]
    assert sorted(row.record.name for table in pages for row in table.shown_rows) == sorted(NAMES)
    assert [table.next_page for table in pages] == [2, 0]


@pytest.mark.parametrize(
    "query", ["page=-1", "page=" + "9" * 40, "sort=nothing", "since=9999-12-31", "q=%00", "machine=x"]
)
@pytest.mark.parametrize("path", ["/", "/plans/", "/deliveries/", "/audit/"])
def test_a_nonsense_address_is_no_server_error(physicist_client, path, query):
    assert physicist_client.get(f"{path}?{query}").status_code == 200


def test_a_sorted_list_of_joined_rows_shows_each_once_and_in_order(physicist_client):
    patients = Patient.objects.bulk_create(
        Patient(identifier=f"{n * 7 % 60:02}", key=f"{n * 7 % 60:02}") for n in range(60)
    )
    plans = Plan.objects.bulk_create(Plan(patient=one, key=one.key) for one in patients)
    Review.objects.bulk_create(Review(plan=plan, status=40) for plan in plans)
    pages = [physicist_client.get(f"/plans/?sort=patient&page={n}").context["table"] for n in (1, 2)]
    shown = [row.record.plan.patient.key for table in pages for row in table.shown_rows]
    assert shown == [f"{n:02}" for n in range(60)]
    assert [table.next_page for table in pages] == [2, 0]


def test_a_columns_attributes_are_worked_out_once_and_reach_every_cell(rf):
    asked = []
    number = tables.Column(attrs={"td": {"class": lambda: asked.append(1) or "text-end"}})

    def shown(count):
        asked.clear()
        rows = [{"name": f"<{n}>", "number": n} for n in range(count)]
        table = tables.Table(rows, extra_columns=[("name", tables.Column()), ("number", number)])
        return render_to_string("core/table.html", {"table": lists.unpaged(table)}, rf.get("/")), len(asked)

    (page, times), (_, times_for_one) = shown(9), shown(1)
    assert '<tr><td >&lt;8&gt;</td><td class="text-end">8</td></tr>' in page
    assert times == times_for_one
