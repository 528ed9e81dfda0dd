"""The audit pack and the research table."""

import csv
import io
import re
from datetime import date

import openpyxl
import pytest
from django.db import connection
from django.urls import reverse
from django.utils import timezone

from apps.audit import chain
from apps.audit.models import Entry
from apps.dose_checks.models import PlanDose
from apps.files.services import read
from apps.machines.services import set_limits
from apps.measurements import services as measurements
from apps.measurements.services import point_doses
from apps.plans.models import Plan
from apps.plans.services import stand_in
from apps.reports import services
from apps.reports.columns import COLUMNS
from apps.review.models import Kind, Review, Status
from apps.trends import services as trends
from apps.trends.month import Month
from ml_engine.errors import InputError
from tests.apps.review.cases import decide, measure, result
from tests.apps.trends.rows import Records, noon
from tests.simulated import a_plan, fraction_of, plan_file


@pytest.fixture
def made(run_jobs):
    def made(export):
        connection.check_constraints()  # seals the audit entries, as a commit would
        run_jobs()
        export.refresh_from_db()
        return {
            name.rpartition(".")[2] if "pack" in name else name: read(sha)
            for name, sha in export.files.items()
        }

    return made


def tables_of(book):
    """Each table's rows by its heading, without its header."""
    lines = [
        [cell for cell in row if cell is not None]
        for row in openpyxl.load_workbook(io.BytesIO(book)).active.values
    ]
    starts = [index + 1 for index, line in enumerate(lines[:-1]) if not line and lines[index + 1]]
    ends = [start - 1 for start in starts[1:]] + [None]
    return {lines[a][0]: list(filter(None, lines[a + 2 : z])) for a, z in zip(starts, ends, strict=True)}


def test_a_pack_counts_its_own_period(machine, physicist, make_user, made, run_jobs):
    records = Records(machine)
    for month_day in (0, 30, 60):  # March, April and May
        records.field(noon(month_day))
    while trends.rebuild_next_quarter():
        pass
    for month in (date(2025, 3, 1), date(2025, 4, 1)):
        trends.sign_month(physicist, machine, month, "", seen=Month(machine, month).evidence)
    records.measure(noon(31), 99)
    set_limits(physicist, machine, "", {"rate_tolerance_percent": 97.0}, "Tighter")
    measurements.withdraw(physicist, measure(records.plan, 80), "=Wrong phantom")
    decide(physicist, records.plan, reason="Remeasured elsewhere")
    decide(make_user("second", "physicist"), records.plan, Kind.COUNTERSIGN)
    run_jobs()
    Review.objects.update(first_treated_at=None)
    # Treated and checked on these days. The last two are from before the period, and a machine test.
    for name, treated, checked in (
        ("A", 1, 0),
        ("B", 1, 2),
        ("C", 1, None),
        ("D", -9, None),
        ("QA", 1, None),
    ):
        Review.objects.create(
            plan=stand_in(machine, name, "", "", "Lung"),
            status=Status.MEASURE,
            first_treated_at=noon(treated),
            checked_at=None if checked is None else noon(checked),
            is_exempt=name == "QA",
        )

    export = services.request_pack(physicist, date(2025, 3, 1), timezone.localdate())
    files = made(export)
    tables = tables_of(files["xlsx"])
    assert export.summary == (
        "Plans checked before their first fraction: 1 of 3 (33.3%). Overrides: 2. Unsigned months: 2. Incidents: 0."
    )
    assert [row[0] for row in tables["Treated before they were checked"]] == ["B", "C"]
    assert [row[3:] for row in tables["Overrides"]] == [
        ["A failed result of 80.0% was withdrawn", "physicist", "=Wrong phantom"],
        ["A failure was accepted, and countersigned by second", "physicist", "Remeasured elsewhere"],
    ]
    assert [(row[0], row[2][:17]) for row in tables["Unsigned months"]] == [
        ("2025-04", "Its figures have "),
        ("2025-05", "Never signed"),
    ]
    assert tables["History of limits"][0][2] == "Passing rate, tolerance (%): default → 97"
    ((state, _, head),) = tables["Audit trail"]
    connection.check_constraints()
    assert state == "Intact" and not chain.verify(head).problem
    assert files["pdf"].startswith(b"%PDF")
    assert Entry.objects.get(action="pack.made").details["files"] == export.files

    earlier = services.request_pack(physicist, date(2025, 1, 1), date(2025, 1, 31))
    assert [name for name, rows in tables_of(made(earlier)["xlsx"]).items() if rows] == ["Audit trail"]
    assert earlier.summary.startswith("No plan is known")


def test_the_research_table_joins_everything_and_names_nobody(send, machine, physicist, made):
    simulated = a_plan(patient_id="SECRET-17")
    send(plan_file(simulated), fraction_of(simulated), fraction_of(simulated, 1))
    plan, records = Plan.objects.get(), Records(machine)
    first = plan.beams.first()
    for rate in (88.5, 97.5):
        measurements.add(physicist, result(rate, device="Secret array", comment="Secret"), beam=first)
    measurements.withdraw(physicist, measure(plan, 70), "Secret")
    point_doses.add(physicist, plan, point_doses.Reading(2.02, 2, timezone.now(), "Secret chamber"))
    PlanDose.objects.update_or_create(
        plan=plan, defaults={"current_check": records.check(noon(0), -1.5, plan=plan)}
    )
    for percent in (0.2, -0.6):
        records.delivered(noon(0), percent, plan=plan)

    files = made(services.request_research_table(physicist, "A study"))
    text = files["research-table.csv"].decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text)))
    names = ("beam", "log_fields", "measured_attempt", "measured_rate_percent", "predicted_before_measured")
    assert [[row[name] for name in names] for row in rows] == [
        ["1", "2", "1", "88.5", "1"],
        ["1", "2", "2", "97.5", "1"],
        ["2", "2", "", "", ""],
    ]
    names = ("check_target_percent", "delivered_target_mean_percent", "delivered_target_max_percent")
    assert [rows[2][name] for name in (*names, "chamber_plan_percent")] == ["-1.5", "-0.2", "0.6", "1.0"]
    assert float(rows[0]["mcs"]) == pytest.approx(first.complexity["mcs"], rel=0.005)
    assert float(rows[0]["predicted_rate_3_2"]) == pytest.approx(first.predictions.get().rate_3_2)

    words = {cell for row in rows for cell in row.values() if not re.fullmatch(r"-?[\d.]{0,9}(e-\d+)?", cell)}
    pseudonyms = {word for word in words if re.fullmatch(r"[a-z]+-[0-9a-f]{16}", word)}
    assert {word.partition("-")[0] for word in pseudonyms} == {
        "patient",
        "plan",
        "machine",
        "model",
        "device",
    }
    assert words - pseudonyms == {
        *("millennium120", "step_and_shoot", "6X", "3%/2 mm, global, 10% cut-off"),
        *("passed", "action", "beam", "global"),
    }
    assert [line[0] for line in csv.reader(io.StringIO(files["research-columns.csv"].decode()))][1:] == list(
        rows[0]
    )
    assert made(services.request_research_table(physicist, "Again")) == files


def test_only_a_physicist_gets_the_research_table(physicist, make_user, client, made):
    export = services.request_research_table(physicist, "A study")
    assert services.request_research_table(physicist, "A study") == export
    made(export)
    address = reverse("reports:download", args=[export.pk, "research-table.csv"])
    client.force_login(auditor := make_user("auditor", "auditor"))
    assert client.get(address).status_code == 403
    assert address not in client.get(reverse("reports:index")).text
    with pytest.raises(InputError, match="role"):
        services.request_research_table(auditor, "Mine")
    client.force_login(physicist)
    assert client.get(address).text.strip("\ufeff\r\n").split(",") == list(COLUMNS)
    trail = Entry.objects.filter(action__in=["research.requested", "data.exported"]).order_by("pk")
    assert [(one.actor, one.reason) for one in trail] == [("physicist", "A study"), ("physicist", "")]


def test_a_wrong_period_or_a_flood_is_refused(physicist):
    with pytest.raises(InputError, match="ends before"):
        services.request_pack(physicist, date(2025, 2, 1), date(2025, 1, 1))
    with pytest.raises(InputError, match="after today"):
        services.request_pack(physicist, date(2025, 2, 1), date(2199, 1, 1))
    for number in range(services.MOST_WAITING):
        services.request_research_table(physicist, f"Study {number}")
    with pytest.raises(InputError, match="being made already"):
        services.request_pack(physicist, date(2025, 1, 1), date(2025, 1, 31))
