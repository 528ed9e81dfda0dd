"""The sensitivity that a clinic's model claims, and whether later results bear it out. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ml_engine.gpr.calibration import Cutoff, Interval, to_shortfall
from ml_engine.gpr.ranges import TrainingRanges

AUDIT_ONE_IN = 10
DRIFT_PLANS = 20

_MISS_CHANCE = 0.05
# Drift is looked for after every result, so it takes far stronger evidence than a single test would. And
# though 1 plan in 20 was an outlier in validation, that figure is itself a sample, so 1 in 10 is allowed for.
_DRIFT_CHANCE = 0.001
_OUTLIERS_ALLOWED_PERCENT = 10


@dataclass(frozen=True)
class SensitivityClaim:
    """The share of failures that a model is calibrated to catch, and the conditions under which that holds."""

    criteria: str  # the label at which plans are judged
    device: str
    cutoff: Cutoff
    ranges: TrainingRanges
    residual_limit: float  # the ``mean_residual`` that only 1 validation plan in 20 exceeded

    @classmethod
    def from_card(
        cls, config: Mapping[str, Any], input_ranges: Mapping[str, Any]
    ) -> "SensitivityClaim | None":
        """Read the claim from a card. It is None for a model never calibrated on failures, such as the starter."""
        if "cutoff" not in config:
            return None
        cutoff, ranges = Cutoff(**config["cutoff"]), TrainingRanges(**input_ranges)
        return cls(config["criteria"], config["device"], cutoff, ranges, config["surprise"])


def intervals(config: Mapping[str, Any]) -> dict[str, Interval]:
    """The prediction intervals in a card's configuration, by criteria label."""
    return {label: Interval(**values) for label, values in config.get("intervals", {}).items()}


def mean_residual(predicted: Sequence[float] | np.ndarray, measured: Sequence[float] | np.ndarray) -> float:
    """How far one plan's results fell under their predictions. Its fields err together, so they count once."""
    return float(np.mean(to_shortfall(measured) - to_shortfall(predicted)))


def residual_limit(residuals: np.ndarray, cleared: np.ndarray) -> float:
    """The ``mean_residual`` that 1 plan in 20 exceeds, of all plans or of those not cleared, whichever is larger.

    Once the model clears plans, mostly the others are measured, and their results scatter more.
    """
    return max(float(np.quantile(group, 0.95)) for group in (residuals, residuals[~cleared]) if len(group))


def has_drifted(outliers: int, plans: int) -> bool:
    """Whether this many outliers among the latest plans are too many to be chance."""
    from ml_engine.gpr.evaluate import chance_of_misses

    return chance_of_misses(outliers, plans, 100 - _OUTLIERS_ALLOWED_PERCENT) < _DRIFT_CHANCE


def misses_too_many(
    missed: int, failures: int, sensitivity_percent: float, measured_share: float = 1.0
) -> bool:
    """Whether the missed failures are too many for the claimed sensitivity to hold.

    ``measured_share`` of the low-risk plans were measured. The rest hide their failures.
    """
    from ml_engine.gpr.evaluate import chance_of_misses

    caught = sensitivity_percent / 100
    seen_missed = (1 - caught) * max(measured_share, 1 / AUDIT_ONE_IN)
    # At the boundary, as with one miss in one failure at 95%, rounding must not decide for the model.
    return chance_of_misses(missed, failures, 100 * caught / (caught + seen_missed)) <= _MISS_CHANCE + 1e-9
