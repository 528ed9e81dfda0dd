"""Ways in which a plan could leave the worklist that should not."""

import io
from dataclasses import replace
from datetime import timedelta

import pydicom
import pytest
from django.urls import reverse
from django.utils import timezone

from apps.deliveries.models import Field, Link
from apps.plans.services import import_plan
from apps.policy.models import Policy
from apps.policy.services import set_first_treatment
from apps.review.models import Status
from apps.review.services import refresh
from ml_engine.simulation.plan_file import plan_bytes
from tests.apps.policy.department import days_ago, logs, record_file, row, session, simulated, today_rows
from tests.apps.policy.test_needs import LOGS_ONLY
from tests.apps.review.cases import decide, status


def test_a_plan_that_is_exported_again_as_rejected_comes_back(department):
    department.sign(LOGS_ONLY)
    plan = department.store(simulated())
    assert status(plan) == Status.AWAITING_LOGS
    dataset = pydicom.dcmread(io.BytesIO(plan_bytes(simulated())))
    dataset.ApprovalStatus = "REJECTED"
    dataset.save_as(again := io.BytesIO())
    import_plan(again.getvalue())
    assert row(plan).status == Status.PLAN_QUERY


def test_a_new_patient_whose_id_fits_a_machine_test_is_put_to_a_person(department):
    seen = department.store(simulated(1, patient_id="QA_DAILY"))
    department.sign(test_patterns=("QA_*", "99*", "TEST7"))
    named = department.store(simulated(2, patient_id="TEST7"))
    assert {status(seen), status(named)} == {Status.MACHINE_TEST}
    plan = department.store(simulated(3, "step_and_shoot", patient_id="990417"))
    assert (status(plan), today_rows()) == (Status.PLAN_QUERY, ([], {"new_test_patient": 1}))

    # An acceptance of a machine test verified no treatment.
    department.send(logs(simulated(3, "step_and_shoot", patient_id="990417"), ago=1))
    decide(department.user, plan)
    assert status(plan) == Status.ACCEPTED
    department.sign()
    assert status(plan) == Status.TREATED_UNCHECKED


def test_a_later_go_live_date_does_not_hide_a_plan_that_began_under_the_policy(department, monkeypatch):
    with monkeypatch.context() as patch:
        then = timezone.now() - timedelta(days=5)
        patch.setattr(Policy._meta.get_field("signed_at"), "get_default", lambda: then)
        department.sign()
    before, since = (department.store(simulated(seed, "step_and_shoot")) for seed in (1, 2))
    department.send(logs(simulated(1, "step_and_shoot"), ago=9), logs(simulated(2, "step_and_shoot"), ago=2))
    department.sign(go_live_on=days_ago(0))
    assert (status(before), status(since)) == (Status.BEFORE_GO_LIVE, Status.TREATED_UNCHECKED)


@pytest.mark.parametrize(("ago", "expected"), [(8, Status.BEFORE_GO_LIVE), (362, Status.TREATED_UNCHECKED)])
def test_a_first_treatment_in_the_wrong_year_is_not_before_go_live(department, ago, expected):
    department.sign(go_live_on=days_ago(5))
    plan = department.store(simulated(planned_on=days_ago(10)))
    set_first_treatment(department.user, plan, days_ago(ago))
    assert status(plan) == expected


def test_a_changed_plan_does_not_inherit_an_earlier_start_through_its_uid(department):
    department.sign(go_live_on=days_ago(5))
    first = department.store(simulated())
    department.send(record_file(session(simulated(), 1, ago=9)))
    changed = department.store(simulated(dose_gy=3.0))
    assert changed != first and (row(first).is_exempt, row(changed).is_exempt) == (True, False)


def test_a_rejection_shows_on_a_plan_from_before_go_live(department):
    department.sign(go_live_on=days_ago(0))
    plan = department.store(simulated(approval="REJECTED"))
    department.send(logs(simulated(approval="REJECTED"), ago=2))
    assert status(plan) == Status.PLAN_QUERY


def test_a_record_speaks_for_the_static_beam_of_a_clinac_beside_the_logs_of_the_others(department):
    department.sign(LOGS_ONLY)
    moving, still = simulated(2, "step_and_shoot", dose_gy=1).beams[0], simulated(1, dose_gy=1).beams[0]
    kind = replace(simulated(1), beams=(moving, replace(still, number=2, name="Open")))
    plan, record = department.store(kind), session(kind, 1, ago=1)
    department.send(logs(replace(kind, beams=kind.beams[:1]), ago=1, dynalog=True))
    department.calculate()
    assert status(plan) == Status.PASSED
    department.send(record_file(replace(record, beams=(record.beams[0], replace(record.beams[1], mu=300.0)))))
    assert status(plan) == Status.DELIVERY_FAULT and "300.0 MU, where 150.0 were due" in row(plan).reason


def test_today_says_an_incident_and_a_doubtful_link_once(department, physicist_client):
    department.sign()
    kind = simulated(1, "step_and_shoot")
    plan = department.store(kind)
    department.send(logs(kind, ago=1, leaf_offsets_mm={(1, 30): 2.0}))
    department.send(logs(simulated(2), ago=1))
    Field.objects.filter(beam=None).update(link=Link.DOUBTFUL)
    refresh(Field.objects.values_list("plan", flat=True))
    page = physicist_client.get("/").text
    assert today_rows()[0] == [plan]
    cell = page.rpartition('class="plan-why"')[2]
    assert "too open" not in cell and "Delivery fault" in cell and "Not measured." in cell
    assert page.count('href="/deliveries/doubtful/"') == 1


def test_a_phantoms_delivery_is_not_listed_as_a_fraction(department, physicist_client):
    plan = department.store(simulated())
    department.send(logs(simulated(), ago=3), logs(simulated(), ago=1))
    set_first_treatment(department.user, plan, days_ago(1), "The first was on the phantom")
    assert physicist_client.get(plan.get_absolute_url()).text.count("not of the patient") == 1
    assert (
        physicist_client.get(reverse("review:fractions", args=[plan.pk])).text.count("not of the patient")
        == 1
    )
