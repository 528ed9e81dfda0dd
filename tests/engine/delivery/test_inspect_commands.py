import json
from argparse import ArgumentParser
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from ml_engine.criteria import LABELS
from ml_engine.delivery import fluence
from ml_engine.delivery.model import BeamInGroup
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import dynalog_files, imaging_files, save, trajectory_files
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan
from qaplatform.commands import inspect_log, inspect_plan

AT = datetime(2026, 3, 2, tzinfo=UTC)
PLAN = simulate_plan(1, "vmat", "hd120", 0.2, beams=1, size_mm=50)
BEAM = PLAN.beams[0]


@pytest.fixture
def command(capsys):
    def run(module, *arguments):
        parser = ArgumentParser()
        module.add_arguments(parser)
        status = module.run(parser.parse_args(list(map(str, arguments))))
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out, err

    return run


def test_inspect_log_goes_on_past_a_bad_file(command, tmp_path):
    field = deliver(BEAM, np.random.default_rng(0), Faults(mu_scale=1.03))
    log, _ = save(tmp_path, trajectory_files(PLAN, [field], AT))
    bad, image = save(tmp_path, {"bad.bin": b"nonsense"} | imaging_files(PLAN, AT))
    status, reports, err = command(inspect_log, bad, tmp_path / "gone.trf", image, log, "--json")
    assert status == 1 and err.splitlines() == [report["error"] for report in reports[:2]]
    assert err.startswith("bad.bin: not a trajectory log")
    assert [report["kind"] for report in reports] == [None, None, "imaging", "treatment"]
    (found,) = reports[-1]["fields"]
    assert found["delivered_mu"] == pytest.approx(1.03 * BEAM.delivery.total_mu, abs=0.05)
    assert found["findings"][0]["code"] == "mu" and tuple(found["predicted_gpr"]) == LABELS
    status, text, _ = command(inspect_log, log)
    assert status == 0 and "ACTION: " in text and "3.0% high" in text and "simulated" in text


def test_a_dynalog_arc_is_never_clean_without_its_plan(command, tmp_path):
    _, bank_b = save(tmp_path, dynalog_files(PLAN, deliver(BEAM, np.random.default_rng(0)), AT))
    other = simulate_plan(2, "static", beams=1)
    plan, wrong = save(tmp_path, {"plan.dcm": plan_bytes(PLAN), "other.dcm": plan_bytes(other)})

    def field(*options):
        return command(inspect_log, bank_b, *options, "--json")[1][0]["fields"][0]

    alone, linked = field(), field("--plan", plan)
    assert (
        alone["delivered_mu"]
        is alone["fluence_mu_mm2"]
        is alone["log_gamma"]
        is alone["predicted_gpr"]
        is None
    )
    assert alone["findings"][0]["message"].startswith("Not assessed: needs its plan")
    assert linked["findings"] == [] and linked["mu_from_plan"]
    assert linked["fluence_mu_mm2"] == pytest.approx(fluence(BEAM.delivery).mu_mm2, rel=0.01)
    assert field("--plan", wrong)["findings"][0]["code"] == "not_linked"
    assert "plan gone.dcm" in command(inspect_log, bank_b, "--plan", tmp_path / "gone.dcm")[2]


def test_inspect_plan(command, tmp_path):
    paths = save(tmp_path, {"plan.dcm": plan_bytes(PLAN), "bad.dcm": b"nonsense"})
    status, (good, bad), _ = command(inspect_plan, *paths, "--json")
    assert (status, bad["beams"], bad["error"]) == (1, [], "bad.dcm: not a DICOM file")
    (beam,) = good["beams"]
    assert (beam["number"], beam["mu"]) == (BEAM.number, pytest.approx(BEAM.delivery.total_mu))
    assert beam["fluence_mu_mm2"] == pytest.approx(fluence(BEAM.delivery).mu_mm2, rel=1e-4)
    assert 0 < beam["complexity"]["mcs"] < 1 and tuple(beam["predicted_gpr"]) == LABELS
    assert "VMAT" in command(inspect_plan, paths[0])[1]


def test_inspect_plan_shows_fraction_groups_and_what_a_copy_verifies(command, tmp_path):
    beam = replace(BEAM, other_groups=(BeamInGroup(2, 120),))
    plan = replace(PLAN, beams=(beam,), fractions_by_group={1: 5, 2: 3}, verifies=("1.2.3",))
    (path,) = save(tmp_path, {"plan.dcm": plan_bytes(plan)})
    _, text, _ = command(inspect_plan, path)
    assert "A verification copy of 1.2.3" in text and "Fraction group 2: 120.0 MU in 3 fractions" in text
