import json
from dataclasses import asdict

import numpy as np
import pytest

from benchmarks import retraining
from ml_engine.errors import InputError
from ml_engine.gpr.calibration import (
    Cutoff,
    Interval,
    calibrate_cutoff,
    calibrate_interval,
    failures_needed,
    worst_by_plan,
)
from ml_engine.gpr.evaluate import coverage, triage


def simulated_clinic(rng, plans, skill=1.0, bias=0.0):
    """Predictions and results, rounded as devices report them, with many at 100% and a few wild failures."""
    difficulty = rng.normal(size=plans)
    shortfall = np.exp(0.9 * difficulty + 0.5 * rng.standard_t(4, plans)) - 0.2
    seen = skill * difficulty + (1 - skill) * rng.normal(size=plans)
    return np.clip(100 - np.exp(0.9 * seen + bias), 0, 100), np.clip(100 - shortfall, 0, 100).round(1)


@pytest.mark.parametrize(("skill", "bias"), [(1, 0), (0.6, 0), (1, -0.5), (0, 0)])
def test_ninety_percent_intervals_cover_ninety_percent(skill, bias):
    covered = []
    for rng in map(np.random.default_rng, range(60)):
        interval = calibrate_interval(*simulated_clinic(rng, 300, skill, bias))
        predicted, measured = simulated_clinic(rng, 1000, skill, bias)
        covered.append(coverage(*interval.around(predicted), measured).percent)
    assert 89 <= np.mean(covered) <= 92
    assert np.mean([88 <= percent <= 93 for percent in covered]) > 0.6  # one clinic's luck is about ±2 points


@pytest.mark.parametrize("sensitivity", [90, 95])
@pytest.mark.parametrize("plans", [350, 600, 1500])
@pytest.mark.parametrize("skill", [1, 0.6, 0])
def test_the_sensitivity_promise_holds_over_many_clinics(sensitivity, plans, skill):
    caught, spared = [], []
    for rng in map(np.random.default_rng, range(300)):
        cutoff = calibrate_cutoff(*simulated_clinic(rng, plans, skill), 95, sensitivity)
        predicted, measured = simulated_clinic(rng, 1500, skill)
        outcome = triage(cutoff.clears(predicted), measured)
        caught.append(outcome.caught.percent)
        spared.append(outcome.spared.percent)
    assert np.mean(caught) >= sensitivity - 2 * np.std(caught) / np.sqrt(len(caught))
    if skill == 1:
        assert np.mean(spared) > 30
    if skill == 0:
        assert np.mean(spared) < 100 - sensitivity + 1


@pytest.mark.parametrize(
    ("sensitivity", "needed"), [(80, 4), (90, 9), (95, 19), (97.5, 39), (98, 49), (99, 99)]
)
def test_nothing_is_cleared_until_there_are_enough_failures(sensitivity, needed):
    assert failures_needed(sensitivity) == needed
    predicted = np.linspace(93, 98, needed)
    short = calibrate_cutoff(predicted[1:], np.full(needed - 1, 90), 95, sensitivity)
    assert (short.rate_percent, short.more_failures_needed) == (None, 1)
    assert not short.clears([100.0]).any()
    enough = calibrate_cutoff(predicted, np.full(needed, 90), 95, sensitivity)
    assert (enough.rate_percent, enough.more_failures_needed) == (98, 0)
    assert enough.clears([97, 98, 98.01, np.nan]).tolist() == [False, False, True, False]


def test_between_two_ranks_the_cutoff_moves_by_plans_not_by_percent():
    failures = [*np.linspace(90, 96, 28), 99]  # 29 of them put 95% halfway from the highest to the next
    passes = [96.1, 96.2, 96.3, 99.5]
    assert calibrate_cutoff(failures + passes, [90] * 29 + [100] * 4).rate_percent == 96.2


def test_a_plan_predicted_to_fail_is_never_cleared():
    assert calibrate_cutoff(np.full(40, 80), np.full(40, 80)).rate_percent == 95


def test_a_model_that_always_says_the_same_clears_nothing():
    assert not calibrate_cutoff(np.full(50, 99.2), np.full(50, 90)).clears([99.2]).any()


def test_a_result_on_the_limit_or_not_measured_is_no_failure():
    assert calibrate_cutoff([99, 99, np.nan], [95, 94.9, np.nan]).failures == 1


def test_too_few_results_give_the_whole_range():
    low, high = calibrate_interval(np.full(18, 99), np.full(18, 98)).around([99])
    assert (low[0], high[0]) == (0, 100)


def test_ranges_hold_their_prediction_and_widen_as_it_falls():
    predicted = np.array([100, 99, 95, 85])
    low, high = calibrate_interval(*simulated_clinic(np.random.default_rng(0), 300)).around(predicted)
    assert ((low < predicted) & (predicted <= high) & (high <= 100)).all()
    assert (np.diff(high - low) > 0).all()


def test_the_worst_field_speaks_for_its_plan():
    predicted, measured = worst_by_plan(["b", "a", "b", "c"], [99, 98, 97, 96], [91, 99, np.nan, np.nan])
    assert predicted.tolist() == [98, 97, 96]
    assert measured == pytest.approx([99, 91, np.nan], nan_ok=True)


def test_calibrations_survive_json():
    results = simulated_clinic(np.random.default_rng(0), 600)
    for kind, value in ((Cutoff, calibrate_cutoff(*results)), (Interval, calibrate_interval(*results))):
        assert kind(**json.loads(json.dumps(asdict(value), allow_nan=False))) == value


@pytest.mark.parametrize(
    "arguments",
    [([99], [99, 98]), ([np.nan], [90]), ([99], [101]), ([99], [99], 95, 100), ([99], [99], 95, 0)],
)
def test_bad_input_is_refused(arguments):
    with pytest.raises(InputError):
        calibrate_cutoff(*arguments)


@pytest.mark.parametrize("scenario", retraining.SCENARIOS)
def test_the_sensitivity_holds_when_sampled_plans_stand_for_ten(scenario, monkeypatch):
    monkeypatch.setattr(retraining, "JUDGED_ON_PLANS", 3000)
    clinics = (np.random.default_rng([seed, 1]) for seed in range(200))
    outcomes = [
        retraining.retrained(rng, retraining.SCENARIOS[scenario], retraining.weighted) for rng in clinics
    ]
    caught, spared = np.mean(outcomes, axis=0)
    assert caught >= 95 and spared > 30


def test_a_sample_that_held_no_failure_is_weaker_evidence_than_measuring_every_plan():
    predicted = np.r_[np.linspace(90, 96, 39), np.linspace(97, 99.9, 30), 99]
    measured = np.r_[np.full(39, 90), np.full(30, 100), np.nan]
    assert calibrate_cutoff(predicted, measured).rate_percent < 96
    sampled = calibrate_cutoff(predicted, measured, sampling_weight=np.where(predicted > 96.5, 10, 1))
    # The top gap weighs 301 / 31, so 0.05 × (39 + 9.7) / 9.7 of it is cleared: a quarter of the 30 plans.
    assert sampled.rate_percent == pytest.approx(99.2)
