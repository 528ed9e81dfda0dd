"""Conformal intervals, and the cut-off above which a predicted passing rate is low risk.

Both are calibrated on predictions that a model made for results it was not trained on. Their guarantees are
averages over clinics, and hold while new plans resemble the calibration plans.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from ml_engine.errors import InputError


def to_shortfall(rate_percent: ArrayLike) -> np.ndarray:
    """Put rates on the scale log(1 + points under 100%), on which their scatter is about even."""
    return np.log1p(100 - np.clip(np.asarray(rate_percent, dtype=np.float64), 0, 100))


def from_shortfall(shortfall: ArrayLike) -> np.ndarray:
    return np.clip(100 - np.expm1(np.asarray(shortfall, dtype=np.float64)), 0, 100)


def paired(predicted: ArrayLike, measured: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The rates that were measured, with their predictions. NaN stands for not measured."""
    guess, truth = (np.asarray(rates, dtype=np.float64) for rates in (predicted, measured))
    if guess.shape != truth.shape or guess.ndim != 1:
        raise InputError("predicted and measured rates must be two lists of one length")
    known = ~np.isnan(truth)
    if not np.isfinite(guess[known]).all():
        raise InputError("a measured result has no prediction")
    if not ((truth[known] >= 0) & (truth[known] <= 100)).all():
        raise InputError("a measured passing rate is outside 0 to 100%")
    return guess[known], truth[known]


def worst_by_plan(
    plans: ArrayLike, predicted: ArrayLike, measured: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Each plan's lowest prediction and lowest result, in the sorted order of ``plans``.

    Plans are cleared whole, so the cut-off is calibrated and judged on these, not on fields.
    """
    names, plan = np.unique(np.asarray(plans), return_inverse=True)
    guess, truth = np.full(len(names), np.inf), np.full(len(names), np.nan)
    np.minimum.at(guess, plan, np.asarray(predicted, dtype=np.float64))
    np.fmin.at(truth, plan, np.asarray(measured, dtype=np.float64))
    return guess, truth


def _miss_share(percent: float) -> Fraction:
    """The share that may be missed, as an exact fraction: in floating point, 20 × (1 − 0.95) is not 1."""
    if not 0 < percent < 100:
        raise InputError("a sensitivity or coverage must be above 0% and under 100%")
    return 1 - Fraction(str(percent)) / 100


@dataclass(frozen=True)
class Interval:
    """A range around each prediction that holds the result ``coverage_percent`` of the time."""

    coverage_percent: float
    results: int
    # Offsets on the shortfall scale. None with too few results, when the range is 0 to 100%.
    worse: float | None
    better: float | None

    def around(self, predicted: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The low and high ends, in percent."""
        shortfall = to_shortfall(predicted)
        if self.worse is None or self.better is None:
            return np.zeros_like(shortfall), np.full_like(shortfall, 100.0)
        return from_shortfall(shortfall + self.worse), from_shortfall(shortfall - self.better)


def calibrate_interval(predicted: ArrayLike, measured: ArrayLike, coverage_percent: float = 90.0) -> Interval:
    """Calibrate a prediction interval with even tails: at 90%, at most 5% of results fall under it."""
    guess, truth = paired(predicted, measured)
    errors = np.sort(to_shortfall(truth) - to_shortfall(guess))
    rank = math.floor((len(errors) + 1) * _miss_share(coverage_percent) / 2)
    if not rank:
        return Interval(coverage_percent, len(errors), None, None)
    # A range always holds its own prediction, however biased the model.
    worse, better = max(float(errors[-rank]), 0.0), max(-float(errors[rank - 1]), 0.0)
    return Interval(coverage_percent, len(errors), worse, better)


def failures_needed(sensitivity_percent: float) -> int:
    """The fewest failures that can support the sensitivity: 19 for 95%."""
    return math.ceil(1 / _miss_share(sensitivity_percent)) - 1


@dataclass(frozen=True)
class Cutoff:
    """Plans predicted above ``rate_percent`` are low risk. With too few failures it is None, and none is."""

    sensitivity_percent: float
    limit_percent: float  # a result under this is a failure
    failures: int
    rate_percent: float | None

    @property
    def more_failures_needed(self) -> int:
        return max(failures_needed(self.sensitivity_percent) - self.failures, 0)

    def clears(self, predicted: ArrayLike) -> np.ndarray:
        """Whether each prediction is low risk. A tie with the cut-off is not, and neither is NaN."""
        return np.asarray(predicted) > (math.inf if self.rate_percent is None else self.rate_percent)


def _gap_weights(failed: np.ndarray, sampling_weight: np.ndarray) -> np.ndarray:
    """The mean sampling weight in the gap above each failure, for plans from the highest prediction down.

    The higher a prediction, the likelier an earlier model cleared the plan, so the means are made monotonic.
    """
    from scipy.optimize import isotonic_regression  # slow to import, and the site never calibrates

    gap = np.cumsum(failed) - failed
    plans = np.bincount(gap)
    means = isotonic_regression(np.bincount(gap, sampling_weight) / plans, weights=plans, increasing=False).x
    return means[: failed.sum()]


def calibrate_cutoff(
    predicted: ArrayLike,
    measured: ArrayLike,
    limit_percent: float = 95.0,
    sensitivity_percent: float = 95.0,
    sampling_weight: ArrayLike = 1,
) -> Cutoff:
    """The lowest cut-off that keeps the claimed share of future failures out of the low-risk group.

    A new failure is equally likely to fall in any of the n + 1 gaps between n earlier ones, whatever the model.
    So gaps are cleared from the top until they hold the share that may be missed. That seldom takes a whole
    number of them, and rounding down would measure more plans than the clinic asked for: 38 failures would hold
    it to 97.4%. So the last gap is cleared in part, by that fraction of its plans. This keeps the claim for any
    model whose higher predictions do not fail more often than its lower ones.

    Where only a sample of the plans was measured, each has a ``sampling_weight``. This is weighted conformal
    calibration: a gap weighs what a new plan in it would stand for, whether or not the sample held a failure
    there. A failure that was itself sampled never counts for less than it stands for.
    """
    guess, truth = paired(predicted, measured)
    known = ~np.isnan(np.asarray(measured, dtype=np.float64))
    order = np.argsort(-guess, kind="stable")
    counts = np.broadcast_to(sampling_weight, known.shape)[known][order]
    guess, failed = guess[order], truth[order] < limit_percent
    failures = int(failed.sum())
    if failures < failures_needed(sensitivity_percent):
        return Cutoff(sensitivity_percent, limit_percent, failures, None)

    miss_share, total = _miss_share(sensitivity_percent), int(counts[failed].sum())
    rate, missed = 100.0, Fraction(0)
    weights = map(Fraction, _gap_weights(failed, counts))
    for next_failure, own, weight in zip(guess[failed], counts[failed].tolist(), weights, strict=True):
        if (fraction := (miss_share * (total + weight) - missed) / weight) < 1:
            inside = (next_failure < guess) & (guess < rate)
            steps = [rate, *np.repeat(guess[inside], counts[inside])]
            rate = steps[max(math.floor(fraction * len(steps)), 0)]
            break
        rate, missed = next_failure, missed + max(weight, own)
    return Cutoff(sensitivity_percent, limit_percent, failures, max(float(rate), limit_percent))
