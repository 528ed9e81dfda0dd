"""From a scan set to a signed beam, and on to a tuned one, through the pages."""

import json
from datetime import timedelta

import pytest
from django.urls import reverse

from apps.beams import demo
from apps.beams.cards import beam_on, origin_on, validation_on
from apps.beams.selectors import beam_in_force, beam_versions
from apps.beams.services import start_tuning
from apps.machines.selectors import today
from apps.plans.models import Plan
from apps.registry.models import Run
from apps.scans.models import FactorTable, ScanSet
from apps.scans.services import withdraw_file
from apps.scans.services.factors import save_factors, withdraw_factors
from ml_engine.beams.model import BeamModel
from ml_engine.simulation.dose_case import simulate_case
from tests.apps.beams.signed import sign, signed_beam
from tests.engine.commissioning.tank import BEAM, skip_the_fit
from tests.pages import open_form

CALIBRATION = {"cgy_per_mu": 0.8, "calibration_ssd_mm": 900, "calibration_depth_mm": 100}


@pytest.fixture
def tank(machine, scan, monkeypatch):
    skip_the_fit(monkeypatch)
    return scan(machine, "Commissioning", today() - timedelta(days=9))


def ask_for_fit(client, scan_set, **typed):
    form = open_form(client, reverse("beams:fit", query={"set": scan_set.pk}))
    return form.submit(**CALIBRATION | typed)


@pytest.mark.parametrize("changed", ["scans", "factors"])
def test_a_fitted_beam_holds_what_was_given_and_follows_its_sources(
    physicist, physicist_client, machine, tank, run_jobs, changed
):
    entries = [(40, 40, 0.865), (100, 100, 1)]
    table = FactorTable(scan_set=tank, beam="6 MV", kind="total", depth_mm=100, ssd_mm=900, entries=entries)
    save_factors(physicist, table)
    assert ask_for_fit(physicist_client, tank, transmission_percent=1.8).status_code == 302
    assert Run.objects.get().job.queue == "cpu"
    run_jobs()
    version = beam_versions().get()
    beam, validation = beam_on(version.card), validation_on(version.card)
    assert (beam.name, beam.calibration.gy_per_mu) == ("Linac 1 6X", 0.008)
    assert beam.leaves.transmission == pytest.approx(0.018)
    assert {one.field_mm for one in validation if one.is_held_out} == {(40, 40)} and len(
        validation.factors
    ) == 1
    assert origin_on(version.card).measured_on == tank.day
    assert (
        BeamModel.model_validate_json(physicist_client.get(f"/beams/{version.pk}/download/").content) == beam
    )
    assert (
        json.loads(physicist_client.get(f"/api/beam-models/{version.pk}").content)["factors"][0]["measured"]
        == 0.865
    )

    sign(physicist, version, machine)
    assert physicist_client.get("/api/beam-models").json() == [
        {
            "machine_id": machine.pk,
            "energy": "6X",
            "state": "commissioned",
            "name": str(version),
            "model_id": version.pk,
        }
    ]
    if changed == "scans":
        withdraw_file(physicist, tank.files.get(), "The tank was not level")
    else:
        withdraw_factors(physicist, table, "Of another linac")
    assert beam_in_force(machine.pk, "6X", "").state == "suspended"


def test_what_cannot_be_fitted_is_refused_on_the_form(physicist_client, machine, twin, tank):
    for typed, words in [
        ({"energy": "10 FFF"}, "none of the scans is of an open field of 10FFF; their files say 6 MV"),
        ({"energy": "9E"}, "Give a photon energy"),
        ({"machine": twin.pk}, "is of Linac 1. Fit that linac"),
        ({"mlc": "agility"}, "has another MLC"),
        ({"wedges": "W30, 30, 0.6"}, "along the slope of the 30° wedge"),
        ({"wedges": "thirty"}, "is not a wedge"),
        ({"held_out_mm": "45"}, "nothing was measured in a field of 45×45 mm"),
        ({"cgy_per_mu": 100}, "less than or equal to 2"),
    ]:
        assert words in ask_for_fit(physicist_client, tank, **typed).text
    form = open_form(physicist_client, reverse("beams:fit", query={"set": tank.pk}))
    ScanSet.objects.update(source="calculated")
    assert form.submit(**CALIBRATION).status_code == 200 and not Run.objects.exists()


def test_a_fit_is_of_the_scans_that_were_there_when_it_was_asked_for(
    physicist, physicist_client, tank, run_jobs
):
    ask_for_fit(physicist_client, tank)
    withdraw_file(physicist, tank.files.get(), "Wrong linac")
    run_jobs(allow_failure=True)
    assert "scans have changed" in Run.objects.get().job.error and not beam_versions().exists()


def test_fields_that_the_leaves_shaped_are_validated_again_with_the_new_gap(
    physicist, physicist_client, tank, run_jobs, monkeypatch
):
    ask_for_fit(physicist_client, tank, by_leaves="on", gap_mm=0)
    run_jobs()
    monkeypatch.setattr(
        "apps.beams.tuning._ratio", lambda plan, dose_gy, beam: 0.9 + 0.05 * beam.leaves.gap_mm
    )
    start_tuning(physicist, beam_versions().get(), [Plan.objects.create(label="Sweep", key="1")])
    run_jobs()
    after, before = (validation_on(one.card) for one in beam_versions())
    moved_mm = after.worst("penumbra_position_mm", held_out=True) - before.worst("penumbra_position_mm")
    assert moved_mm == pytest.approx(1.1, abs=0.3)  # half of the 2 mm gap, magnified at depth


def test_the_demo_has_a_signed_beam_that_says_it_is_simulated(physicist, machine):
    version = demo.commission(machine, physicist)
    assert beam_in_force(machine.pk, "6X", machine.mlc).verifies and "simulated" in str(version)
    assert 0 < validation_on(version.card).worst("depth_dose_percent", held_out=True) < 1


def test_tuning_finds_the_true_gap_and_leaves_the_signed_beam_alone(
    physicist, physicist_client, machine, send, run_jobs
):
    case = simulate_case(
        machine_name=machine.name, beam=BEAM.with_leaves(gap_mm=2.2), technique="sliding_window"
    )
    send(case.files)
    plan, signed = Plan.objects.get(), signed_beam(physicist, machine)
    measured_gy = sum(beam.dose_gy for beam in case.plan.beams)
    planned, measured = {f"planned_{plan.pk}": "on"}, {f"measured_{plan.pk}": measured_gy}

    def tune(**typed):
        return open_form(physicist_client, reverse("beams:tune", args=[signed.pk])).submit(**typed)

    assert "not on both" in tune(**planned, **measured).text and "Tick 1 to 10" in tune().text
    for typed in (planned, measured):
        tune(**typed)
        run_jobs()
        tuned = Run.objects.first().version
        assert beam_on(tuned.card).leaves.gap_mm == pytest.approx(2.2, abs=0.08)
        page = physicist_client.get(tuned.get_absolute_url()).text
        assert tuned.status == "trained" and ("tuned on planned doses" in page) == (typed is planned)
    assert beam_in_force(machine.pk, "6X", "").model.leaves == BEAM.leaves and beam_versions().count() == 3
