"""Everything that the check of one delivered field found."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.delivery.agreement import Sampled, gamma_map
from ml_engine.delivery.limits import Limits
from ml_engine.delivery.maps import Fluence
from ml_engine.delivery.model import LogField
from ml_engine.delivery.results import Finding, LeafErrors, PlanComparison
from ml_engine.delivery.technique import Technique


@dataclass(frozen=True, eq=False)
class FieldAnalysis:
    """None stands for what the log cannot tell."""

    field: LogField  # completed from the plan; use its deliveries rather than the ones passed in
    technique: Technique
    limits: Limits
    not_assessed: str  # the reason, or empty. Findings can still be present, but their absence clears nothing
    notes: tuple[str, ...]
    planned_mu: float | None  # of the whole beam
    delivered_mu: float | None
    mu_from_plan: bool  # the log has no MU, so both are the plan's
    mu_error_percent: float | None  # against what this log should have delivered
    # The whole beam as planned, and as delivered; None when no fluence can be made.
    maps: tuple[Sampled, Sampled] | None
    log_gamma: float | None  # percent passing, delivered against planned
    part_gamma: float | None  # the same against only the part that this log covers
    leaves: tuple[LeafErrors, ...]
    jaw_errors_mm: dict[str, float]  # RMS, by jaw
    gantry_error_deg: float | None  # RMS
    collimator_error_deg: float | None
    couch_error_deg: float | None
    holds: int
    held_s: float
    complexity: dict[str, float]
    plan: PlanComparison | None
    # The beam's fraction groups that this log may belong to: several when the MU cannot tell them apart.
    fraction_groups: tuple[int, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def whole(self) -> bool:
        """False for an interrupted, resumed or partly recorded delivery."""
        return not (self.field.interrupted or self.field.truncated or self.field.start_mu)

    @property
    def planned(self) -> Fluence | None:
        """On millimetre pixels around the field. It is per 1 MU when the MU is unknown."""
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
        values = np.concatenate([[-1.0], *(getattr(layer, statistic).ravel() for layer in self.leaves)])
        return worst if (worst := float(np.nanmax(values))) >= 0 else None

    def gamma_map(self) -> np.ndarray | None:
        """On the fluences' grid; NaN where both are under the cut-off."""
        return gamma_map(*self.maps, self.criteria) if self.maps and self.log_gamma is not None else None

    def summary(self) -> dict[str, Any]:
        """Everything but the maps, per-leaf values and limits, fit for JSON."""
        plain = (
            "technique not_assessed planned_mu delivered_mu mu_from_plan mu_error_percent whole log_gamma "
            "part_gamma leaf_convention jaw_errors_mm gantry_error_deg collimator_error_deg "
            "couch_error_deg holds held_s complexity"
        )
        return {
            "name": self.field.name,
            **{key: getattr(self, key) for key in plain.split()},
            "interrupted": self.field.interrupted,
            "resumed": self.field.start_mu > 0,
            "start_mu": self.field.start_mu if self.field.meter == "mu" else None,
            "fluence_mu_mm2": self.delivered.mu_mm2 if self.delivered else None,
            "log_gamma_criteria": str(self.criteria),
            **{f"leaf_{key}": self.worst_leaf_mm(key) for key in ("rms_mm", "p95_mm", "max_mm")},
            "plan": asdict(self.plan) if self.plan else None,
            "fraction_groups": list(self.fraction_groups),
            "notes": list(self.notes),
            "findings": [asdict(finding) for finding in self.findings],
        }
