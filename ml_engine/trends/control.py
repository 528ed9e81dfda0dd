"""Control limits for individual results, as TG-218 sets them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ml_engine.errors import InputError

ADVISED_RESULTS = 20
MOVING_RANGES = 2.660  # three standard deviations, in mean moving ranges


@dataclass(frozen=True)
class ProcessLimits:
    """A baseline period's statistics, and the control limits that follow from them."""

    count: int
    mean: float
    moving_range: float
    deviation: float

    @property
    def lower(self) -> float:
        """The lower control limit. For a passing rate, this is the process tolerance limit."""
        return self.mean - MOVING_RANGES * self.moving_range

    @property
    def upper(self) -> float:
        return self.mean + MOVING_RANGES * self.moving_range

    @property
    def action_percent(self) -> float:
        """The process action limit of a passing rate, whose target is 100%."""
        return 100 - 3 * float(np.hypot(self.deviation, self.mean - 100))


def process_limits(baseline: Sequence[float] | np.ndarray) -> ProcessLimits:
    """The limits that a baseline gives. Its results must be in time order."""
    values = np.asarray(baseline, float)
    if len(values) < 2:
        raise InputError("The baseline holds fewer than two results, so it gives no process limits.")
    if not np.isfinite(values).all():
        raise InputError("A baseline result is not a number.")
    return ProcessLimits(
        len(values), float(values.mean()), float(np.abs(np.diff(values)).mean()), float(values.std(ddof=1))
    )
