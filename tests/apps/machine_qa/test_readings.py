"""Readings, sheets, what is due, and the reports that they join."""

from dataclasses import replace
from datetime import UTC, date, datetime, time

import pytest
from django.urls import reverse
from hypothesis import given
from hypothesis import strategies as st

from apps.audit.services import sign
from apps.machine_qa import judging
from apps.machine_qa.due import Due, overdue
from apps.machine_qa.kinds import Series
from apps.machine_qa.models import Item, Result
from apps.machine_qa.services import readings
from apps.machine_qa.services.readings import Reading
from apps.machine_qa.sheets import read_sheet
from apps.machines.models import Clinic, Machine
from apps.reports.pack import Pack
from apps.trends.machine_tests import FAILED_TESTS, TESTS, Course
from apps.trends.models import SignedMonth
from apps.trends.month import Month
from apps.trends.services import sign_month
from ml_engine.errors import InputError
from ml_engine.progress import silent
from tests.apps.machine_qa.linac import OUTPUTS, seen
from tests.pages import open_form
from tests.support import PASSWORD

OUTPUT, MARCH = Series("daily_output", "6X"), date(2026, 3, 1)
SHEET = "Date,Time,6X,10X\n2026-03-13,07:10,100.4,99.5\n2026-03-16,07:05,103.5,\n2026-03-17,07:00,100.0,\n"


def imported(linac, text=SHEET):
    found = read_sheet(text.encode(), linac.machine, "daily_output")
    return readings.import_sheet(linac.user, "output.csv", text.encode(), found)


@given(st.floats(0.01, 1000), st.floats(-10, 10))
def test_a_reading_is_judged_by_its_share_of_the_baseline(baseline, percent):
    judged = judging.of_reading(OUTPUT, baseline * (1 + percent / 100), judging.Standard(baseline, 3, 3))
    assert judged["figures"][0].value == pytest.approx(percent, abs=0.0051)
    if abs(abs(percent) - 3) > 0.01:
        assert judged["verdict"] == ("failed" if abs(percent) > 3 else "passed")


@pytest.mark.parametrize(
    "interval, last_day, due_day, nightly_at, overdue_at",
    [
        ("daily", 12, 13, 2, (14, 4)),
        ("daily", 13, 16, 2, (17, 4)),  # a Friday
        ("weekly", 10, 17, 22, (18, 0)),
        ("weekly", None, 9, 2, (10, 4)),
    ],
)
def test_when_a_test_is_due(interval, last_day, due_day, nightly_at, overdue_at):
    last = last_day and Result(taken_at=datetime(2026, 3, last_day, 7, tzinfo=UTC))
    item = Item(*OUTPUT, interval, scheduled_on=date(2026, 3, 2))
    due = Due(Machine(), item, last, Clinic(nightly_at=time(nightly_at)))
    assert (due.day.day, due.overdue_at) == (due_day, datetime(2026, 3, *overdue_at, tzinfo=UTC))


def test_nothing_is_overdue_without_a_schedule_or_on_the_day_it_is_signed(linac):
    linac.read(0.2, -400, kind="picket_fence")
    assert overdue() == []
    linac.schedule(Item("picket_fence", "", "weekly"), Item("lasers", "", "daily"))
    assert overdue() == []


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        SHEET.replace("10X", "10X,Result,Comment,Notes").replace("99.5", "99.5,Pass,Warm,Late"),
        "Daily output, March\n\nDATE;time;6 MV;10 MV\n13.03.2026;07:10;100,4;99,5\n;;;\n16.03.2026;07:05;103,5;-\n"
        "17.03.2026;07:00;100;\n",
        "Date,Linac,Test,Energy,Reading\n2026-03-13 07:10,linac 1,Daily output,6x,100.4\n"
        "2026-03-13 07:10,Linac 1,daily_output,10 MV,99.5\n2026-03-16 07:05,Linac 1,Daily Output,6X,103.5\n"
        "2026-03-17 07:00,Linac 1,Daily output,6X,100\n",
    ],
)
def test_a_sheet_gives_the_same_however_it_was_saved(linac, text):
    linac.schedule()
    assert [(one.when, one.energy, one.reading, one.verdict) for one in imported(linac, text)] == [
        ("2026-03-13 07:10", "6X", 100.4, "passed"),
        ("2026-03-13 07:10", "10X", 99.5, "passed"),
        ("2026-03-16 07:05", "6X", 103.5, "failed"),
        ("2026-03-17 07:00", "6X", 100, "passed"),
    ]


@pytest.mark.parametrize(
    "text, words",
    [
        ("Date,6X\n2026-03-13,100\n2026-03-16,low", "is not a number"),
        ("Date,6X\n2126-03-13,100", "has not come yet"),
        ("Date,6X\n02/03/2026,100", "order"),
        ("Date,Linac,6X\n2026-03-13,Linac 9,100", "not one of those"),
        ("Date,Reading\n2026-03-13,100", "needs an energy"),
        ("Date,6X,6 MV\n2026-03-13,100,104", "more than one column"),
        ("Date,6X,10X high\n2026-03-13,100,104", "10X high"),
        ("Date,6X,X10\n2026-03-13,100,104", "X10 may hold readings"),
        ("Date,6X,6 SRS\n2026-03-13,100,104", "6 SRS may hold readings"),
        ("Date,6X\n" + "2026-03-13,100\n" * 10_001, "more than 10,000"),
    ],
    ids=range(10),
)
def test_a_sheet_with_any_doubt_imports_nothing(linac, text, words):
    with pytest.raises(InputError, match=words):
        imported(linac, text)


def test_a_growing_sheet_undoes_no_correction_and_an_undone_one_can_come_again(linac):
    linac.schedule()
    *_, failure, _ = imported(linac)
    readings.correct(linac.user, failure, replace(Reading.of(failure), value=100.35), "A typo", seen(failure))
    assert [one.reading for one in imported(linac, f"{SHEET}2026-03-18,07:00,100.1,")] == [100.1]
    assert not linac.stopped
    readings.undo_sheet(linac.user, failure.sheet, "The wrong sheet")
    assert len(linac.results) == 1 and len(imported(linac)) == 4 and linac.stopped


def test_a_typo_is_corrected_on_its_page_with_a_password_only_if_it_failed(linac, physicist_client):
    linac.schedule()
    failure, passed = linac.read(1004), linac.read(100.1)
    form = open_form(physicist_client, reverse("machine_qa:correct", args=[failure.pk]))
    assert "not your password" in form.submit(value="100.4", reason="A typo", password="wrong").text
    page = form.submit(value="100.4", reason="A typo", password=PASSWORD, follow=True).text
    assert "reading 1004.0: failed" in page and "reading 100.4: passed" in page and not linac.stopped
    assert linac.results[0].taken_at == failure.taken_at
    assert (
        "password" not in open_form(physicist_client, reverse("machine_qa:correct", args=[passed.pk])).choices
    )


def test_a_colleagues_schedule_is_not_signed_away(linac, physicist_client):
    linac.schedule()
    form = open_form(physicist_client, reverse("machine_qa:schedule", args=[linac.machine.pk]))
    linac.schedule(replace(OUTPUTS[0], baseline=98))
    refused = form.submit(reason="Tighter", password=PASSWORD, **{"form-0-limit": "2"})
    assert "A colleague" in refused.text and 'value="98.0"' in refused.text
    assert linac.machine.test_schedules.count() == 2


def test_a_viewer_signs_nothing(linac, client, make_user):
    client.force_login(make_user("viewer", "viewer"))
    assert client.post(linac.read(100).get_absolute_url(), {"password": PASSWORD}).status_code == 403


def test_process_limits_come_from_passes(linac):
    linac.schedule()
    imported(linac)
    course = Course.of(linac.machine, OUTPUT, MARCH, date(2026, 3, 31))
    assert [value for _, value, _ in course.failed] == [3.5]
    baseline = course.baseline(None, None)
    assert (baseline.process.mean, baseline.process.upper) == pytest.approx((0.2, 0.2 + 2.66 * 0.4))


def test_the_month_and_the_pack_hold_the_tests_and_later_days_undo_no_signature(linac, physicist_client):
    linac.schedule()
    imported(linac)
    tables = {one.heading: one.rows for one in Month(linac.machine, MARCH).sections}
    assert tables[TESTS][0] == ["Daily output 6X", "Not scheduled", 2, 1, 0, "1.30%", "3.50%", "3%"]
    assert tables[FAILED_TESTS][0][-1] == f"Incident {linac.incident.pk}: open"
    pack = Pack(MARCH, date(2026, 3, 31), silent)
    assert [len(one.rows) for one in (pack.machine_tests(), pack.failed_tests(), pack.months()[0])] == [
        2,
        1,
        1,
    ]
    assert (
        physicist_client.get(
            reverse("trends:month", args=[linac.machine.pk]) + "?month=2026-03&export=pdf"
        ).content[:4]
        == b"%PDF"
    )

    sign_month(linac.user, linac.machine, MARCH, "", seen=Month(linac.machine, MARCH).evidence)
    linac.close()
    linac.schedule(Item(*OUTPUT, "daily", 99, 2))
    assert not Month(linac.machine, MARCH).has_changed_since_signed
    imported(linac, "Date,6X\n2026-03-20,100")
    assert Month(linac.machine, MARCH).has_changed_since_signed


@pytest.mark.parametrize("day", [MARCH, date(2026, 4, 1)])
def test_old_tests_undo_no_month_that_was_signed_without_their_tables(linac, day):
    month = Month(linac.machine, day)
    tables = [one for one in month.current if one.topic not in (TESTS, FAILED_TESTS)]
    evidence = month.fingerprint(tables)
    signature = sign(
        linac.user, "month.reviewed", month.meaning, linac.machine, seen=evidence, current=evidence
    )
    SignedMonth.objects.create(signature=signature, machine=linac.machine, month=day, sections=tables)
    linac.schedule()
    imported(linac)
    month = Month(linac.machine, day)
    assert not month.has_changed_since_signed
    assert "Machine tests (not signed)" in [one.heading for one in month.sections]
