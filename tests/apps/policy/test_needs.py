"""What keeps a plan on the worklist under a policy, and what takes it off."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from apps.deliveries.models import Field
from apps.incidents.models import Incident
from apps.machines.models import Machine
from apps.machines.services import save_machine
from apps.measurements.services import withdraw
from apps.plans.models import Plan
from apps.policy.rules import OFFERED, Measure, Needs, PlanClass, Rules
from apps.registry.models import ModelStatus
from apps.registry.services import move
from apps.review.models import Kind, Status
from apps.review.selectors import shared_causes
from ml_engine.patient.roles import StatedDose
from tests.apps.beams.signed import signed_beam
from tests.apps.dose_checks.ward import case
from tests.apps.policy.department import days_ago, logs, marks, row, simulated, today_rows
from tests.apps.predictions.clinic import arrive, commission, constant_model
from tests.apps.review.cases import decide, measure, standing, status
from tests.simulated import a_plan

TIGHT = {"dose_percent": 2, "distance_mm": 2}
LOGS_ONLY = Rules((PlanClass("All", Needs(logs=True)),))
WITHOUT_DOSE_CHECKS = replace(
    OFFERED,
    classes=tuple(replace(one, needs=replace(one.needs, dose_check=False)) for one in OFFERED.classes),
)


def test_an_unmodulated_plan_leaves_only_on_a_commissioned_beam_and_returns_on_a_doubt(
    department, run_dose_jobs
):
    department.sign()
    files = case().files
    department.send({"RP.dcm": files["RP.dcm"]})
    plan = Plan.objects.get()
    assert (status(plan), today_rows()) == (Status.NOT_ASSESSED, ([], {"dose:no_ct": 1}))
    department.send(files)
    assert (today_rows(), marks(plan)["dose"]) == (([], {"dose:running": 1}), "waiting")
    run_dose_jobs()
    assert (today_rows(), marks(plan)["dose"]) == (([], {"dose:no_beam": 1}), "missing")

    beam = signed_beam(department.user, department.machine)
    run_dose_jobs()
    assert (status(plan), today_rows()) == (Status.AWAITING_LOGS, ([], {}))
    assert (marks(plan)["dose"], marks(plan)["logs"], row(plan).next_step) == ("passed", "waiting", "")
    department.send(logs(case().plan, ago=-1))
    run_dose_jobs()
    assert (status(plan), row(plan).treated_unchecked) == (Status.PASSED, False)

    other = Machine.objects.create(name="Linac 2")
    department.send(logs(case().plan, ago=-2), machine=other)
    assert today_rows() == ([], {f"moved:{other.pk}": 1})

    # An acceptance outlives a new policy, but not a doubt about the beam that it rested on.
    decide(department.user, plan)
    department.sign(test_patterns=())
    Field.objects.update(delivered_at=timezone.now() - timedelta(days=1))
    plan.delivered_fractions.update(started_at=timezone.now() - timedelta(days=1))
    move(None, beam, ModelStatus.SUSPENDED, "The output drifted.")
    department.work()
    assert (status(plan), today_rows()) == (Status.NOT_ASSESSED, ([], {"dose:no_beam": 1}))


def test_one_cause_makes_one_row_and_the_preview_says_so(department):
    unmodulated = [department.store(simulated(seed)) for seed in (1, 2, 3)]
    modulated = department.store(simulated(4, "step_and_shoot"))
    department.send(logs(simulated(1), ago=2), logs(simulated(5), ago=2))
    assert len(today_rows()[0]) == 5

    effect = department.propose().effect
    assert len(today_rows()[0]) == 5, "a draft changes nothing"
    department.sign()
    assert today_rows() == ([modulated], {"dose:no_ct": 4, "no_plan": 1})
    assert (effect.rows_before, effect.rows_after, dict(effect.classes)["Unmodulated"]) == (5, 3, 3)
    assert (row(modulated).next_step, row(modulated).due_words) == (
        "Measure 1 field",
        "Before the first fraction",
    )
    assert [status(plan) for plan in unmodulated[:2]] == [Status.TREATED_UNCHECKED, Status.NOT_ASSESSED]
    assert [(one.status, one.started_count) for one in shared_causes()] == [(Status.TREATED_UNCHECKED, 1)] * 2


@pytest.mark.parametrize(
    ("rate", "facts", "expected"),
    [
        (100, {}, Status.MEASURE),
        (99, TIGHT | {"cutoff_percent": 20}, Status.MEASURE),
        (99, TIGHT | {"relative": True}, Status.MEASURE),
        (99, TIGHT | {"device": ""}, Status.MEASURE),
        (93, TIGHT | {"normalisation": "local"}, Status.MEASURE),
        (93, TIGHT, Status.FAILED_MEASUREMENT),
        (95, TIGHT, Status.SIGNATURE_DUE),
        (96, {"dose_percent": 2, "distance_mm": 1}, Status.SIGNATURE_DUE),
    ],
)
def test_a_stereotactic_plan_passes_only_at_its_own_criteria(department, rate, facts, expected):
    department.sign(WITHOUT_DOSE_CHECKS)
    plan = department.store(simulated(1, "step_and_shoot", dose_gy=12))
    assert row(plan).next_step == "Measure 1 field at 2%/2mm"
    measure(plan, rate, **facts)
    is_passed = expected == Status.SIGNATURE_DUE
    assert (status(plan), row(plan).is_clean, marks(plan)["measurement"] == "passed") == (
        expected,
        is_passed,
        is_passed,
    )


@pytest.mark.parametrize("undo", ["looser policy", "machine test", "withdrawal"])
def test_a_failure_of_the_class_outlasts_whatever_would_hide_it(department, undo):
    first = department.sign(WITHOUT_DOSE_CHECKS)
    plan = department.store(simulated(1, "step_and_shoot", dose_gy=12))
    copy = department.store(simulated(1, "step_and_shoot", dose_gy=12, uid="2.25.7"))
    failed = measure(plan, 93, **TIGHT)
    if undo == "withdrawal":
        withdraw(department.user, failed, "Wrong phantom")
    else:
        department.sign(LOGS_ONLY, test_patterns=("SIM*",) if undo == "machine test" else ())
    assert (status(plan), status(copy)) == (Status.FAILED_MEASUREMENT,) * 2
    step = decide(department.user, plan)
    assert step.needs_second
    assert (
        step.policy.number == step.signature.entry.details["policy"] == first.number + (undo != "withdrawal")
    )


def test_only_the_modulated_fields_of_a_mixed_plan_are_measured(department):
    department.sign(WITHOUT_DOSE_CHECKS)
    open_field, modulated = (
        simulated(1, dose_gy=1).beams[0],
        simulated(2, "step_and_shoot", dose_gy=1).beams[0],
    )
    plan = department.store(
        replace(simulated(1), beams=(open_field, replace(modulated, number=2, name="IMRT")))
    )
    assert [point.field for point in standing(plan).points if point.status == Status.MEASURE] == ["IMRT"]


def test_a_log_only_plan_is_asked_for_its_modulated_fields_and_its_rt_plan(department):
    department.sign()
    open_field, modulated = simulated(1).beams[0], simulated(2, "step_and_shoot").beams[0]
    mixed = replace(simulated(1), beams=(open_field, replace(modulated, number=2, name="IMRT")))
    department.send(logs(mixed, ago=1), logs(simulated(3), ago=1))
    (plan,), shared = today_rows()
    assert (row(plan).next_step, shared) == ("Measure 1 field at 2%/2mm", {"no_plan": 2})
    assert row(Plan.objects.exclude(pk=plan.pk).get()).next_step == "Send the RT Plan"


def test_a_model_clears_a_modulated_plan_but_no_stereotactic_one_and_none_during_an_incident(
    department, run_jobs
):
    machine = department.machine
    commission(department.user, constant_model(machine), machine)
    department.sign(WITHOUT_DOSE_CHECKS)
    plan, drawn = (arrive(machine, complexity=0.05, drawn=is_drawn) for is_drawn in (False, True))
    run_jobs()
    assert (status(plan), row(plan).is_clean, status(drawn)) == (Status.SIGNATURE_DUE, True, Status.MEASURE)
    department.sign(Rules((PlanClass("All", Needs(measurement=Measure.ALWAYS, prediction=True)),)))
    assert (status(plan), marks(plan)["prediction"]) == (Status.MEASURE, "passed")
    department.sign(Rules((PlanClass("All", Needs(measurement=Measure.UNLESS_CLEARED)),)))
    assert status(plan) == Status.PASSED
    department.send(logs(simulated(9), ago=1, mu_scale=1.05))
    assert status(plan) == Status.MEASURE
    assert "while its incident is open" in row(plan).reason


def test_the_starter_only_hints(department, run_jobs):
    plan = department.store(a_plan(2, 1, "vmat", complexity=1.0, machine_name="Linac 1"))
    run_jobs()
    assert status(plan) == Status.PREDICTED_FAIL
    department.sign(Rules((PlanClass("All", Needs(measurement=Measure.UNLESS_CLEARED, prediction=True)),)))
    assert (status(plan), row(plan).reason, row(plan).hint) == (
        Status.MEASURE,
        "Not measured.",
        "Measure Arc 1 first",
    )
    measure(plan, 99)
    assert (status(plan), row(plan).hint, today_rows()) == (Status.NOT_ASSESSED, "", ([], {"no_model": 1}))
    failing = department.store(a_plan(5, 1, "vmat", complexity=1.0, machine_name="Linac 1"))
    run_jobs()
    assert row(failing).hint == "Measure Arc 1 first"
    measure(failing, 80)
    assert row(failing).hint == ""


def test_a_new_policy_asks_more_only_of_accepted_plans_that_have_not_begun(department):
    begun, waiting = (department.store(simulated(seed, "step_and_shoot", dose_gy=12)) for seed in (1, 2))
    department.send(logs(simulated(1, "step_and_shoot", dose_gy=12), ago=1))
    for plan in (begun, waiting):
        measure(plan, 99)
        assert decide(department.user, plan, Kind.ACCEPT).policy is None
    department.sign()
    assert (status(begun), status(waiting)) == (Status.ACCEPTED, Status.MEASURE)


def test_a_machine_test_leaves_and_its_fault_reaches_the_linac(department):
    test = replace(simulated(1, beams=2, patient_id="QA_DAILY", intent="CURATIVE"), fractions_by_group={1: 1})
    plan = department.store(test)
    department.send(logs(test, ago=3), logs(test, ago=2))
    assert "more than planned" in row(plan).reason
    effect = department.propose().effect
    assert (effect.changes[0].loses_a_fault, effect.test_patient_ids) == (True, (plan.patient_id,))
    department.sign()
    assert (status(plan), row(plan).progress, today_rows()) == (Status.MACHINE_TEST, "fraction 2", ([], {}))

    department.send(logs(test, ago=1, stop_at=0.5))
    assert today_rows() == ([], {f"machine_test:{department.machine.pk}": 1})
    assert shared_causes()[0].words == "A machine test on Linac 1 has a finding."
    department.sign(test_patterns=())
    assert "more than planned" in row(plan).reason


def test_go_live_keeps_earlier_plans_off_but_not_their_faults(department):
    department.sign(go_live_on=days_ago(0))
    kinds = [
        simulated(seed, "step_and_shoot", planned_on=days_ago(ago)) for seed, ago in ((1, 9), (2, 9), (3, 90))
    ]
    begun, new, old = map(department.store, kinds)
    department.send(logs(kinds[0], ago=3))
    assert [status(plan) for plan in (begun, new, old)] == [
        Status.BEFORE_GO_LIVE,
        Status.MEASURE,
        Status.BEFORE_GO_LIVE,
    ]
    assert [marks(plan)["logs"] for plan in (begun, new, old)] == ["passed", "waiting", "not_needed"]
    measure(begun, 80)
    department.send(logs(kinds[2], ago=0))
    assert (status(begun), status(old)) == (Status.FAILED_MEASUREMENT, Status.TREATED_UNCHECKED)
    department.sign(go_live_on=days_ago(1))
    late = department.store(simulated(4, "step_and_shoot", planned_on=days_ago(90)))
    assert status(late) == Status.MEASURE, "a plan that arrives after go-live is new, whatever its own date"


def test_an_incident_is_one_row_and_each_plan_keeps_its_fault(department):
    department.sign(LOGS_ONLY)
    kinds = [simulated(seed, "step_and_shoot") for seed in (1, 2)]
    plans = [department.store(one) for one in kinds]
    department.send(*(logs(one, ago=1, leaf_offsets_mm={(1, 30): 2.0}) for one in kinds))
    assert today_rows() == ([], {f"incident:{Incident.objects.get().pk}": 2})
    assert [(status(plan), marks(plan)["logs"]) for plan in plans] == [(Status.DELIVERY_FAULT, "failed")] * 2
    assert "2 mm too open, fraction 1." in row(plans[0]).reason
    assert decide(department.user, plans[0]).needs_second
    assert (today_rows()[0], row(plans[0]).next_step) == (plans[:1], "Countersign")


@pytest.mark.parametrize(
    ("header", "beam", "expected", "mark"),
    [
        ({}, {}, Status.AWAITING_LOGS, "passed"),
        ({"approval": "UNAPPROVED"}, {}, Status.AWAITING_LOGS, "warning"),
        ({"approval": "REJECTED"}, {}, Status.PLAN_QUERY, "failed"),
        ({}, {"dose_gy": 0.2}, Status.PLAN_QUERY, "failed"),
        ({}, {"dose_gy": 20.0}, Status.PLAN_QUERY, "failed"),
        ({}, {"energy": ""}, Status.PLAN_QUERY, "failed"),
        ({}, {"machine_name": "Linac 2"}, Status.NOT_ASSESSED, "missing"),
    ],
)
def test_the_plan_itself_is_checked(department, header, beam, expected, mark):
    department.sign(LOGS_ONLY)
    plan = simulated(**header)
    stored = department.store(replace(plan, beams=(replace(plan.beams[0], **beam),)))
    assert (status(stored), marks(stored)["plan"]) == (expected, mark)


def test_a_plan_finds_a_machine_that_is_set_up_later(department):
    department.sign(LOGS_ONLY)
    plan = department.store(replace(simulated(), beams=(replace(simulated().beams[0], machine_name="TB2"),)))
    assert today_rows() == ([], {"no_machine": 1})
    save_machine(department.user, Machine(name="TB2"))
    department.work()
    assert (status(plan), today_rows()) == (Status.AWAITING_LOGS, ([], {}))


@pytest.mark.parametrize(("prescribed_gy", "name"), [(52, "Modulated"), (260, "Stereotactic (assumed)")])
def test_the_prescription_counts_beside_the_beams_doses(department, prescribed_gy, name):
    department.sign()
    plan = department.store(simulated(1, "step_and_shoot"))
    Plan.objects.update(prescriptions=(StatedDose(True, prescribed_gy, None, "PTV"),))
    assert standing(plan).evidence.classed.name == name
