"""Rows are stored here as release 0.1.0 stored them. tests/system opens installations that it really made."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from apps.deliveries.models import Field, Move
from apps.jobs.services import enqueue
from apps.plans.models import Plan
from apps.plans.services import import_plan
from apps.review.models import Kind, Status
from apps.upgrades.models import Rereading
from ml_engine.delivery.model import BeamInGroup
from ml_engine.simulation.plan_file import plan_bytes
from tests.apps.review.cases import decide, elekta_plan, measure, status, stored, trf_of
from tests.pages import open_form
from tests.simulated import a_plan, fraction_of, plan_file


@pytest.fixture
def upgrade(run_jobs):
    def upgrade():
        for kind in ("upgrades.catch_up", "upgrades.reread"):
            enqueue(kind)
        run_jobs()

    return upgrade


def stored_as(misread, original):
    with patch("apps.plans.services.parse_plan", return_value=misread):
        return import_plan(plan_bytes(original))[0]


def test_a_plan_that_lost_its_second_mu_is_shown_and_reopened(upgrade, send, physicist, physicist_client):
    send(plan_file(a_plan(2)))
    import_plan(plan_bytes(a_plan(3)))
    misread = stored_as(whole := a_plan(beams=1), two := _in_two_groups(whole))
    step = decide(physicist, misread)
    upgrade()
    upgrade()
    row = Rereading.objects.get()
    assert "and 120.0 MU" in row.differences[0]
    assert (status(misread), list(misread.steps.all())) == (Status.NOT_ASSESSED, [step])
    assert "1 stored file read differently" in physicist_client.get("/").text
    assert import_plan(plan_bytes(two))[1]
    open_form(physicist_client, row.get_absolute_url()).submit(reason="Uploaded again")
    upgrade()
    assert (status(misread), Rereading.objects.get().closed_by) == (Status.ACCEPTED, physicist)


def _in_two_groups(plan):
    beam = replace(plan.beams[0], other_groups=(BeamInGroup(2, 120),))
    return replace(plan, beams=(beam,), fractions_by_group={1: 5, 2: 5})


def test_a_plan_that_reads_the_same_is_no_new_plan_when_sent_again(db):
    plan, _ = import_plan(data := plan_bytes(a_plan()))
    Plan.objects.update(key="as the earlier fingerprint made it")
    assert import_plan(data) == (plan, False)


def test_a_verification_plan_is_tied_at_the_upgrade(upgrade, send):
    send(plan_file(plan := a_plan()))
    copy = stored_as(
        unmarked := replace(plan, uid="1.2.3", label="QA"), replace(unmarked, verifies=(plan.uid,))
    )
    failed = measure(copy, 70)
    upgrade()
    failed.refresh_from_db()
    assert failed.plan == stored(plan)


@pytest.mark.parametrize("route", ["trf", "late sidecar"])
def test_evidence_that_was_left_behind_reaches_its_plan(upgrade, send, physicist, route):
    plan = elekta_plan() if route == "trf" else a_plan()
    send(trf_of(plan) if route == "trf" else fraction_of(plan, sidecar=False))
    measure(logs := Field.objects.first().plan, 78)
    decide(physicist, logs, Kind.REPLAN)
    with (
        patch("apps.deliveries.stand_ins.follow", return_value=set()),
        patch("apps.measurements.services.relinking.follow_plans"),
    ):
        send({} if route == "trf" else fraction_of(plan), plan_file(plan))
    assert (Move.objects.count(), status(stored(plan)) > Status.FAILED_MEASUREMENT) == (0, True)
    upgrade()
    assert status(stored(plan)) == Status.FAILED_MEASUREMENT
    assert Plan.objects.get(pk=logs.pk).merged_into == stored(plan)
