"""A failed test stops clearance until a pass and a signature, and nothing short of both ends that."""

from dataclasses import replace
from itertools import permutations

import pytest
from django.db import transaction

from apps.alerts.models import Alert
from apps.dashboard.problems import problems
from apps.incidents.dossier import Dossier
from apps.incidents.models import Entry, Incident
from apps.incidents.services import close
from apps.machine_qa import holds
from apps.machine_qa.models import Item
from apps.machine_qa.services import readings, results
from apps.machine_qa.services.readings import Reading
from apps.machines.models import Machine
from apps.policy import services as policy
from apps.policy.rules import OFFERED
from apps.predictions.triage import Outcome
from apps.reports.overrides import overrides
from apps.review.models import Review, Status
from ml_engine.errors import InputError
from tests.apps.machine_qa.linac import OUTPUTS, Linac, on, seen
from tests.apps.predictions.clinic import arrive, commission, constant_model, verdict
from tests.apps.review.cases import decide


@pytest.fixture
def failure(linac):
    linac.schedule()
    return linac.read(104, -5)


@pytest.fixture
def cleared(linac):
    commission(linac.user, constant_model(linac.machine), linac.machine)
    plan = arrive(linac.machine)
    linac.work()
    assert verdict(plan).outcome == Outcome.LOW_RISK
    return plan


@pytest.fixture
def other(linac):
    other = Linac(Machine.objects.create(name="Linac 2"), linac.user, linac.run_jobs)
    other.schedule()
    return other


def status(linac, plan):
    holds.tell_the_worklist()
    linac.work()
    return Review.objects.get(plan=plan).status


def assert_cannot_return(linac):
    with pytest.raises(InputError, match="A later test must pass"):
        linac.close()
    assert linac.stopped


def test_a_model_clears_again_only_after_a_pass_and_a_signature(linac, cleared, failure):
    assert verdict(cleared).reason.endswith("is open: Output at 6X, daily output failed at 4.00%.")
    assert status(linac, cleared) == Status.MEASURE
    assert Alert.objects.get().kind == "incident"
    results.sign_results(linac.user, [failure], "Seen", seen=seen(failure))
    assert_cannot_return(linac)
    with pytest.raises(InputError, match="correct or withdraw it"):
        linac.close(Entry.Kind.MISTAKE)
    linac.read(100.2)
    assert status(linac, cleared) == Status.MEASURE
    linac.close()
    assert status(linac, cleared) == Status.SIGNATURE_DUE and verdict(cleared).outcome == Outcome.LOW_RISK


def test_a_plan_accepted_on_a_models_word_comes_back_when_its_linac_fails(linac, cleared):
    decide(linac.user, cleared)
    assert status(linac, cleared) == Status.ACCEPTED
    linac.schedule()
    linac.read(104)
    assert status(linac, cleared) == Status.MEASURE


def test_a_pass_of_another_time_energy_test_or_linac_answers_nothing(linac, failure, other):
    linac.schedule(*OUTPUTS, Item("monthly_output", "6X", "", 100))
    passes = [linac.read(100, -6), linac.read(100, energy="10X"), linac.read(100, kind="monthly_output")]
    assert {one.verdict for one in (*passes, other.read(100))} == {"passed"}
    assert_cannot_return(linac)
    assert not other.stopped


def test_a_pass_from_a_clock_that_is_ahead_answers_no_failure_that_follows_it(linac):
    linac.schedule()
    linac.read(100, 0.002)
    linac.read(104)
    assert_cannot_return(linac)


def test_the_order_of_arrival_changes_nothing(linac):
    linac.schedule()
    for order in permutations([(104, -4), (100, -3), (96, -2)]):
        with transaction.atomic():
            for value, day in order:
                linac.read(value, day)
            assert [one.awaits_a_pass for one in Dossier(linac.incident).of_tests] == [False, True]
            transaction.set_rollback(True)


def test_an_eased_limit_passes_no_late_test_and_answers_no_failure(linac, failure):
    linac.schedule(replace(OUTPUTS[0], limit=5))
    assert (linac.read(104, -1).verdict, linac.read(104).verdict) == ("failed", "passed")
    assert_cannot_return(linac)
    linac.read(102.9)
    linac.close()


def test_a_new_baseline_is_put_before_the_signer(linac, failure):
    linac.schedule(replace(OUTPUTS[0], baseline=104))
    linac.read(104)
    assert "Its baseline is 104, but the failed test's was 100." in linac.incident.sightings.get().answer


def test_a_failure_with_only_a_date_may_be_from_late_that_day(linac):
    linac.schedule()
    midnight = on(-3).replace(hour=0, minute=0, second=0, microsecond=0)
    morning = replace(Reading.of(linac.read(100, -9)), taken_at=midnight.replace(hour=9))
    readings.add(linac.user, morning)
    readings.add(linac.user, replace(morning, taken_at=midnight, value=105, has_time=False))
    assert_cannot_return(linac)


@pytest.mark.parametrize("change", ["withdrawn", "moved", "earlier", "failed"])
def test_a_return_falls_with_the_pass_that_it_relied_on(linac, failure, other, change):
    passed = linac.read(100, -4)
    linac.close()
    changes = {"moved": {"machine": other.machine}, "earlier": {"taken_at": on(-6)}, "failed": {"value": 110}}
    if change == "withdrawn":
        linac.withdraw(passed)
    else:
        readings.correct(linac.user, passed, replace(Reading.of(passed), **changes[change]), "A typo")
    assert linac.incident.state == "reopened"
    assert_cannot_return(linac)
    linac.read(100)
    assert linac.stopped
    linac.close()
    assert not linac.stopped


def test_a_return_stands_through_what_changes_nothing(linac, failure):
    passed = linac.read(100, -3)
    linac.close()
    linac.read(100.1, -4)
    readings.correct(linac.user, passed, replace(Reading.of(passed), value=100.5), "A typo")
    assert linac.incident.state == "returned"


def test_a_late_failure_reopens_and_a_new_one_opens_another(linac, failure):
    linac.read(100, -4)
    linac.close()
    linac.read(95, -2)
    assert Incident.objects.get().state == "reopened"
    assert_cannot_return(linac)
    linac.read(100, -1)
    linac.close()
    linac.read(95)
    assert [one.state for one in Incident.objects.all()] == ["open", "returned"]


def test_a_signature_covers_only_the_tests_that_were_shown(linac, failure):
    linac.read(100, -3)
    shown = Dossier(linac.incident).evidence
    linac.read(95, -4)
    with pytest.raises(InputError, match="evidence has changed"):
        close(linac.user, linac.incident, Entry.Kind.RETURN, "Put right", seen=shown)


def test_a_failure_is_set_aside_only_with_a_signature_and_follows_its_linac(linac, failure, other):
    moved = replace(Reading.of(failure), machine=other.machine)
    with pytest.raises(InputError, match="only with a signature"):
        readings.correct(linac.user, failure, moved, "Wrong linac")
    with pytest.raises(InputError, match="only with a signature"):
        results.withdraw(linac.user, failure, "Wrong linac")
    new = readings.correct(linac.user, failure, moved, "Wrong linac", seen(failure))
    assert (linac.incident.state, linac.stopped) == ("lapsed", "")
    assert_cannot_return(other)
    other.withdraw(new)
    assert not other.stopped
    assert [one.reason for one in overrides((on(-1), on(1)))] == ["Wrong linac", "A mistake"]


def test_a_reading_without_a_baseline_holds_the_linac_until_it_is_judged(linac, cleared):
    assert linac.read(90, -1).verdict == "not_assessed"
    assert "has no verdict: Daily output 6X" in verdict(cleared).reason
    assert [one.label for one in problems()] == ["Machine test not assessed"]
    assert status(linac, cleared) == Status.MEASURE
    linac.schedule()
    assert [one.verdict for one in linac.results] == ["failed"] and linac.incident.is_open


def test_a_wrong_baseline_that_is_mended_fails_what_it_let_pass(linac):
    linac.schedule(replace(OUTPUTS[0], baseline=104))
    linac.read(104, -1)
    linac.schedule(applies_from=on(-2))
    assert [one.verdict for one in linac.results] == ["failed"]


def test_another_failed_test_is_a_row_and_a_mail_until_it_is_signed(linac):
    failure = linac.read(2.5, kind="winston_lutz")
    assert [one.page for one in problems()] == [Alert.objects.get(kind="test").page] and not linac.stopped
    with pytest.raises(InputError, match="what was done"):
        results.sign_results(linac.user, [failure], "", seen=seen(failure))
    results.sign_results(linac.user, [failure], "The lasers were set again", seen=seen(failure))
    assert problems() == []


@pytest.mark.parametrize("stops", [True, False])
def test_an_overdue_test_stops_clearance_where_the_policy_says_so(linac, cleared, monkeypatch, stops):
    draft = policy.propose(linac.user, replace(OFFERED, overdue_tests_stop_clearance=stops), follows=0)
    linac.work()
    draft.refresh_from_db()
    policy.sign_draft(linac.user, draft, "Agreed", seen=policy.fingerprint(draft))
    assert not linac.stopped  # nothing is scheduled
    monkeypatch.setattr("apps.machine_qa.services.schedules.today", on(-10).date)
    linac.schedule(replace(OUTPUTS[0], interval="daily"), Item("lasers", "", "daily", limit=2))
    (row,) = (one for one in problems() if "test" in one.label)
    assert row.words == "Linac 1: Daily output 6X, Lasers."
    assert (
        (verdict(cleared).outcome == Outcome.MEASURE) == (status(linac, cleared) == Status.MEASURE) == stops
    )
    linac.read(100)
    assert verdict(cleared).outcome == Outcome.LOW_RISK and status(linac, cleared) != Status.MEASURE
