import pytest
from django.db import connection

from apps.audit.models import Entry
from apps.dashboard.search import MAX_SHOWN, Search
from apps.imaging.models import Patient
from apps.machines.models import Machine
from apps.plans.models import Plan
from apps.review.models import Review, Status
from qaplatform.navigation import MENU


@pytest.fixture
def plan(machine):
    patient = Patient.objects.create(identifier="00417", key="00417", name="Müller^Anna")
    plan = Plan.objects.create(patient=patient, label="Left <b>breast", uid="1.2.3", machine=machine, key="a")
    Review.objects.create(plan=plan, status=Status.MEASURE)
    return plan


@pytest.mark.parametrize(
    ("text", "patients", "plans"),
    [
        ("417", 1, 1),
        ("anna, MÜLLER", 1, 1),
        ("Müller^Anna", 1, 1),
        ("müller breast", 0, 1),
        ("1.2.3", 0, 1),
        ("müller prostate", 0, 0),
        *((nothing, 0, 0) for nothing in ("", " , ", "%", "_", "\0", "x" * 5000)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_is_found(plan, physicist, text, patients, plans):
    found = Search(text, physicist)
    assert (len(found.patients), len(found.reviews)) == (patients, plans)


def test_the_patient_with_exactly_that_id_is_never_crowded_out(plan, physicist_client):
    Patient.objects.bulk_create(
        Patient(identifier=f"00417{n}", key=f"00417{n}") for n in range(MAX_SHOWN + 5)
    )
    page = physicist_client.get("/search/", {"find": "00417"})
    assert page.context["lists"][0]["table"].shown_rows[0].record == plan.patient
    assert "/plans/patients/?q=00417" in page.text
    assert "Left &lt;b&gt;breast" in page.text


def test_machines_pages_and_help_are_found(machine, physicist, make_user):
    Machine.objects.update(serial="H1234")
    assert Search("linac 1", physicist).machines == Search("h1234", physicist).machines == [machine]
    places = [place.url for place in Search("audit trail", physicist).places]
    assert places[0] == "/audit/" and "/manual/daily-use/#the-audit-trail" in places
    assert "/audit/" not in [place.url for place in Search("audit", make_user("viewer", "viewer")).places]


def test_a_search_that_shows_patients_and_an_opened_patient_are_on_the_trail(plan, physicist_client):
    for text in ("nobody", "linac", "müller"):
        physicist_client.get("/search/", {"find": text})
    entry = Entry.objects.get(action="data.listed")
    assert (entry.actor, entry.summary) == ("physicist", "Read 2 row(s) of a search for müller")
    page = physicist_client.get(f"/plans/patients/{plan.patient_id}/")
    assert Entry.objects.get(action="record.opened").patient == "00417"
    assert "Müller" not in page.text.partition("</title>")[0]


@pytest.mark.parametrize(("table", "column"), [("intake_arrival", "name"), ("audit_entry", "reason")])
def test_the_largest_tables_are_searched_through_an_index(db, table, column):
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
        cursor.execute(f"EXPLAIN SELECT * FROM {table} WHERE UPPER({column}::text) LIKE UPPER('%abcd%')")
        assert "_contain" in str(cursor.fetchall())


def test_the_menu_has_eight_sections_and_shows_the_pages_of_the_current_one(client, make_user):
    assert len(MENU) == 8
    client.force_login(make_user("viewer", "viewer"))
    context = client.get("/deliveries/doubtful/").context
    assert context["menu_current"].label == "Doubtful links"
    assert [entry.label for entry in context["menu_pages"]] == list(MENU["Plans"])
    assert "People" not in [entry.label for entry in context["menu"]["Settings"]]
