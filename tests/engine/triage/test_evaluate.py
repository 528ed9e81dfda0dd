import numpy as np
import pytest
from scipy import stats

from ml_engine.gpr.evaluate import accuracy, all_plans, chance_of_misses, coverage, proportion, triage


def test_accuracy_agrees_with_scipy_when_there_are_ties():
    rng = np.random.default_rng(0)
    measured = (100 - rng.exponential(3, 200)).round()
    predicted = (measured + rng.normal(0, 2, 200)).round()
    result = accuracy(predicted, measured)
    passes, failures = predicted[measured >= 95], predicted[measured < 95]
    assert result.spearman == pytest.approx(stats.spearmanr(predicted, measured).statistic)
    assert result.auc == pytest.approx(
        stats.mannwhitneyu(passes, failures).statistic / passes.size / failures.size
    )


def test_r2_punishes_a_bias_that_correlation_hides():
    result = accuracy([96, 98, 100], [93, 95, 97])
    assert (result.mae, result.mse, result.rmse, result.bias, result.spearman) == pytest.approx(
        (3, 9, 3, 3, 1)
    )
    assert result.r2 == pytest.approx(1 - 27 / 8)


def test_undefined_figures_are_none():
    result = accuracy([99, 99], [100, 100])
    assert (result.spearman, result.r2, result.auc) == (None, None, None)
    assert triage([True], [100]).caught.percent is None


@pytest.mark.parametrize(("count", "total"), [(0, 10), (19, 19), (31, 32), (250, 498)])
def test_confidence_intervals_are_exact(count, total):
    result, expected = proportion(count, total), stats.binomtest(count, total).proportion_ci()
    assert (result.low, result.high) == pytest.approx((100 * expected.low, 100 * expected.high))


def test_triage_counts_only_measured_plans():
    result = triage([True, True, True, False, False, True], [99, 95, 94, 90, 80, np.nan])
    counts = [(part.count, part.total) for part in vars(result).values()]
    assert counts == [(2, 3), (1, 3), (3, 5), (1, 3)]


def test_coverage_includes_both_ends():
    assert coverage([95] * 4, [99] * 4, [95, 99, 94.9, 100]).count == 2


def test_chance_of_misses():
    assert chance_of_misses(0, 10, 95) == 1
    assert chance_of_misses(2, 2, 95) == pytest.approx(0.05**2)


def test_a_sampled_miss_stands_for_the_unmeasured_ones():
    cleared, failed = np.arange(40) < 5, np.arange(40) % 4 == 0
    found = all_plans(cleared, failed, np.where(cleared, 10, 1))
    assert found.caught_percent == pytest.approx(100 * 8 / 28)
    assert (found.spared_percent, found.measured_share) == pytest.approx((100 * 50 / 85, 0.1))
