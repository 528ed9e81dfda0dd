"""Leaf speed, and a plan beside the clinic's others."""

from dataclasses import replace

import numpy as np
import pytest

from apps.plans.models import Beam, Plan
from apps.predictions.monitoring import Drift
from ml_engine.delivery.leaf_speed import leaf_speed
from ml_engine.delivery.mlc import MLCS
from ml_engine.delivery.model import Delivery, LeafLayer, PlanBeam
from ml_engine.gpr.sensitivity import DRIFT_PLANS
from tests.apps.policy.department import simulated
from tests.apps.review.cases import standing


def sweep(mu, left_mm, gantry_deg):
    left = np.repeat(np.array(left_mm, float)[:, None], 60, axis=1)
    layer = LeafLayer(MLCS["millennium120"].boundaries_mm[0], left, left + 10)
    jaws = np.tile([-100.0, 100, -50, 50], (len(mu), 1))
    delivery = Delivery(np.array(mu, float), (layer,), jaws, np.array(gantry_deg, float), np.zeros(len(mu)))
    return PlanBeam(1, "Sweep", delivery, "6X", "Linac 1", 0.1)


@pytest.mark.parametrize(
    ("mu", "left_mm", "gantry_deg", "expected_mm_s"),
    [
        ([0, 100], [-50, 50], [0, 0], 10),  # 100 MU take 10 s
        ([0, 10], [-50, 50], [330, 30], 10),  # and so do 60°
        ([0, 50, 50, 100], [0, 0, 80, 80], [0] * 4, 0),  # a step with the beam off
    ],
)
def test_leaf_speed(mu, left_mm, gantry_deg, expected_mm_s):
    speed = leaf_speed(sweep(mu, left_mm, gantry_deg))
    assert (speed.needed_mm_s, speed.top_mm_s) == (pytest.approx(expected_mm_s), 25)


def test_a_plan_is_placed_among_the_clinics_plans_of_its_technique(department):
    department.sign()
    plan = department.store(replace(simulated(), beams=(sweep([0, 20], [-50, 50], [0, 0]),)))
    beam = plan.beams.get()

    def said():
        return {one.name: (one.value, one.state) for one in standing(plan).evidence.plan_checks}

    assert (said()["Leaf speed"], said()["Complexity"][0]) == (("50 mm/s", "warning"), "Too few plans")
    mcs = beam.complexity["mcs"]
    for index, (technique, times) in enumerate(
        [(beam.technique, 2)] * 15 + [(beam.technique, 0.5)] * 5 + [("vmat", 0.1)] * 5
    ):
        other = Plan.objects.create(key=str(index), machine=department.machine)
        facts = {"energy": "10X", "technique": technique, "complexity": {"mcs": mcs * times}}
        Beam.objects.create(plan=other, number=1, mu=1, signature=beam.signature, **facts)
    assert (said()["Complexity"], said()["Unusual energy"]) == (
        ("75th percentile", "passed"),
        ("6X", "warning"),
    )


@pytest.mark.parametrize(
    ("plans", "outliers", "words"),
    [(2, 2, "Possible drift"), (2, 0, "Too few plans to tell"), (DRIFT_PLANS, 1, "No drift seen")],
)
def test_too_few_plans_never_show_that_there_is_no_drift(plans, outliers, words):
    assert Drift(None, plans, outliers).verdict[0] == words
