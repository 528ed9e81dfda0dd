import csv
import io
from datetime import UTC, datetime

import pytest
from django.utils import timezone

from apps.alerts.writing import digest
from apps.dashboard.completeness import Completeness
from apps.dashboard.last_night import LastNight
from apps.dashboard.problems import problems
from apps.intake.models import COUNT_LABELS, Folder, Run
from apps.measurements.services import importing
from apps.plans.models import Plan
from apps.review.models import Review, Status
from ml_engine.formats.results import open_table
from tests.routes.rows import sheet_file
from tests.simulated import a_plan, log_of, plan_file


def march(day, hour):
    return datetime(2026, 3, day, hour, 1, tzinfo=UTC)


def run_at(at, received):
    counts = dict.fromkeys(COUNT_LABELS, 0) | {"received": received, "predicted": received, "waiting": 1}
    Run.objects.create(trigger="nightly", started_at=at, finished_at=at, counts=counts)


@pytest.mark.parametrize("today", [4, 6])
def test_a_run_that_finds_nothing_does_not_hide_the_nights_real_one(db, monkeypatch, today):
    for at, received in ((march(3, 2), 500), (march(4, 2), 40), (march(4, 5), 2), (march(4, 6), 0)):
        run_at(at, received)
    monkeypatch.setattr(timezone, "now", lambda: march(today, 7))
    counts = LastNight(Completeness()).counts
    assert (counts["received"], counts["predicted"], counts["waiting"]) == (42, 42, 1)
    assert "Files received: 42" in digest(march(today, 7).date())[1]


def test_a_linacs_line_counts_its_last_working_day_and_holds_its_own_problems(send, machine, monkeypatch):
    plan = a_plan()
    send(log_of(plan, day=0), log_of(plan, day=1, bank_offset_mm=(1, 0)), log_of(plan, day=2))
    Folder.objects.create(path="/logs", machine=machine, problem="it is gone")
    run_at(march(4, 2), 1)
    monkeypatch.setattr(timezone, "now", lambda: march(4, 11))
    night = LastNight(Completeness())
    (line,) = night.lines
    assert [tally.words for tally in line.tallies] == ["1 at action level", "1 without findings"]
    assert [notice.text for notice in line.notices] == [
        "The folder of Linac 1 was not read in full: it is gone."
    ]
    assert line.notices[0] not in night.other_notices


def test_a_fault_in_two_plans_is_one_row(send, physicist_client):
    for plan in (a_plan(1, beams=1), a_plan(2, beams=1)):
        send(plan_file(plan), log_of(plan, bank_offset_mm=(1, 0)))
    (problem,) = (one for one in problems() if one.label == "Incident")
    assert problem.words.startswith("Linac 1: Leaf bank B, 1 mm too open. Seen on 2026-03-02")
    assert (
        problem.plan_count == len(physicist_client.get(problem.plans_page).context["table"].shown_rows) == 2
    )
    assert physicist_client.get("/").text.count(problem.words) == 1


def test_rows_held_for_a_choice_keep_today_incomplete_until_it_is_made(physicist):
    def store(rate, *choice):
        sheet = importing.upload(physicist, "qa.csv", data := sheet_file(rate, "03"))
        importing.store(physicist, sheet, importing.layout_for(open_table(data)), *choice)
        return sheet, [notice for notice in Completeness().notices if "keep both" in notice.text]

    assert store(99.1)[1] == []
    sheet, (notice,) = store(81.0)
    assert notice.text.startswith("1 imported result not stored")
    assert (notice.page, notice.is_gap) == (sheet.get_absolute_url(), True)
    assert store(81.0, importing.ConflictChoice(keep_both=True))[1] == []


def test_anonymous_plans_with_one_label_differ_and_exports_keep_their_columns(machine, physicist_client):
    for key in "ab":
        plan = Plan.objects.create(label="ARC1", machine=machine, key=key)
        Review.objects.create(plan=plan, status=Status.MEASURE, reason="Why", predicted_percent=97.5)
    first, second = physicist_client.get("/").context["table"].shown_rows
    assert f"logs only, no. {plan.pk}<" in first.get_cell("plan")
    assert f"logs only, no. {plan.pk}<" not in second.get_cell("plan")
    exported = physicist_client.get("/?export=csv").getvalue().decode("utf-8-sig")
    row = next(csv.DictReader(io.StringIO(exported)))
    assert (
        row.items()
        >= {"Status": "To measure", "Plan": "ARC1", "Reason": "Why", "Predicted (%)": "97.5"}.items()
    )
