"""Where dose, the policy, treatment records and beam models meet."""

from datetime import timedelta

import pytest
from django.db.models import F

from apps.alerts.models import Alert
from apps.beams.services import set_ct_table
from apps.deliveries.models import Log
from apps.dose_checks import backlog, fractions
from apps.dose_checks.checking import Checker
from apps.dose_checks.models import DoseCheck
from apps.jobs.models import Job
from apps.jobs.services import retry
from apps.plans.models import Plan
from apps.registry.models import ModelStatus
from apps.registry.services import move
from apps.review.models import Status
from apps.review.services import refresh
from ml_engine.patient.calibration import CtCalibration
from ml_engine.simulation.record_file import session_of
from tests.apps.beams.signed import signed_beam
from tests.apps.dose_checks.test_plan_checks import scaled_dose
from tests.apps.dose_checks.ward import case, fraction, pieces
from tests.apps.policy.department import logs, record_file, row, simulated, today_rows
from tests.apps.policy.test_needs import LOGS_ONLY
from tests.simulated import MONDAY


def test_a_beam_without_a_log_is_missed_only_once_its_log_is_late_and_no_record_shows_it(ward):
    ward.sign(LOGS_ONLY)
    ward.receive(pieces(case().files, "RP"), fraction(beams=[0, 1, 2]))
    (waiting,) = ward.fractions
    assert (waiting.verdict, ward.points) == ("not_assessed", [])
    assert "If it was not given" in waiting.sentence and "mean −2" in waiting.sentence
    assert row(ward.plan).status == Status.DELIVERY_FAULT and not Alert.objects.exists()

    ward.wait_a_night()
    (missed,) = ward.fractions
    assert missed.is_failure and missed.target_percent == pytest.approx(-25, abs=5)

    ward.receive(record_file(session_of(case().plan, 1, MONDAY)))
    (recorded,) = ward.fractions
    assert (recorded.verdict, ward.points, Alert.objects.exists()) == ("not_assessed", [], False)
    assert row(ward.plan).status == Status.NOT_ASSESSED and "treatment record" in row(ward.plan).reason


def test_logs_from_before_any_policy_miss_no_beam(ward):
    """A daily test gives one of its plan's many beams, and only a policy can say that it is a test."""
    ward.receive(pieces(case().files, "RP"), fraction(beams=[0]))
    ward.sign(LOGS_ONLY)
    Log.objects.update(stored_at=F("stored_at") - timedelta(days=2))
    backlog.ask_for_fractions([ward.plan.pk])
    ward.calculate()
    assert ([one.verdict for one in ward.fractions], ward.points) == (["not_assessed"], [])


def test_a_resumed_beam_shows_that_its_start_was_given(ward):
    ward.receive(pieces(case().files, "RP"), fraction(beams=[1, 2, 3]), fraction(beams=[0], start_at=0.5))
    (one,) = ward.fractions
    assert (one.verdict, one.target_percent) == ("not_assessed", pytest.approx(0, abs=0.3))


def test_the_largest_change_says_what_it_is_a_change_in(ward):
    ward.receive(pieces(case().files, "RP"), fraction(beams=[1, 2, 3]), fraction(beams=[0], mu_scale=1.1))
    (one,) = ward.fractions
    assert one.worst_percent == one.effect.near_max_percent > 1.5 * one.target_percent
    named = "of the prescription in a near-maximum dose"
    assert named in ward.course.sentence and named in Alert.objects.get(kind=Alert.Kind.DOSE).text


def test_a_plan_that_was_taken_for_a_machine_test_gets_its_fractions_dose(ward):
    ward.sign(test_patterns=("P-5*",))
    ward.receive(pieces(case().files, "RP"), logs(case().plan, ago=1))
    ward.sign()
    ward.calculate()
    assert [one.verdict for one in ward.fractions] == ["within"]


def crash(*_, **__):
    raise RuntimeError


def test_a_plan_has_not_passed_while_a_fractions_dose_is_queued(ward):
    ward.sign(LOGS_ONLY)
    for day in range(2):
        ward.send(pieces(case().files, "RP"), fraction(day))
        assert (row(ward.plan).status, today_rows()) == (Status.AWAITING_LOGS, ([], {}))
        ward.calculate()
        assert row(ward.plan).status == Status.PASSED


def test_a_fraction_whose_job_fails_has_not_passed(ward, run_dose_jobs, monkeypatch):
    ward.sign(LOGS_ONLY)
    ward.send(pieces(case().files, "RP"), fraction())
    with monkeypatch.context() as patch:
        patch.setattr(fractions, "calculate", crash)
        run_dose_jobs(allow_failure=True)
    assert (row(ward.plan).status, today_rows()) == (Status.NOT_ASSESSED, ([], {"delivered:crashed": 1}))
    retry(ward.user, Job.objects.get(state="failed"))
    run_dose_jobs()
    assert row(ward.plan).status == Status.PASSED


def test_a_corrected_ct_calibration_ends_a_pass_at_once_and_a_failed_job_says_so(
    ward, run_dose_jobs, monkeypatch
):
    ward.sign()
    signed_beam(ward.user, ward.machine)
    ward.receive(case().files)
    table = CtCalibration.parse("-1000 0\n0 1\n1000 1.5\n3000 2.6", "Ours")
    set_ct_table(ward.user, "Another scanner", None, table, "Measured")
    ward.work()
    assert row(ward.plan).status == Status.AWAITING_LOGS
    set_ct_table(ward.user, "", None, table, "Measured")
    ward.work()
    assert today_rows() == ([], {"dose:running": 1})
    monkeypatch.setattr(Checker, "calculate", crash)
    run_dose_jobs(allow_failure=True)
    assert today_rows() == ([], {"dose:crashed": 1})


def test_a_suspension_reaches_a_plan_that_was_delivered_once_long_ago(ward):
    """As to a phantom, before a course that was put off."""
    ward.sign()
    beam = signed_beam(ward.user, ward.machine)
    ward.receive(case().files, fraction())
    assert row(ward.plan).status == Status.PASSED
    move(None, beam, ModelStatus.SUSPENDED, "The output drifted.")
    ward.work()
    assert today_rows() == ([], {"dose:no_beam": 1})


def test_plans_that_differ_alike_from_a_generic_beam_share_a_row_and_an_outlier_does_not(ward):
    ward.sign()
    others = [ward.store(simulated(seed, patient_id=f"P-{seed}")) for seed in (1, 2)]
    ward.receive(pieces(case().files, "CT", "RS", "RP"), scaled_dose(1.25))
    first = DoseCheck.objects.get()
    assert "1 cGy/MU" in first.sentence and "fit" in first.sentence
    assert today_rows()[0] == [first.plan]

    for plan, percent in zip(others, (-21, -45), strict=True):
        check = DoseCheck.objects.get(pk=first.pk)
        check.pk, check.plan, check.target_difference_percent = None, plan, percent
        check.save()
    refresh(Plan.objects.values_list("pk", flat=True))
    own, shared = today_rows()
    assert (own, shared[f"calibration:{ward.machine.pk}:6X"]) == (others[1:], 2)
    assert row(first.plan).status == Status.FAILED_DOSE_CHECK
