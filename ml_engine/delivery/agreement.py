"""The gamma between two deliveries' fluences."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.delivery.maps import Fluence, FluenceGrid, fluence
from ml_engine.delivery.model import Delivery
from ml_engine.gamma import gamma, pass_rate


@dataclass(frozen=True, eq=False)
class SampledFluence:
    """A delivery's fluence on a grid, made when first needed.

    Gamma is taken on pixels ``fineness`` times smaller: slits a pixel wide never reach their true height,
    which would turn an error of 0.03 mm into one of 6% in dose.
    """

    delivery: Delivery
    grid: FluenceGrid
    fineness: int

    @cached_property
    def fluence(self) -> Fluence:
        return fluence(self.delivery, grid=self.grid)

    @cached_property
    def fine(self) -> Fluence:
        return (
            self.fluence
            if self.fineness == 1
            else fluence(self.delivery, grid=self.grid.finer(self.fineness))
        )

    def of(self, delivery: Delivery) -> "SampledFluence":
        """Another delivery's fluence on the same grid."""
        return self if delivery is self.delivery else replace(self, delivery=delivery)


def fluence_pass_rate(planned: SampledFluence, delivered: SampledFluence, criteria: Criteria) -> float | None:
    """The gamma passing rate in percent, or None when nothing was planned to be open."""
    a, b = planned.fine.values, delivered.fine.values
    if not a.any():
        return None
    return pass_rate(
        a, b, planned.fine.grid.pixel_mm, replace(criteria, cutoff_percent=0), mask=_lit(a, b, criteria)
    )


def failing_mm2(planned: SampledFluence, other: SampledFluence, criteria: Criteria) -> float:
    """The area in which the other fluence fails gamma against the planned one."""
    if (rate := fluence_pass_rate(planned, other, criteria)) is None or rate == 100:
        return 0.0
    points = _lit(planned.fine.values, other.fine.values, criteria).sum()
    return float((1 - rate / 100) * points * planned.fine.grid.pixel_mm**2)


def gamma_map(planned: SampledFluence, delivered: SampledFluence, criteria: Criteria) -> np.ndarray:
    """Gamma on the fluences' grid. Each pixel takes the worst of the finer pixels within it."""
    a, b, grid, n = planned.fine.values, delivered.fine.values, planned.grid, planned.fineness
    found = gamma(
        a, b, grid.pixel_mm / n, criteria.dose_percent, criteria.distance_mm, 0, mask=_lit(a, b, criteria)
    )
    return np.fmax.reduce(found.map.reshape(grid.rows, n, grid.columns, n), axis=(1, 3))


def _lit(planned: np.ndarray, delivered: np.ndarray, criteria: Criteria) -> np.ndarray:
    """The pixels above the cut-off in either map, so that MU given outside the planned opening count too."""
    return np.maximum(planned, delivered) >= planned.max() * criteria.cutoff_percent / 100
