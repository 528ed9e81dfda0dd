import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from ml_engine.bundles import Bundle
from ml_engine.device import has_bfloat16
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import write_case, write_reference_plan
from ml_engine.planning.case import ReferencePlan
from ml_engine.planning.notation import parse_fields
from ml_engine.voltron.fitting import DoseRecipe
from ml_engine.voltron.inputs import TARGETS
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.networks import Conv3d
from ml_engine.voltron.patches import DOSE, Patches
from ml_engine.voltron.predict import predict
from ml_engine.voltron.presets import Preset, paper_preset
from ml_engine.voltron.slots import FIRST_SLOT
from ml_engine.voltron.train import DoseExample, fine_tune, hold_out
from qaplatform.cli import main
from tests.engine.voltron.release_0_3_0 import PRESET


@pytest.fixture(scope="module")
def clinic(case):
    """A clinic that gives 3 Gy more than the physics, everywhere in the patient."""
    geometries = map(parse_fields, ("0 120 240", "330:30 150", "45 135 270@20"))
    plans = [ReferencePlan(each, predict(case, each).dose_gy + 3 * case.patient_mask) for each in geometries]
    return [
        DoseExample(f"plan{n}", f"patient{n}", lambda plan=plan: (case, plan)) for n, plan in enumerate(plans)
    ]


def test_fine_tuning_learns_a_clinics_habit_and_shows_it_on_a_held_out_patient(clinic, narrow, tmp_path):
    card = fine_tune(clinic, tmp_path, narrow, recipe=DoseRecipe(20, 1, 1e-2)).card
    assert len(card.data["held_out"]) == 1
    assert not set(card.data["held_out"]) & set(card.data["trained_on"])
    scores = card.metrics["held_out"]
    assert [scores[part]["body_mae_gy"] for part in ("physics", "base")] == pytest.approx([3, 3])
    assert scores["ensemble"]["body_mae_gy"] < 2
    assert card.metrics["improved"]
    assert card.config["organs"] == ["SpinalCord"]
    assert card.input_ranges == {"prescription_gy": [60, 60], "target_cc": [pytest.approx(24, abs=1.5)] * 2}


def test_fine_tuning_the_general_model_starts_from_the_physics(case, clinic, tmp_path):
    """It borrows another site's networks, but none of that site's habits or patients."""
    bundle = fine_tune(clinic[:1], tmp_path, recipe=DoseRecipe(1, 1, 1e-9), held_out=())
    prediction = predict(case, clinic[0].load()[1].fields, bundle, parts=True)
    assert abs(prediction.dose_gy - prediction.parts_gy["physics"]).max() < 0.01
    assert bundle.card.data["trained_on"] == ["patient0"] and bundle.card.config["organs"] == ["SpinalCord"]
    assert "site" not in bundle.card.config


def test_a_stopped_run_resumes_to_the_same_weights(clinic, narrow, tmp_path):
    settings = {"recipe": DoseRecipe(4, 1), "held_out": ()}
    whole = fine_tune(clinic[:1], tmp_path / "whole", narrow, **settings)

    def stop(share, message):
        if "step 3 " in message:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fine_tune(clinic[:1], tmp_path / "parts", narrow, stop, **settings)
    heard = []
    resumed = fine_tune(
        clinic[:1], tmp_path / "parts", narrow, lambda _, text: heard.append(text), **settings
    )
    assert [text for text in heard if "step" in text] == ["training step 3 of 4", "training step 4 of 4"]
    last = "res.head.last.weight"
    assert resumed.tensors[last] == pytest.approx(whole.tensors[last], rel=0.05)
    assert resumed.tensors[last].all()
    if not torch.cuda.is_available():  # a GPU adds gradients in no fixed order
        assert resumed.to_files() == whole.to_files()


@pytest.mark.parametrize("depth", [2, 4])
def test_gradients_in_bfloat16_are_right_also_in_a_thin_volume(depth):
    torch.manual_seed(0)
    conv = Conv3d(64, 32, 3, padding=1).to(memory_format=torch.channels_last_3d)
    volume = torch.randn(1, 64, depth, 4, 4).contiguous(memory_format=torch.channels_last_3d)
    (exact,) = torch.autograd.grad(conv(volume).square().sum(), conv.weight)
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(torch.device("cpu"))):
        (rough,) = torch.autograd.grad(conv(volume).float().square().sum(), conv.weight)
    assert (rough - exact).norm() < 0.02 * exact.norm()


def test_the_held_out_patients_are_whole_and_new_to_the_model():
    examples = [DoseExample(f"{n}", f"p{n % 10}", None) for n in range(30)]
    first = hold_out(examples)
    assert len(first) == 2
    assert hold_out(examples[::-1]) == first
    assert not hold_out(examples, seen=first) & first
    with pytest.raises(InputError, match="every one of these patients"):
        hold_out(examples, seen=[f"p{n}" for n in range(10)])
    with pytest.raises(InputError, match="at least 3 patients, not 2"):
        hold_out(examples[:2])


def test_one_fractions_dose_is_refused(case, clinic, narrow, tmp_path):
    plan = clinic[0].load()[1]
    fraction = DoseExample("odd", "odd", lambda: (case, replace(plan, dose_gy=plan.dose_gy / 30)))
    with pytest.raises(InputError, match=r"plan odd: its target gets 2\.. Gy, but is prescribed 60 Gy"):
        fine_tune([fraction], tmp_path, narrow, held_out=())


def test_the_rate_restarts_once_and_ends_near_zero():
    rates = np.array([DoseRecipe(300).rate_at(step) for step in range(300)])
    assert np.flatnonzero(np.diff(rates) > 5e-4).tolist() == [99]
    assert rates[-1] < 1e-6


def test_a_mirrored_patch_keeps_each_beam_in_the_slot_of_its_side(rng):
    sample = np.zeros((15, 16, 16, 16), np.float16)
    sample[[TARGETS, DOSE, FIRST_SLOT + 2], :, :, 10:] = 1  # the beam from 80° enters at high x
    sides = set()
    for patch in Patches([sample], Preset(**PRESET), torch.device("cpu")).draw(20, rng):
        slot = 2 if patch[DOSE, 8, 8, 12] > 0.5 else 7
        assert torch.equal(patch[FIRST_SLOT + slot], patch[DOSE])
        sides.add(slot)
    assert sides == {2, 7}


def test_the_command_trains_the_papers_preset_on_one_configuration(
    case, clinic, tmp_path, monkeypatch, capsys
):
    (tmp_path / "A.npz").write_bytes(write_case(case))
    for number in (0, 1):  # the second has an arc, which this preset would refuse
        (tmp_path / f"A_C{number}.npz").write_bytes(write_reference_plan(clinic[number].load()[1]))
    options = "--preset paper --width 8 --patch 16 --only C0 --steps 2 --batch 1 --no-validation --json"
    arguments = ["train_dose", str(tmp_path), "--out", str(tmp_path / "model"), *options.split()]
    monkeypatch.setattr("sys.argv", ["qaplatform", *arguments])
    assert main() == 0
    assert list(json.loads(capsys.readouterr().out)["losses"]) == ["sota", "res", "trans"]
    bundle = Bundle.load(tmp_path / "model")
    assert bundle.card.data["plans"] == 1
    assert DoseModel.from_bundle(bundle).networks.preset == paper_preset(8, 16)
