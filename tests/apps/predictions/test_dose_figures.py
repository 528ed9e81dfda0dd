"""A model that uses the dose check's figures, which come after the plan was first scored."""

from dataclasses import replace

import numpy as np
import pytest
from django.utils import timezone

from apps.predictions import audit_sample, dataset
from apps.predictions.models import Prediction
from apps.predictions.monitoring import TrackRecord
from apps.predictions.triage import Outcome
from apps.registry.selectors import bundle_of
from apps.registry.services import register
from ml_engine.bundles import Bundle
from ml_engine.gpr import boosting
from ml_engine.gpr.predict import trees_file
from tests.apps.dose_checks.test_plan_checks import scaled_dose
from tests.apps.dose_checks.ward import Ward, case, pieces
from tests.apps.predictions.clinic import commission, constant_model, measure, verdict

DIFFERENCE = "dose_target_difference_percent"


def informed_model(machine):
    """It predicts about 99.5% for static fields, and 90% if the dose check finds the target over 1% low."""
    card = bundle_of(constant_model(machine, labels=["3%/2mm"])).card
    differences = np.linspace(-4, 4, 80)
    trees = boosting.fit(differences[:, None], np.where(differences < -1, 90, 99.5))
    config = card.config | {"method": "boosting", "features": [DIFFERENCE], "figures": {DIFFERENCE: 1.0}}
    ranges = {
        "groups": [card.input_ranges["groups"][0] | {"technique": "static"}],
        "floors": {"static": {}},
        "ceilings": {"static": {}},
        "figures": {DIFFERENCE: [-4, 4]},
    }
    return register(
        Bundle(replace(card, config=config, input_ranges=ranges), {}, {trees_file(0): trees.text})
    )


def test_it_clears_a_plan_only_on_the_figures_that_hold(physicist, machine, run_jobs, monkeypatch):
    monkeypatch.setattr(audit_sample, "is_drawn", lambda plan: False)
    blind = commission(physicist, constant_model(machine), machine)
    model = commission(physicist, informed_model(machine), machine, techniques=["static"])
    ward, files = Ward(physicist, machine, run_jobs), case().files

    ward.send(pieces(files, "RP"))
    run_jobs()
    found = verdict(ward.plan)
    assert found.rows[0].rate > 98  # above the cut-off, and yet
    assert found.outcome == Outcome.NOT_ASSESSED and "no dose check of the plan has given" in found.reason

    ward.receive(pieces(files, "CT", "RS", "RD"))
    assert verdict(ward.plan).reason == "It is waiting to be scored with its dose check."
    run_jobs()
    assert verdict(ward.plan).outcome == Outcome.LOW_RISK
    assert audit_sample.above_cutoff(model) == [ward.plan.pk]

    measure(ward.plan, 94)
    (example,) = dataset.examples("EPID", timezone.now())
    assert example.planned[0].figures == ward.status.check.result.features

    ward.send(scaled_dose(1.03))
    assert verdict(ward.plan).outcome != Outcome.LOW_RISK  # while it is recalculated
    ward.calculate()
    run_jobs()
    found = verdict(ward.plan)
    assert found.outcome == Outcome.PREDICTED_FAIL and audit_sample.above_cutoff(model) == []
    assert found.rows[0].prediction.figures[DIFFERENCE] == pytest.approx(-3, abs=0.5)
    record = TrackRecord(model)
    assert (len(record.missed), record.low_risk) == (1, 1)  # the miss stands

    made = Prediction.objects.filter(beam=ward.plan.beams.first()).order_by("pk")
    assert [one.revision for one in made.filter(version=model)] == [1, 2, 3]
    assert [one.figures for one in made.filter(version=blind)] == [None]
