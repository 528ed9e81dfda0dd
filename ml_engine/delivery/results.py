"""What the analysis of a field finds. Importing this loads nothing slow."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ml_engine.delivery.complexity import Complexity
from ml_engine.delivery.model import DynamicWedge
from ml_engine.delivery.technique import Technique

BANKS = ("X1", "X2")


@dataclass(frozen=True)
class Finding:
    """One thing that is out of tolerance in a delivered field."""

    code: str
    level: Literal["tolerance", "action"]
    message: str  # a sentence that names no patient
    value: float | None = None
    limit: float | None = None


@dataclass(frozen=True, eq=False)
class LeafErrors:
    """Actual against expected, weighted by MU, for one layer.

    Each array is (2, pairs): bank X1 (Varian's B), then X2 (A). Leaves that the Y jaws hide are NaN.
    """

    rms_mm: np.ndarray
    p95_mm: np.ndarray
    max_mm: np.ndarray
    mean_mm: np.ndarray  # signed: positive is further retracted, so a wider opening


@dataclass(frozen=True, kw_only=True)
class PlanComparison:
    """What the linac aimed for against the stored plan. Differences are None where a log cannot tell."""

    plan_mu: float | None
    gamma: float | None  # percent passing, delivered fluence against the plan's
    fluence_percent: float | None  # the largest pixel difference, as a percentage of the plan's peak
    differing_mm2: float | None  # the area that fails gamma against the plan
    leaf_mm: float | None  # the worst exposed leaf
    jaw_mm: float
    gantry_deg: float
    collimator_deg: float
    couch_deg: float | None = None
    other_mlc: bool = False  # the log's leaves differ from the plan's in number or width
    plan_energy: str
    log_energy: str
    wedge_missing: bool  # the plan has a dynamic wedge, and no jaw swept the field
    plan_wedge: DynamicWedge | None = None
    # What a jaw's sweep made, where the plan's jaws stand still or make a wedge.
    log_wedge: DynamicWedge | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldFigures:
    """The figures that an analysis and its summary both hold. None means that the log cannot tell."""

    technique: Technique
    not_assessed: str  # the reason, or empty. Findings can still be present, but their absence clears nothing
    planned_mu: float | None  # of the whole beam
    delivered_mu: float | None
    mu_from_plan: bool  # the log has no MU, so both are the plan's
    mu_error_percent: float | None  # against what this log should have delivered
    log_gamma: float | None  # percent passing, delivered against planned
    part_gamma: float | None  # the same against only the part that this log covers
    jaw_errors_mm: dict[str, float]  # RMS, by jaw
    gantry_error_deg: float | None  # RMS
    collimator_error_deg: float | None
    couch_error_deg: float | None = None
    holds: int
    held_s: float
    complexity: Complexity
    plan: PlanComparison | None
    # The beam's fraction groups that this log may belong to: several when the MU cannot tell them apart.
    fraction_groups: tuple[int, ...] = ()
    notes: tuple[str, ...]
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FieldSummary(FieldFigures):
    """An analysis without its maps, per-leaf values and limits."""

    name: str
    whole: bool
    interrupted: bool
    resumed: bool
    start_mu: float | None
    fluence_mu_mm2: float | None
    log_gamma_criteria: str
    leaf_convention: str
    leaf_rms_mm: float | None  # of the worst leaf, like the next two
    leaf_p95_mm: float | None
    leaf_max_mm: float | None
