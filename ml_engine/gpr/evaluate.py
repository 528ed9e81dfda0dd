"""How good a passing-rate model is, on results it never saw. A figure that is undefined is None."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv
from scipy.stats import binom, rankdata

from ml_engine.errors import InputError
from ml_engine.gpr.calibration import paired

_ROUNDING = 1e-9  # a result on the very end of its range must not fall out through log and exp


@dataclass(frozen=True)
class Proportion:
    """A count out of a total, with its exact (Clopper–Pearson) 95% confidence interval, in percent."""

    count: int
    total: int
    percent: float | None
    low: float | None
    high: float | None


def proportion(count: int, total: int) -> Proportion:
    count, total = int(count), int(total)
    if not total:
        return Proportion(0, 0, None, None, None)
    low = betaincinv(count, total - count + 1, 0.025) if count else 0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1
    return Proportion(count, total, 100 * count / total, 100 * float(low), 100 * float(high))


@dataclass(frozen=True)
class TriageScore:
    caught: Proportion  # of the failures, those sent to measurement
    missed: Proportion  # of the failures, those called low risk
    spared: Proportion  # of all plans, those called low risk
    failed_among_spared: Proportion


def triage(cleared: ArrayLike, measured: ArrayLike, limit_percent: float = 95.0) -> TriageScore:
    """What following the low-risk calls would have done, with one entry per plan."""
    calls, truth = paired(cleared, measured)
    spared, failed = calls > 0, truth < limit_percent
    missed = int((spared & failed).sum())
    return TriageScore(
        caught=proportion(failed.sum() - missed, failed.sum()),
        missed=proportion(missed, failed.sum()),
        spared=proportion(spared.sum(), len(truth)),
        failed_among_spared=proportion(missed, spared.sum()),
    )


@dataclass(frozen=True)
class AllPlans:
    """Estimates for the plans that the measured ones stand for. An unmeasured plan hides its failure."""

    caught_percent: float | None
    spared_percent: float
    measured_share: float  # how likely a low-risk plan was to be measured, over how likely any other was


def all_plans(cleared: np.ndarray, failed: np.ndarray, sampling_weight: np.ndarray) -> AllPlans:
    """Estimate the triage over all plans, by weighting each measured one with its sampling weight."""
    caught = np.average(~cleared[failed], weights=sampling_weight[failed]) if failed.any() else None
    is_mixed = cleared.any() and not cleared.all()
    return AllPlans(
        caught_percent=None if caught is None else 100 * float(caught),
        spared_percent=100 * float(np.average(cleared, weights=sampling_weight)),
        measured_share=min(float(sampling_weight[~cleared].mean() / sampling_weight[cleared].mean()), 1)
        if is_mixed
        else 1,
    )


@dataclass(frozen=True)
class Accuracy:
    """How close predicted rates are to measured ones. Errors are in percentage points."""

    results: int
    mae: float
    mse: float
    rmse: float
    bias: float  # above zero, the model is optimistic
    spearman: float | None
    r2: float | None  # 1 − SSE/SST: unlike a squared correlation it punishes bias, and can be negative
    auc: float | None  # the chance that a failure is predicted lower than a pass


def accuracy(predicted: ArrayLike, measured: ArrayLike, limit_percent: float = 95.0) -> Accuracy:
    guess, truth = paired(predicted, measured)
    if not len(truth):
        raise InputError("there are no measured results to judge the model on")
    error = guess - truth
    mse = float(np.mean(error**2))
    ranks, passed = rankdata(guess), truth >= limit_percent
    passes, failures = int(passed.sum()), int((~passed).sum())
    wins = float(ranks[passed].sum()) - passes * (passes + 1) / 2
    return Accuracy(
        results=len(truth),
        mae=float(np.abs(error).mean()),
        mse=mse,
        rmse=mse**0.5,
        bias=float(error.mean()),
        spearman=float(np.corrcoef(ranks, rankdata(truth))[0, 1])
        if np.ptp(guess) and np.ptp(truth)
        else None,
        r2=1 - mse / float(truth.var()) if np.ptp(truth) else None,
        auc=wins / (passes * failures) if passes and failures else None,
    )


def coverage(low: ArrayLike, high: ArrayLike, measured: ArrayLike) -> Proportion:
    """The results that fell inside their ranges."""
    (lows, truth), (highs, _) = paired(low, measured), paired(high, measured)
    return proportion(((lows - _ROUNDING <= truth) & (truth <= highs + _ROUNDING)).sum(), len(truth))


def chance_of_misses(missed: int, failures: int, sensitivity_percent: float) -> float:
    """How likely at least this many misses are if the sensitivity holds. A small chance says it does not."""
    return float(binom.sf(missed - 1, failures, 1 - sensitivity_percent / 100))
