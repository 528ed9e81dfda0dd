import numpy as np
import pytest

from ml_engine.errors import InputError
from ml_engine.gpr.boosting import BoostedTrees, assign_folds, cross_fit, fit
from ml_engine.gpr.calibration import calibrate_cutoff, calibrate_interval
from ml_engine.gpr.evaluate import accuracy, coverage, triage


def simulated_plans(rng, plans):
    features = rng.normal(size=(plans, 6))
    difficulty = 0.8 * features[:, 0] + 0.5 * np.abs(features[:, 1]) + rng.normal(0, 0.4, plans) - 0.3
    features[rng.random(plans) < 0.1, 2] = np.nan
    return features, np.clip(100.1 - np.exp(difficulty), 0, 100).round(1)


def test_trained_and_calibrated_by_cross_fitting_a_clinic_keeps_its_promises():
    figures = []
    for rng in map(np.random.default_rng, range(12)):
        (features, rates), (later, measured) = simulated_plans(rng, 800), simulated_plans(rng, 2000)
        model, held_out = cross_fit(features, rates, assign_folds(range(800), rates < 95, 5))
        predicted = model.predict(later)
        outcome = triage(calibrate_cutoff(held_out, rates).clears(predicted), measured)
        covered = coverage(*calibrate_interval(held_out, rates).around(predicted), measured)
        gain = accuracy(predicted, measured).mae / np.abs(measured - np.median(rates)).mean()
        figures.append((outcome.caught.percent, outcome.spared.percent, covered.percent, gain))
    caught, spared, covered, gain = np.mean(figures, axis=0)
    assert caught >= 95 - 2 * np.std(figures, axis=0, ddof=1)[0] / np.sqrt(len(figures))
    assert spared > 50
    assert 88 <= covered <= 93
    assert gain < 0.65


def test_a_held_out_prediction_never_saw_its_own_fold():
    features, rates = simulated_plans(np.random.default_rng(0), 90)
    folds = np.arange(90) % 3
    before, after = (cross_fit(features, labels, folds)[1] for labels in (rates, np.where(folds, rates, 50)))
    assert np.array_equal(before[folds == 0], after[folds == 0])
    assert not np.allclose(before[folds == 1], after[folds == 1])


def test_the_text_is_the_whole_model_and_unmeasured_rows_are_ignored():
    features, rates = simulated_plans(np.random.default_rng(0), 80)
    model = fit(features, np.where(np.arange(80) < 60, rates, np.nan))
    assert np.array_equal(
        BoostedTrees(model.text).predict(features), fit(features[:60], rates[:60]).predict(features)
    )
    with pytest.raises(InputError, match="6 metrics"):
        model.predict(features[:, :5])
    with pytest.raises(InputError, match="damaged"):
        BoostedTrees("not a model").predict(features)


def test_too_few_results_are_refused_and_identical_plans_are_not():
    with pytest.raises(InputError, match="at least 10 results"):
        fit(np.ones((9, 3)), np.full(9, 99))
    assert fit(np.ones((12, 3)), np.full(12, 99)).predict(np.ones((1, 3))) == pytest.approx(99)


def test_folds_keep_patients_whole_and_share_out_failures():
    patients = np.repeat(np.arange(50), 3)
    failed = np.isin(np.arange(150), np.arange(0, 30, 3))
    folds = assign_folds(patients, failed, 5, seed=3)
    assert (np.ptp(folds.reshape(50, 3), axis=1) == 0).all()
    assert np.bincount(folds[failed]).tolist() == [2] * 5
    assert np.bincount(folds).tolist() == [30] * 5
