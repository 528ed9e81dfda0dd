from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
import torch

from ml_engine.bundles import Bundle
from ml_engine.criteria import LABELS
from ml_engine.errors import InputError
from ml_engine.gpr import train
from ml_engine.gpr.batches import Batches
from ml_engine.gpr.clinic import TriageGoal, _calibrate, train_clinic
from ml_engine.gpr.examples import rate_table, worst_fields
from ml_engine.gpr.folds import cross_validate
from ml_engine.gpr.labels import LabelScale
from ml_engine.gpr.network import FieldTensors, PassRateNet
from ml_engine.gpr.predict import Predictor, starter
from ml_engine.gpr.ranges import TrainingRanges
from ml_engine.gpr.recipes import METHODS, RECIPES
from ml_engine.gpr.sensitivity import has_drifted, misses_too_many
from ml_engine.gpr.split import split

AIM = TriageGoal("EPID", "2%/2mm")
QUICK = replace(RECIPES["fine-tune"], folds=2, epochs=12, batch=6)
TINY_PAPER = replace(RECIPES["paper"], width=1, epochs=2, batch=3, use_mu=True)


def at_aim(examples):
    return [replace(one, rates={AIM.criteria: one.rates[AIM.criteria]}) for one in examples]


@pytest.fixture(scope="module")
def model(examples):
    return train_clinic(at_aim(examples), AIM, QUICK, simulated=True)


def test_equalised_labels_are_even_and_invert():
    rates = 100 - np.random.default_rng(0).lognormal(0, 1, (999, 1))
    scale = LabelScale.equalised(rates)
    values = scale.encode(rates)
    assert np.quantile(values * 25, [0, 0.25, 0.5, 1]) == pytest.approx([-50, -25, 0, 50], abs=0.5)
    assert scale.decode(values) == pytest.approx(rates)
    tied = LabelScale.equalised(np.array([[100.0]] * 8 + [[np.nan], [90.0]]))
    assert tied.decode(tied.encode(np.array([[100.0], [90.0]]))).ravel() == pytest.approx([100, 90])


def test_training_batches_are_flipped_and_cropped_and_others_are_not(examples):
    one = replace(examples[0], delivered=())
    batches = Batches([one] * 30, PassRateNet(1), 0)
    original = FieldTensors.of([one.planned[0].input()], torch.device("cpu")).images()[0]
    assert torch.equal(next(batches.over(np.arange(1), 30)).features[0].cpu(), original)
    variants = {
        (flip, dy, dx): (original.flip(2) if flip else original).roll((dy, dx), (1, 2))
        for flip in (0, 1)
        for dy in range(-2, 3)
        for dx in range(-2, 3)
    }
    varied = next(batches.over(np.arange(30), 30, np.random.default_rng(0))).features.cpu()
    found = {next(key for key, image in variants.items() if torch.equal(image, made)) for made in varied}
    assert len(found) > 15 and {flip for flip, _, _ in found} == {0, 1}


def test_the_split_keeps_patients_apart_and_tests_the_latest(examples):
    returning = replace(examples[0], plan="again", measured_at=examples[-1].measured_at + timedelta(days=1))
    parts = split([returning, *examples[::-1]])
    assert not {one.patient for one in parts.training} & {one.patient for one in parts.test}
    assert max(one.measured_at for one in parts.training) < min(one.measured_at for one in parts.test)
    assert (len(parts.test), parts.left_out) == (12, 1)


def test_too_few_results_says_how_many_more(examples):
    with pytest.raises(InputError, match=r"Too few results.* there are 22.* 8 more"):
        train_clinic(examples[:22], AIM)


def test_fine_tuning_learns_the_clinic(model, examples):
    training = split(examples).training
    before = Predictor(starter()).rates([one.planned[0].input() for one in training])[:, 3]
    errors = {method: model.card.metrics["validation"][method][AIM.criteria]["mae"] for method in METHODS}
    assert errors["network"] < min(
        errors["median"], np.abs(before - rate_table(training, LABELS)[:, 3]).mean()
    )
    assert model.card.config["method"] == min(errors, key=errors.get)


def test_a_stored_model_gives_the_figures_on_its_card(model, examples):
    fields = [one.planned[0] for one in split(examples).test]
    predictor = Predictor(Bundle.from_files(model.to_files()))
    rates = predictor.rates([one.input() for one in fields], [one.features for one in fields])
    assert predictor.labels == [AIM.criteria]  # the only ones measured
    assert rates[:, 0] == pytest.approx(model.card.metrics["points"]["predicted"], abs=0.01)


def test_the_test_period_decides_nothing(model, examples):
    tested = {one.plan for one in split(examples).test}
    spoiled = [
        replace(one, rates={AIM.criteria: 50.0}) if one.plan in tested else one for one in at_aim(examples)
    ]
    other = train_clinic(spoiled, AIM, QUICK, simulated=True)
    assert (other.card.config, other.texts) == (model.card.config, model.texts)
    assert all(np.array_equal(other.tensors[name], value) for name, value in model.tensors.items())
    assert other.card.metrics["test"] != model.card.metrics["test"]


def test_results_that_cannot_be_predicted_spare_nothing(examples):
    rates = np.random.default_rng(0).choice([90.0, 99.0], len(examples), p=[0.45, 0.55])
    noise = [replace(one, rates={AIM.criteria: rate}) for one, rate in zip(examples, rates, strict=True)]
    card = train_clinic(noise, AIM, replace(QUICK, epochs=1)).card
    assert card.config["cutoff"]["rate_percent"] and card.metrics["triage"]["spared"]["count"] <= 1


def test_a_whole_plans_result_is_learned_by_its_worst_field(examples):
    plans = [
        replace(a, planned=a.planned + b.planned, delivered=(), rates={AIM.criteria: 80.0})
        for a, b in zip(examples[:12], examples[12:24], strict=True)
    ]
    learned = cross_validate(plans, [AIM.criteria], np.arange(12) % 2, replace(QUICK, epochs=25))
    assert learned.held_out.shape == (24, 1)
    assert np.median(worst_fields(plans, learned.held_out)) == pytest.approx(80, abs=4)


@pytest.mark.parametrize("recipe", [TINY_PAPER, replace(QUICK, epochs=2)], ids=["paper", "fine-tune"])
def test_a_stopped_run_resumes_to_the_same_weights(recipe, examples, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "CHECKPOINT_INTERVAL_S", 0)
    arguments, stops = (examples[:8], LABELS, np.arange(8) % 2, recipe), 0
    whole = cross_validate(*arguments)

    def stop():
        raise KeyboardInterrupt

    (tmp_path / "fold-0.safetensors").write_bytes(b"cut short")
    while stops < 10:
        try:
            resumed = cross_validate(*arguments, checkpoints=tmp_path, on_saved=stop)
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops == 4
    assert resumed.held_out == pytest.approx(whole.held_out, abs=1e-2)
    assert np.array(resumed.curves) == pytest.approx(np.array(whole.curves), rel=1e-3)
    with pytest.raises(KeyboardInterrupt):  # other results: the checkpoints no longer count
        cross_validate(examples[1:9], *arguments[1:], checkpoints=tmp_path, on_saved=stop)


def test_the_model_abstains_on_what_it_has_not_seen(examples):
    ranges, field = TrainingRanges.of(examples), examples[0].planned[0]
    assert not any(ranges.outside(one.planned[0]) for one in examples)
    for change in ({"machine": "other"}, {"technique": "vmat"}, {"energy": "10FFF"}):
        assert "fewer than 10 plans" in ranges.outside(replace(field, **change))
    for key, value in (
        ("mean_gap_mm", 1.0),
        ("mu", 5000.0),
        ("union_area_mm2", 50.0),
        ("mcs", np.nan),
        ("mu", None),
    ):
        assert ranges.outside(replace(field, metrics={**field.metrics, key: value}))
    assert TrainingRanges.of(examples[:9]).outside(field)
    assert TrainingRanges.of(examples, {examples[0].plan}).groups[0]["failures"] == 1


def test_a_failure_in_the_random_tenth_counts_for_ten(examples):
    guess, truth = np.r_[np.linspace(95.5, 97, 69), 99.5], np.full(70, 90.0)
    audited = [*examples[:-1], replace(examples[-1], sampling_weight=10)]
    assert _calibrate(examples, guess, truth, AIM)["cutoff"]["rate_percent"] < 97
    assert _calibrate(audited, guess, truth, AIM)["cutoff"]["rate_percent"] >= 99.5


def test_alarms():
    assert has_drifted(8, 20) and has_drifted(4, 4) and not has_drifted(7, 20) and not has_drifted(0, 0)
    assert misses_too_many(1, 1, 95) and misses_too_many(4, 20, 95) and not misses_too_many(2, 20, 95)
    # With a tenth of the low-risk plans measured, two misses seen stand for about twenty.
    assert misses_too_many(2, 20, 95, measured_share=0.1) and not misses_too_many(0, 20, 95, 0.1)
