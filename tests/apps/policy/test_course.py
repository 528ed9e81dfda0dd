"""First-treatment dates, fractions and treatment records."""

from dataclasses import replace
from datetime import UTC, datetime, time, timedelta

import pytest
from django.utils import timezone

from apps.dashboard.receivers import records_without_a_plan
from apps.intake.models import Arrival
from apps.machines.models import Machine
from apps.plans.models import Plan
from apps.policy.rules import Measure, Needs, PlanClass, Rules
from apps.policy.services import set_first_treatment
from apps.review.models import Status
from apps.review.selectors import started_between, worklist
from ml_engine.delivery.treatment_record import TreatmentRecord
from ml_engine.errors import InputError
from ml_engine.simulation.plan_file import plan_bytes
from tests.apps.policy.department import (
    days_ago,
    logs,
    marks,
    record_file,
    row,
    session,
    simulated,
    today_rows,
)
from tests.apps.review.cases import decide, measure, standing, status

MEASURED = Rules((PlanClass("All", Needs(logs=True, measurement=Measure.ALWAYS)),))
LOGS_ONLY = Rules((PlanClass("All", Needs(logs=True)),))


def at(ago, hour):
    return datetime.combine(days_ago(ago), time(hour), UTC)


@pytest.mark.parametrize(("measured_ago", "is_late"), [(5, False), (2, True)])
def test_treated_before_it_was_checked_goes_by_when_things_happened(department, measured_ago, is_late):
    department.sign(MEASURED)
    plan = department.store(simulated())
    department.send(logs(simulated(), ago=3), logs(simulated(), ago=4))
    before = row(plan)
    assert (status(plan), before.next_step, before.due_words) == (
        Status.TREATED_UNCHECKED,
        "Measure 1 field",
        "Before the next fraction",
    )
    assert (before.first_treatment_on, before.progress) == (days_ago(4), "fraction 2 of 26")
    assert before.cumulative_mu == pytest.approx(600, abs=0.5)
    measure(plan, 99, measured_at=at(measured_ago, 18))
    department.calculate()
    assert (status(plan), row(plan).treated_unchecked) == (Status.PASSED, is_late)
    assert started_between(at(9, 0), at(0, 0)).filter(treated_unchecked=False).count() == (not is_late)
    department.sign(Rules((PlanClass("All", Needs(dose_check=True)),)))
    assert row(plan).treated_unchecked == is_late, "a later policy rewrites no history"


def test_without_a_policy_it_is_only_noted(department):
    plan = department.store(simulated())
    department.send(logs(simulated(), ago=3))
    assert (status(plan), row(plan).treated_unchecked) == (Status.NOT_ASSESSED, True)


@pytest.mark.parametrize(("hour", "given"), [(9, 1), (0, 1), (18, 2)])
def test_the_delivery_that_was_measured_is_no_fraction(department, hour, given):
    """The logs are of 09:00. Midnight stands for a result that gives only its day."""
    department.sign(MEASURED)
    plan = department.store(simulated())
    department.send(logs(simulated(), ago=4), logs(simulated(), ago=2))
    measure(plan, 99, measured_at=at(4, hour))
    assert (row(plan).fractions_given, row(plan).treated_unchecked) == (given, given == 2)


def test_the_worklist_sorts_failures_first_and_then_by_date(department):
    undated, later, sooner, failed = (department.store(simulated(seed)) for seed in (1, 2, 3, 4))
    for plan, ago in ((later, -9), (sooner, -2), (failed, -20)):
        set_first_treatment(department.user, plan, days_ago(ago))
    measure(failed, 80)
    assert [one.plan for one in worklist()] == [failed, sooner, later, undated]
    assert (row(sooner).due_words, row(sooner).progress) == (f"By {days_ago(-2)}", "not started")


def test_a_date_sets_aside_only_the_deliveries_that_its_author_saw(department):
    department.sign(MEASURED)
    plan = department.store(simulated())
    department.send(logs(simulated(), ago=4))
    with pytest.raises(InputError, match="takes a reason"):
        set_first_treatment(department.user, plan, days_ago(-5))
    set_first_treatment(department.user, plan, days_ago(-5), "That was a dry run.")
    assert (status(plan), row(plan).first_treatment_on) == (Status.MEASURE, days_ago(-5))
    department.send(logs(simulated(), ago=1))
    assert (status(plan), row(plan).first_treatment_on) == (Status.TREATED_UNCHECKED, days_ago(1))
    set_first_treatment(department.user, plan, None, "It was the patient after all.")
    assert (row(plan).first_treatment_on, row(plan).fractions_given) == (days_ago(4), 2)


def test_the_next_run_notices_a_log_that_never_came(department, monkeypatch):
    department.sign(LOGS_ONLY)
    plan = department.store(simulated())
    set_first_treatment(department.user, plan, days_ago(0))
    assert status(plan) == Status.AWAITING_LOGS
    later = timezone.now() + timedelta(days=1)
    monkeypatch.setattr(timezone, "now", lambda: later)
    department.send(record_file(session(simulated(2), 1, ago=0)))
    assert (status(plan), today_rows()[1]) == (Status.NOT_ASSESSED, {"no_logs": 1})


@pytest.mark.parametrize("order", ["plan records logs", "records logs plan", "logs plan records"])
def test_a_fraction_with_a_record_and_no_log_shows_in_any_order(department, order):
    department.sign(LOGS_ONLY)
    kind = simulated(beams=2)
    files = {
        "plan": {"RP.dcm": plan_bytes(kind)},
        "records": record_file(session(kind, 1, ago=3)) | record_file(session(kind, 2, ago=2)),
        "logs": logs(kind, ago=3),
    }
    for name in order.split():
        department.send(files[name])
    plan = Plan.objects.exclude(original=None).get()
    (unlogged,) = standing(plan).evidence.course.unlogged
    assert (unlogged.fraction_number, unlogged.beams, unlogged.mu) == (2, ["Field 1", "Field 2"], 300)
    assert (row(plan).progress, row(plan).cumulative_mu) == ("fraction 2 of 26", pytest.approx(600, abs=0.5))
    assert (marks(plan)["logs"], today_rows()) == ("missing", ([], {"unlogged:Linac 1": 1}))
    department.send(logs(kind, ago=2))
    department.calculate()
    assert (status(plan), row(plan).fractions_given) == (Status.PASSED, 2)


def test_records_count_once_and_only_for_their_own_patient(department):
    plan, first = department.store(simulated()), session(simulated(), 1, ago=3)
    half = replace(first.beams[0], mu=150.0)
    parts = [
        replace(first, beams=(half,)),
        replace(first, uid="2.25.2", beams=(replace(half, at=half.at + timedelta(days=1)),)),
    ]
    stranger = replace(session(simulated(), 2, ago=1), patient_id="OTHER")
    department.send(record_file(first))  # and then corrected under its UID
    department.send(*map(record_file, [*parts, replace(parts[1], uid="2.25.3"), stranger]))
    again = department.send(record_file(stranger))
    assert again.arrivals.get().state == Arrival.State.DUPLICATE
    assert (row(plan).fractions_given, row(plan).cumulative_mu, row(plan).first_treatment_on) == (
        1,
        300,
        days_ago(3),
    )
    assert "name 1 plan for which" in records_without_a_plan()[0].text


def test_a_summary_gives_the_first_date_of_a_course_that_began_before_go_live(department, physicist_client):
    department.sign(MEASURED, go_live_on=days_ago(5))
    kind = simulated()
    plan = department.store(kind)
    department.send(logs(kind, ago=2))
    assert status(plan) == Status.TREATED_UNCHECKED
    summary = TreatmentRecord("2.25.9", kind.patient_id, "", kind.uid, "", (), days_ago(12), 8)
    department.send(record_file(summary))
    assert (status(plan), row(plan).progress, row(plan).cumulative_mu) == (
        Status.BEFORE_GO_LIVE,
        "fraction 8 of 26",
        None,
    )
    listed = physicist_client.get("/plans/").text
    assert str(days_ago(12)) in listed and f"{days_ago(12)} 23:59" not in listed


def test_a_recorded_fraction_beyond_the_plan_is_a_failure(department):
    kind = replace(simulated(), fractions_by_group={1: 1})
    plan = department.store(kind)
    department.send(*(record_file(session(kind, number, ago=5 - number)) for number in (1, 2)))
    assert (status(plan), decide(department.user, plan).needs_second) == (Status.DELIVERY_FAULT, True)


@pytest.mark.parametrize(
    ("mu", "ago", "expected"), [(300.5, 1, []), (330, 0, [True]), (200, 0, []), (200, 1, [False])]
)
def test_the_mu_of_a_fraction_without_a_log_are_held_to_the_plan(department, mu, ago, expected):
    plan, whole = department.store(simulated()), session(simulated(), 1, ago)
    department.send(record_file(replace(whole, beams=(replace(whole.beams[0], mu=mu),))))
    assert [
        one.is_failure for one in standing(plan).points if one.status == Status.DELIVERY_FAULT
    ] == expected


def test_no_log_is_expected_of_still_leaves_on_a_clinac(department):
    Machine.objects.update(log_format="dynalog")
    department.sign(LOGS_ONLY)
    still, moving = simulated(), simulated(2, "step_and_shoot")
    plans = [department.store(one) for one in (still, moving)]
    department.send(*(record_file(session(one, 1, ago=2)) for one in (still, moving)))
    assert [marks(plan)["logs"] for plan in plans] == ["not_needed", "missing"]
