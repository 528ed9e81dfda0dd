import io
from dataclasses import replace
from datetime import timedelta

import pydicom
import pytest
from django.utils import timezone

from apps.alerts.models import Alert
from apps.dose_checks import backlog, selectors, services
from apps.dose_checks.checking import Checker
from apps.dose_checks.models import DoseCheck, PlanDose
from apps.dose_checks.status import CheckState
from apps.imaging.models import StructureSet
from apps.imaging.services import receive_dicom
from apps.imaging.signals import structure_set_read
from apps.jobs.models import Job
from apps.machines.services import set_limits
from apps.plans.models import Plan
from apps.plans.signals import plan_stored
from apps.registry.models import ModelStatus
from apps.registry.services import move
from apps.review.models import Kind, Review, Status
from ml_engine.planning.dvh_goals import parse_goals
from tests.apps.beams.signed import signed_beam
from tests.apps.dose.test_dose_intake import edited
from tests.apps.dose_checks.ward import case, pieces
from tests.simulated import a_plan, plan_file


def scaled_dose(factor):
    """The plan's RT Dose, sent again with other values."""
    data = case().files["RD.dcm"]
    scaling = pydicom.dcmread(io.BytesIO(data)).DoseGridScaling * factor
    return {f"RD{factor}.dcm": edited(data, DoseGridScaling=f"{scaling:.6g}")}


@pytest.mark.parametrize(
    ("last", "named"), [("RD", "planned dose."), ("CT", "CT."), ("RS", "CT and structure set."), ("RP", "")]
)
def test_a_plan_is_checked_once_its_last_piece_arrives(ward, last, named):
    files = case().files
    ward.receive({name: data for name, data in files.items() if not name.startswith(last)})
    if named:
        assert ward.status.state == CheckState.IMPOSSIBLE
        assert ward.status.words == f"The dose check is waiting for the plan's {named}"
    assert not Job.objects.filter(queue="dose").exists()
    ward.send(pieces(files, last))
    assert ward.status.state == CheckState.RUNNING
    assert selectors.due().count() == 1


def test_only_a_commissioned_beam_that_nobody_doubts_verifies(ward, physicist_client):
    ward.receive(case().files)
    first = ward.status.check
    assert (ward.status.state, ward.status.cause, ward.points) == (CheckState.UNVERIFIED, "no_beam", [])
    assert abs(first.target_difference_percent) < 0.5 and first.gamma_pass_rate > 99
    ward.decide(Kind.ACCEPT_WITH_REASON)

    beam = signed_beam(ward.user, ward.machine)
    ward.calculate()
    assert (ward.status.state, ward.status.check.why) == (CheckState.VERIFIED, "The beam model had changed.")
    assert Review.objects.get().status == Status.ACCEPTED  # good news reopens nothing

    move(None, beam, ModelStatus.SUSPENDED, "The MLC was serviced.")
    assert ward.status.state == CheckState.UNVERIFIED  # before any job has run
    assert "Not verified</span>" in physicist_client.get("/dose-checks/").text
    ward.calculate()
    assert ward.status.state == CheckState.UNVERIFIED
    assert [one.verdict for one in selectors.checks_of(ward.plan)] == ["passed", "unverified"]


def test_a_failure_is_mailed_takes_two_physicists_and_outlasts_a_later_pass(ward, make_user):
    signed_beam(ward.user, ward.machine)
    ward.receive(pieces(case().files, "CT", "RS", "RP"), scaled_dose(1.05))
    failed = ward.status.check
    assert failed.target_difference_percent == pytest.approx(100 / 1.05 - 100, abs=0.4)
    assert Review.objects.get().status == Status.FAILED_DOSE_CHECK
    alert = Alert.objects.get(kind=Alert.Kind.DOSE)
    assert alert.page == failed.get_absolute_url() and "P-50" not in alert.text and "PTV" not in alert.text

    ward.receive(pieces(case().files, "RD"))
    assert (ward.status.state, ward.status.check.why) == (
        CheckState.VERIFIED,
        "The planned dose had changed.",
    )
    (point,) = ward.points
    assert point.is_failure and point.words.startswith("An earlier dose check failed.")
    assert ward.decide(Kind.ACCEPT_WITH_REASON).needs_second
    ward.decide(Kind.COUNTERSIGN, make_user("second", "physicist"))
    assert Review.objects.get().status == Status.ACCEPTED


def test_a_generic_beam_reports_only_a_gross_error_which_follows_a_re_export(ward):
    ward.receive(pieces(case().files, "CT", "RS", "RP"), scaled_dose(1.05))
    assert (ward.status.state, ward.points) == (CheckState.UNVERIFIED, [])
    ward.receive(scaled_dose(1.1))
    assert ward.status.state == CheckState.FAILED
    ward.receive({"copy.dcm": edited(case().files["RP.dcm"], SOPInstanceUID=f"{ward.plan.uid[:60]}.2")})
    copy = Review.objects.exclude(plan=ward.plan).get()
    assert copy.status == Status.FAILED_DOSE_CHECK and "which has the same beams" in copy.reason


def test_a_check_keeps_its_limits_and_goals_until_someone_asks_again(ward):
    signed_beam(ward.user, ward.machine)
    ward.receive(pieces(case().files, "CT", "RS", "RP"), scaled_dose(1.02))
    set_limits(ward.user, ward.machine, "static", {"dose_target_percent": 1}, "Tighter")
    services.set_goals(ward.user, parse_goals("ptv: Dmean > 9 Gy"), "Our protocol")
    backlog.ask_for_rechecks([ward.plan.pk])
    ward.calculate()
    assert (ward.status.state, ward.status.check.result.goals) == (CheckState.VERIFIED, ())
    for _ in range(2):
        services.check_again(ward.user, ward.plan)
        ward.calculate()
    again, first = selectors.checks_of(ward.plan)
    assert (again.verdict, again.why) == ("action", "The limits and the DVH goals had changed.")
    assert [one.result.limits.target_percent for one in (first, again)] == [3, 1]
    assert [goal.recalculated_met for goal in again.result.goals] == [True]


def test_what_cannot_be_calculated_is_named(ward):
    beams = pydicom.dcmread(io.BytesIO(case().files["RP.dcm"])).BeamSequence
    beams[0].RadiationType = "ELECTRON"
    ward.receive(case().files | {"RP.dcm": edited(case().files["RP.dcm"], BeamSequence=beams)})
    assert ward.status.state == CheckState.IMPOSSIBLE and "beam 1 is of electrons" in ward.status.words


def test_a_dose_that_arrives_during_the_calculation_is_the_one_checked(ward, monkeypatch):
    calculate = Checker.calculate

    def overtaken(checker, **options):
        calculate(checker, **options)
        receive_dicom(*scaled_dose(1.1).values())

    monkeypatch.setattr(Checker, "calculate", overtaken)
    ward.receive(case().files)
    assert DoseCheck.objects.get().is_failure


def test_an_upgrade_does_not_check_old_plans(ward, physicist_client):
    ward.send(case().files)
    PlanDose.objects.all().delete()
    Plan.objects.update(received_at=timezone.now() - timedelta(days=400))
    plan_stored.send(Plan, plan=ward.plan)
    structures = ward.plan.structure_set
    structures.file.received_at = ward.plan.received_at
    structure_set_read.send(StructureSet, structure_set=structures, changed=True)
    assert not selectors.due().exists()
    assert ward.status.cause == "not_run"
    assert "Check its dose" in physicist_client.get(ward.plan.get_absolute_url()).text


def test_new_plans_go_first_and_only_a_few_jobs_are_queued(ward, monkeypatch):
    monkeypatch.setattr(backlog, "JOBS_AT_ONCE", 2)
    plan = a_plan(beams=1)
    ward.send(*(plan_file(replace(plan, uid=f"{plan.uid}.{n}")) for n in range(3)))
    old, logged, new = Plan.objects.order_by("pk").values_list("pk", flat=True)
    backlog.ask_for_rechecks([old])
    backlog.ask_for_fractions([logged])
    backlog.ask_for_checks([new])

    def queued():
        backlog.dispatch()
        jobs = Job.objects.filter(queue="dose", state="queued").order_by("pk")
        return [job.arguments["plan_id"] for job in jobs]

    assert queued() == queued() == [new, logged]
    Job.objects.filter(queue="dose").update(state="failed", finished_at=timezone.now())
    assert queued() == [old]  # a failed job is retried as any other is, and not queued at every tick
    Job.objects.create(kind="intake.process", queue="cpu")
    backlog.ask_for_fractions([logged])
    assert queued() == [old]  # more of the fraction's logs may be coming
