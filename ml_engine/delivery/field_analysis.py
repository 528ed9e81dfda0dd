"""Everything that the check of one delivered field found."""

from dataclasses import dataclass, fields

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.delivery.agreement import SampledFluence, gamma_map
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.maps import Fluence
from ml_engine.delivery.model import LogField
from ml_engine.delivery.results import FieldFigures, FieldSummary, LeafErrors


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldAnalysis(FieldFigures):
    field: LogField  # completed from the plan; use its deliveries rather than the ones passed in
    limits: Limits
    # The whole beam as planned, and as delivered; None when no fluence can be made.
    maps: tuple[SampledFluence, SampledFluence] | None
    # The same for only the part of the beam that the log covers, which is what shows its faults.
    part_maps: tuple[SampledFluence, SampledFluence] | None
    leaves: tuple[LeafErrors, ...]

    @property
    def whole(self) -> bool:
        """False for an interrupted, resumed or partly recorded delivery."""
        return not self.field.is_partial

    @property
    def planned(self) -> Fluence | None:
        """The planned fluence, on millimetre pixels around the field. It is per 1 MU when the MU is unknown."""
        return self.maps[0].fluence if self.maps else None

    @property
    def delivered(self) -> Fluence | None:
        return self.maps[1].fluence if self.maps else None

    @property
    def criteria(self) -> Criteria:
        return self.limits.criteria

    @property
    def leaf_convention(self) -> str:
        row = "the previous row's" if self.field.log_format == "dynalog" else "the same sample's"
        return f"actual against {row} expected position, weighted by MU"

    def worst_leaf_mm(self, statistic: str = "rms_mm") -> float | None:
        """The largest value of a ``LeafErrors`` statistic, or None if no leaf was exposed."""
        values = np.concatenate([[-1.0], *(getattr(layer, statistic).ravel() for layer in self.leaves)])
        return worst if (worst := float(np.nanmax(values))) >= 0 else None

    def gamma_map(self) -> np.ndarray | None:
        """Gamma on the fluences' grid; NaN where both are under the cut-off."""
        return gamma_map(*self.maps, self.criteria) if self.maps and self.log_gamma is not None else None

    def part_gamma_map(self) -> np.ndarray | None:
        """The same against only the part of the beam that the log covers."""
        if not self.part_maps or self.part_gamma is None:
            return None
        return gamma_map(*self.part_maps, self.criteria)

    def summary(self) -> FieldSummary:
        return FieldSummary(
            **{figure.name: getattr(self, figure.name) for figure in fields(FieldFigures)},
            name=self.field.name,
            whole=self.whole,
            interrupted=self.field.interrupted,
            resumed=self.field.start_mu > 0,
            start_mu=self.field.start_mu if self.field.meter == "mu" else None,
            fluence_mu_mm2=self.delivered.mu_mm2 if self.delivered else None,
            log_gamma_criteria=str(self.criteria),
            leaf_convention=self.leaf_convention,
            leaf_rms_mm=self.worst_leaf_mm("rms_mm"),
            leaf_p95_mm=self.worst_leaf_mm("p95_mm"),
            leaf_max_mm=self.worst_leaf_mm("max_mm"),
        )
