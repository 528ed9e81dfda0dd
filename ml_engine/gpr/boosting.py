"""Gradient-boosted trees that predict one passing rate from complexity and delivery metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ml_engine.errors import InputError
from ml_engine.gpr.calibration import from_shortfall, to_shortfall
from ml_engine.progress import Progress, silent

MIN_RESULTS = 10
ROUNDS = 400

# Fixed rather than searched: a clinic has a few dozen failures, and a search would spend the same results
# that must calibrate the cut-off. Random split points and few features per tree give a smooth function,
# which matters because the cut-off hangs on the one failure that looked safest.
PARAMETERS = {
    "objective": "l2",
    "learning_rate": 0.03,
    "num_leaves": 15,
    "min_data_in_leaf": 5,
    "extra_trees": True,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "max_bin": 63,
    "num_threads": 1,  # more are no quicker on tables this small, and OpenMP does not survive a fork
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class BoostedTrees:
    """A trained model. ``text`` is LightGBM's own format, and all there is to store."""

    text: str

    @cached_property
    def _booster(self) -> Any:
        import lightgbm  # slow to load, and not installed where only networks are trained

        try:
            return lightgbm.Booster(model_str=self.text)
        except lightgbm.basic.LightGBMError as error:
            raise InputError("the boosted model's text is damaged") from error

    def predict(self, features: ArrayLike) -> np.ndarray:
        """Percent passing for each row. Columns are in the order of training; NaN is an unknown value."""
        table = np.asarray(features, dtype=np.float64)
        if table.ndim != 2 or table.shape[1] != self._booster.num_feature():
            raise InputError(f"the boosted model takes rows of {self._booster.num_feature()} metrics")
        return from_shortfall(self._booster.predict(table, num_threads=1)) if len(table) else np.empty(0)


def fit(features: ArrayLike, rates: ArrayLike, *, seed: int = 0) -> BoostedTrees:
    """Learn from the rows whose rate is not NaN."""
    import lightgbm

    table, labels = np.asarray(features, dtype=np.float64), np.asarray(rates, dtype=np.float64)
    known = ~np.isnan(labels)
    if (count := int(known.sum())) < MIN_RESULTS:
        raise InputError(f"boosting needs at least {MIN_RESULTS} results to learn from, and has {count}")
    data = lightgbm.Dataset(table[known], to_shortfall(labels[known]))
    booster = lightgbm.train({**PARAMETERS, "seed": seed}, data, ROUNDS, keep_training_booster=True)
    return BoostedTrees(booster.model_to_string())


def cross_fit(
    features: ArrayLike, rates: ArrayLike, folds: ArrayLike, *, seed: int = 0, progress: Progress = silent
) -> tuple[BoostedTrees, np.ndarray]:
    """The model trained on every row, and for calibration each row's prediction without its own fold."""
    table, labels = np.asarray(features, dtype=np.float64), np.asarray(rates, dtype=np.float64)
    fold_of_row = np.asarray(folds)
    names = np.unique(fold_of_row)
    held_out = np.empty(len(table))
    for done, name in enumerate(names):
        progress(done / (len(names) + 1), f"boosting fold {done + 1} of {len(names)}")
        inside = fold_of_row == name
        held_out[inside] = fit(table[~inside], labels[~inside], seed=seed).predict(table[inside])
    return fit(table, labels, seed=seed), held_out


def assign_folds(
    patients: Sequence[Any] | np.ndarray, failed: ArrayLike, folds: int, seed: int = 0
) -> np.ndarray:
    """A random fold for each row, keeping a patient's rows together and spreading the failures evenly."""
    names, patient = np.unique(np.asarray(patients), return_inverse=True)
    has_failure = np.bincount(patient, weights=np.asarray(failed, dtype=bool)) > 0
    order = np.lexsort((np.random.default_rng(seed).random(len(names)), has_failure))
    return (np.argsort(order) % folds)[patient]
