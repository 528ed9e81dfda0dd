from dataclasses import replace

import numpy as np
import pytest
import torch

from ml_engine.bundles import Bundle
from ml_engine.errors import InputError
from ml_engine.planning.goals import make_case
from ml_engine.simulation.phantoms import random_geometry
from ml_engine.voltron.evaluate import score, score_parts
from ml_engine.voltron.inputs import CT, FIRST_SLOT, ORGANS, TARGETS, TOTAL, paper_inputs, slots_for
from ml_engine.voltron.model import SHIPPED_FOLDER, DoseModel
from ml_engine.voltron.networks import UpBlock
from ml_engine.voltron.predict import predict
from ml_engine.voltron.presets import NETWORKS, paper_preset
from ml_engine.voltron.train import archive_examples

ANGLES = (0, 120, 240)


@pytest.fixture(scope="module")
def prediction(case):
    return predict(case, ANGLES, parts=True)


def test_the_order_and_spelling_of_angles_never_matter(case, prediction):
    assert np.array_equal(predict(case, [-120, 360, 120, 240.0]).dose_gy, prediction.dose_gy)


def test_the_ensemble_is_the_mean_of_three_networks(prediction):
    mean_gy = np.mean([prediction.parts_gy[name] for name in NETWORKS], axis=0)
    assert abs(mean_gy - prediction.dose_gy)[prediction.dose_gy > 3].max() < 1e-3
    assert prediction.dose_gy.min() == 0


def test_adding_beams_lowers_the_cost_that_ranks_geometries(case, prediction):
    one, nine = (sum(predict(case, angles).goal_costs) for angles in ([0], range(0, 360, 40)))
    assert one > 1.2 * sum(prediction.goal_costs) > 1.2**2 * nine > 0


def test_dose_scales_with_the_prescription(case, prediction):
    structures = [replace(each, prescription_gy=each.prescription_gy and 15.0) for each in case.structures]
    goals = [replace(goal, dose_gy=goal.dose_gy / 4) for goal in case.goals]
    quarter_gy = predict(replace(case, structures=tuple(structures), goals=tuple(goals)), ANGLES).dose_gy
    assert abs(4 * quarter_gy - prediction.dose_gy).max() < 0.1


def test_a_fine_ct_gives_the_dose_of_a_coarse_one(case, prediction):
    def split(values):
        return values.repeat(3, axis=1).repeat(3, axis=2)

    structures = [replace(each, mask=split(each.mask)) for each in case.structures]
    origin_mm = np.subtract(case.origin_mm, (0, 4 / 3, 4 / 3))
    fine = make_case(split(case.hu), (4, 4 / 3, 4 / 3), origin_mm, structures, limits_gy={"Cord": 20})
    dose_gy = predict(fine, ANGLES).dose_gy
    assert dose_gy.shape == fine.hu.shape
    assert score(case, prediction.dose_gy, dose_gy[:, 1::3, 1::3]).gamma_percent > 85


def test_every_slot_is_used_and_no_two_beams_share_one():
    slots = [slots_for(random_geometry(seed)).tolist() for seed in range(40)]
    assert all(len(set(each)) == len(each) for each in slots)
    assert np.bincount(np.concatenate(slots)).min() > 15
    assert slots_for((85.0, 355.0)).tolist() == [2, 0]


def test_the_papers_channels(case):
    channels = paper_inputs(case, (0.0, 90.0)).channels
    assert len(channels) == 13
    assert set(np.unique(channels[CT])) == {0, 0.25}
    assert np.array_equal(channels[TARGETS], case.target_mask)
    assert np.array_equal(channels[ORGANS], case.structures[1].mask)  # without the body
    assert np.allclose(channels[TOTAL], channels[FIRST_SLOT] + channels[FIRST_SLOT + 1])
    assert not channels[FIRST_SLOT + 2 :].any()
    front = channels[FIRST_SLOT, 12]
    assert front[8, 20] > front[25, 20] > front[2, 20]  # it builds up, then falls
    assert front[10, 28] / front[10, 20] == pytest.approx(np.exp(-0.5 * (8.5**2 - 0.5**2) / 8**2), rel=0.01)


def test_the_papers_preset_slides_its_window_over_the_whole_ct(case, beam):
    model = DoseModel.untrained("Paper", beam, paper_preset(width=8, patch=32))
    dose_gy = predict(case, ANGLES, model.to_bundle()).dose_gy
    assert dose_gy.shape == case.hu.shape
    assert 0 < dose_gy.min() < dose_gy.max() < 1.5 * 60


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_up_block_is_the_same_on_a_gpu():
    block, x = UpBlock(16, 8), torch.rand(1, 16, 4, 4, 4)
    torch.nn.init.normal_(block.depthwise.weight, std=0.2)
    assert torch.allclose(block(x), block.cuda()(x.cuda()).cpu(), atol=5e-3)


def test_a_model_of_another_kind_or_a_damaged_one_is_refused(case):
    good = Bundle.load(SHIPPED_FOLDER)
    for bundle, reason in [
        (replace(good, card=replace(good.card, task="gpr")), "not a dose model"),
        (replace(good, tensors={"other": np.zeros(1)}), "does not describe its weights"),
        (replace(good, tensors={"res.head.bias": np.full(1, np.nan)}), "not numbers"),
    ]:
        with pytest.raises(InputError, match=reason):
            predict(case, ANGLES, bundle)


def test_scores_of_a_dose_that_is_too_high(case, prediction):
    reference_gy = np.full_like(prediction.dose_gy, 50)
    near, far = (score(case, reference_gy, reference_gy + extra_gy) for extra_gy in (1, 2))
    assert (near.gamma_percent, near.mae_gy, far.gamma_percent, far.body_mae_gy) == (100, 1, 0, 2)


def test_tg119_with_beams_and_an_anatomy_that_the_model_never_saw(real_data):
    model = DoseModel.from_bundle(Bundle.load(SHIPPED_FOLDER))
    example = archive_examples(real_data / "dose" / "test")[5]
    assert example.patient not in model.card.data["trained_on"]
    assert score_parts(model, *example.load())["ensemble"].gamma_percent > 90
