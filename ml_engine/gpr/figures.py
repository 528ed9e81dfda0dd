"""The dose check's figures as features. A model that takes them clears no plan without them, so they must earn it."""

from collections.abc import Sequence

import numpy as np

from ml_engine.gpr.examples import Example

# By their keys in ``PlanCheck.features``.
FIGURES = {
    "gap_sensitivity_percent": "Sensitivity to a 0.5 mm leaf gap (%)",
    "dose_gamma_pass_rate": "The dose check's passing rate (%)",
    "dose_target_difference_percent": "The dose check's difference in target dose (%)",
}
LATEST_PLANS = 50
LATEST_SHARE = 0.9
# Used by chance, they would cost the plans without a dose check their clearance for nothing.
_STANDARD_ERRORS = 2.5


def on_offer(examples: Sequence[Example]) -> dict[str, float]:
    """The median of each figure that varies, and that nine in ten of the latest plans have, as new ones will."""
    in_order = sorted(examples, key=lambda example: example.measured_at)
    plans = list({example.plan: example.planned[0].figures for example in in_order}.values())
    medians = {}
    for key in FIGURES:
        values = np.array([figures.get(key) for figures in plans], float)
        if np.isfinite(values[-LATEST_PLANS:]).mean() >= LATEST_SHARE and np.nanstd(values) > 0:
            medians[key] = float(np.nanmedian(values))
    return medians


def clearly_better(patients: Sequence[str], errors: np.ndarray, other_errors: np.ndarray) -> bool:
    """Whether the first absolute errors are smaller beyond chance. A patient's results err together."""
    _, patient = np.unique(patients, return_inverse=True)
    gains = np.bincount(patient, weights=other_errors - errors)
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))
