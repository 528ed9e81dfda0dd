from dataclasses import replace

import numpy as np
import pytest
import torch

from ml_engine.bundles import Bundle
from ml_engine.dose.views import Aim
from ml_engine.errors import InputError
from ml_engine.formats.case_archive import read_case
from ml_engine.patient.grid import Grid
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.assessment import assess
from ml_engine.planning.case import Structure
from ml_engine.planning.choices import archived_choices
from ml_engine.planning.fields import Field
from ml_engine.planning.goals import goal_costs, make_case
from ml_engine.planning.notation import parse_fields
from ml_engine.planning.resolution import with_goals
from ml_engine.planning.templates import template_named
from ml_engine.simulation.phantoms import random_geometry
from ml_engine.voltron import inputs, slots
from ml_engine.voltron.basis import basis_of
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.evaluate import score
from ml_engine.voltron.geometry import CONFIGURATIONS
from ml_engine.voltron.model import DoseModel, shipped_model
from ml_engine.voltron.networks import UpBlock
from ml_engine.voltron.predict import predict
from ml_engine.voltron.presets import NETWORKS, default_preset, paper_preset
from ml_engine.voltron.rays import ray_channels

ANGLES = (0, 120, 240)


@pytest.fixture(scope="module")
def physics(case):
    return predict(case, ANGLES)


@pytest.fixture(scope="module")
def opinionated(narrow):
    """Networks whose corrections are seeded noise."""
    model, generator = DoseModel.from_bundle(narrow), torch.Generator().manual_seed(0)
    for parameter in model.networks.parameters():
        if not parameter.any():
            parameter.data.copy_(0.1 * torch.randn(parameter.shape, generator=generator))
    return model


def with_card(model, **changes):
    return replace(model, card=replace(model.card, **changes))


def test_the_general_model_is_the_physics_and_says_which_beam_it_used(case, physics):
    assert (physics.spread_gy, physics.notes, physics.gantry_deg) == (None, (), ANGLES)
    assert physics.goal_costs == goal_costs(case, physics.dose_gy)
    mixed = predict(case, parse_fields("0 90/8X"), equipment=Equipment(mlc="agility"))
    assert ["6X" in name for name in mixed.beam_names] == [True, False]
    assert mixed.notes == ("No 8X beam is fitted or shipped, so the nearest was scaled to it.",)


def test_the_order_and_spelling_of_fields_never_matter(case, rng):
    gantry_deg, couch_deg = rng.integers(360, size=(2, 3)).tolist()
    centres_mm = [None, (0, 0, 0), None]
    fields = list(map(Field, gantry_deg, (0, 0, 30), couch_deg, centres_mm))
    respelt = [replace(each, gantry_deg=each.gantry_deg - 360.01) for each in reversed(fields)]
    assert np.array_equal(predict(case, [*respelt, fields[1]]).dose_gy, predict(case, fields).dose_gy)


def test_dose_scales_with_the_prescription(case, physics):
    structures = [replace(each, prescription_gy=each.prescription_gy and 15.0) for each in case.structures]
    goals = [replace(goal, dose_gy=goal.dose_gy / 4) for goal in case.goals]
    quarter_gy = predict(replace(case, structures=tuple(structures), goals=tuple(goals)), ANGLES).dose_gy
    assert abs(4 * quarter_gy - physics.dose_gy).max() < 0.1


def test_a_fine_ct_gives_the_dose_of_a_coarse_one(case, opinionated):
    def split(values):
        return values.repeat(3, axis=1).repeat(3, axis=2)

    structures = [replace(each, mask=split(each.mask)) for each in case.structures]
    origin_mm = np.subtract(case.origin_mm, (0, 4 / 3, 4 / 3))
    fine = make_case(split(case.hu), (4, 4 / 3, 4 / 3), origin_mm, structures, limits_gy={"Cord": 20})
    coarse_gy, fine_gy = (predict(each, ANGLES, opinionated).dose_gy for each in (case, fine))
    assert fine_gy.shape == fine.hu.shape
    assert score(case, coarse_gy, fine_gy[:, 1::3, 1::3]).gamma_percent > 97


def test_untrained_networks_leave_the_physics_as_it_is(case, narrow, physics):
    prediction = predict(case, ANGLES, narrow)
    assert np.array_equal(prediction.dose_gy, physics.dose_gy) and not prediction.spread_gy.any()


def test_the_ensemble_is_the_mean_of_three_networks_and_the_spread_their_deviation(case, opinionated):
    prediction = predict(case, parse_fields("330:30 90@20"), opinionated, parts=True)
    each_gy = np.array([prediction.parts_gy[name] for name in NETWORKS])
    unclipped = each_gy.min(axis=0) > 0
    assert abs(each_gy.mean(axis=0) - prediction.dose_gy)[unclipped].max() < 1e-3
    spread_gy = prediction.spread_gy[unclipped].mean()
    assert spread_gy == pytest.approx(each_gy.std(axis=0, ddof=1)[unclipped].mean(), rel=0.1)
    assert spread_gy > 0.2 and prediction.dose_gy.min() == 0


def test_networks_that_know_one_geometry_paint_none_of_it_over_another(case, opinionated):
    def correction_gy(prediction):
        return (prediction.dose_gy - prediction.parts_gy["physics"])[case.target_mask]

    ranges = {"geometry": [[0, 0, 0], [90, 0, 0]], "prescription_gy": [70, 70]}
    model = with_card(opinionated, input_ranges=ranges)
    known, other = (predict(case, angles, model, parts=True) for angles in ((0, 90), (200,)))
    assert correction_gy(other) == pytest.approx(correction_gy(known), abs=1e-3)
    assert abs(correction_gy(known)).mean() > 0.1
    assert known.notes == ("The highest prescription is 60 Gy, and the networks learned from 70 Gy.",)
    assert "one other geometry" in other.notes[1]


def test_the_default_inputs_hold_the_anatomy_whatever_the_fields(case, narrow):
    target, cord, body = case.structures
    nodes = Structure("Nodes", RoiRole.TARGET, np.roll(target.mask, -6, axis=2), 45.0)
    case = make_case(case.hu, case.spacing_mm, case.origin_mm, (target, nodes, cord, body))
    organs = ["Parotid", "SpinalCord"]
    model = DoseModel.from_bundle(
        replace(narrow, card=replace(narrow.card, config={**narrow.card.config, "organs": organs}))
    )
    one, many = (basis_of(model, case, parse_fields(text), GENERIC).inputs for text in ("0", "30:60 200"))
    differing = [n for n in range(inputs.CHANNELS) if (one.channels[n] != many.channels[n]).any()]
    assert differing == [inputs.PHYSICS, *range(inputs.FIRST_RAY, inputs.CHANNELS)]
    targets, voxel_cc = many.channels[inputs.TARGETS], np.prod(many.grid.spacing_mm) / 1000
    assert set(np.unique(targets)) == {0, 0.75, 1}
    assert np.median(many.channels[inputs.PHYSICS][targets == 1]) == pytest.approx(1, abs=0.02)
    organs_cc = many.channels[inputs.FIRST_ORGAN :][:2].sum(axis=(1, 2, 3)) * voxel_cc
    assert organs_cc == pytest.approx([0, cord.mask.sum() * 0.064], rel=0.03)
    assert not many.channels[:, ~many.support].any()


def test_the_ray_channels_show_what_else_lies_on_a_voxels_ray():
    """A beam from the front crosses a target, and behind its left half a serial organ."""
    grid = Grid((20, 40, 20), (4, 4, 4), (-38, -78, -38))
    patient, (target, organ, nothing) = np.ones(grid.shape, bool), np.zeros((3, *grid.shape), bool)
    target[5:15, 15:25, 5:15] = organ[5:15, 28:38, 10:15] = True
    rays = ray_channels(grid, patient, {1.0: target}, [organ, nothing], [Aim((0, 0, 0), 0, 0, 0)])
    hit, _, clear_of_organ = rays.reshape(-1, *grid.shape)[:3, 10]
    assert hit[20, 7] == pytest.approx(1, abs=0.05) and hit[20, 0] < 0.01
    assert hit[5, 7] > hit[20, 7] > hit[35, 7] > 0.5
    assert clear_of_organ[5, 7] > 0.9 * hit[5, 7] and clear_of_organ[5, 12] < 0.1 * hit[5, 12]


def test_every_level_of_the_shipped_networks_takes_part(case):
    """A network whose lower levels fell silent in training still gives a plausible dose."""
    model = DoseModel.from_bundle(shipped_model("head-and-neck").to_bundle())
    channels = basis_of(model, case, parse_fields("0 120 240"), GENERIC).inputs.channels
    whole = model.networks.run(channels)
    for network in model.networks.values():
        network.up[0].register_forward_hook(lambda _module, _given, result: 0 * result)
    assert (abs(model.networks.run(channels) - whole).max(axis=(1, 2, 3)) > 0.005).all()


def test_a_bundle_keeps_kernels_as_bytes_and_loses_nothing_the_second_time(case, opinionated, tmp_path):
    opinionated.to_bundle().save(tmp_path)
    bundle = Bundle.load(tmp_path)
    back, weights = DoseModel.from_bundle(bundle), opinionated.networks.weights()
    kernels = [name for name, each in weights.items() if each.shape[2:] == (3, 3, 3)]
    assert {str(bundle.tensors[name].dtype) for name in kernels} == {"int8"}
    for name, each in back.networks.weights().items():
        assert abs(each - weights[name]).max() <= abs(weights[name]).max() / 253
    assert all(np.array_equal(back.to_bundle().tensors[name], bundle.tensors[name]) for name in weights)
    exact_gy, kept_gy = (predict(case, [0], model).dose_gy for model in (opinionated, bundle))
    assert 0 < abs(exact_gy - kept_gy).max() < 0.2


def test_a_model_of_another_kind_or_a_damaged_one_is_refused(case, narrow):
    unscaled = {name: each for name, each in narrow.tensors.items() if not name.endswith(":scale")}
    wider = DoseModel.untrained("Wider", default_preset(16)).card
    for bundle, reason in [
        (replace(narrow, card=replace(narrow.card, task="gpr")), "not a dose model"),
        (replace(narrow, tensors={"other": np.zeros(1)}), "does not describe its weights"),
        (replace(narrow, tensors={}), "does not describe its weights"),
        (replace(narrow, tensors=unscaled), "does not describe its weights"),
        (replace(narrow, card=wider), "does not describe its weights"),
        (replace(narrow, card=shipped_model().card), "does not describe its weights"),
        (replace(narrow, tensors={"res.stem.bias": np.full(1, np.nan)}), "not numbers"),
    ]:
        with pytest.raises(InputError, match=reason):
            predict(case, ANGLES, bundle)


def test_every_slot_is_used_and_no_two_beams_share_one():
    taken = [slots.slots_for(random_geometry(seed)).tolist() for seed in range(40)]
    assert all(len(set(each)) == len(each) for each in taken)
    assert np.bincount(np.concatenate(taken)).min() > 15
    assert slots.slots_for((85.0, 355.0)).tolist() == [2, 0]


def test_the_papers_channels(case):
    channels, first = slots.paper_inputs(case, (0.0, 90.0)).channels, slots.FIRST_SLOT
    assert len(channels) == 13
    assert set(np.unique(channels[inputs.CT])) == {0, 0.25}
    assert np.array_equal(channels[inputs.TARGETS], case.target_mask)
    assert np.array_equal(channels[slots.ORGANS], case.structures[1].mask)  # without the body
    assert np.allclose(channels[slots.TOTAL], channels[first] + channels[first + 1])
    assert not channels[first + 2 :].any()
    front = channels[first, 12]
    assert front[8, 20] > front[25, 20] > front[2, 20]  # it builds up, then falls
    assert front[10, 28] / front[10, 20] == pytest.approx(np.exp(-0.5 * (8.5**2 - 0.5**2) / 8**2), rel=0.01)


def test_the_papers_preset_slides_its_window_over_the_whole_ct(case):
    bundle = DoseModel.untrained("Paper", paper_preset(width=8, patch=32)).to_bundle()
    prediction = predict(case, ANGLES, bundle, parts=True)
    assert prediction.dose_gy.shape == case.hu.shape and tuple(prediction.parts_gy) == NETWORKS
    assert 0 < prediction.dose_gy.min() < prediction.dose_gy.max() < 1.5 * 60


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_up_block_is_the_same_on_a_gpu():
    block, x = UpBlock(16, 8), torch.rand(1, 16, 4, 4, 4)
    torch.nn.init.normal_(block.depthwise.weight, std=0.2)
    assert torch.allclose(block(x), block.cuda()(x.cuda()).cpu(), atol=5e-3)


def test_scores_of_a_dose_that_is_too_high(case):
    reference_gy = np.full(case.hu.shape, 50, np.float32)
    near, far = (score(case, reference_gy, reference_gy + extra_gy) for extra_gy in (1, 2))
    assert (near.gamma_percent, near.mae_gy, far.gamma_percent, far.body_mae_gy) == (100, 1, 0, 2)


def test_nine_fields_meet_the_goals_of_tg119s_c_shape(real_data):
    case = read_case(real_data / "dose/test/TG119.npz")
    case = with_goals(case, template_named("tg119").goals_for(archived_choices(case)))
    summary = assess(case, predict(case, CONFIGURATIONS["C3"]).dose_gy)[1]
    assert [each.status for each in summary.goals] == ["met"] * 3
    assert summary.scaling.unscaled_gy >= 47.5
