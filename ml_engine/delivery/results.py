"""What the analysis of a field finds. Importing this loads nothing slow."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ml_engine.delivery.model import DynamicWedge

BANKS = ("X1", "X2")


@dataclass(frozen=True)
class Finding:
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


@dataclass(frozen=True)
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
    couch_deg: float | None
    other_mlc: bool  # the log's leaves differ from the plan's in number or width
    plan_energy: str
    log_energy: str
    wedge_missing: bool  # the plan has a dynamic wedge, and no jaw swept the field
    plan_wedge: DynamicWedge | None
    log_wedge: (
        DynamicWedge | None
    )  # what a jaw's sweep made, where the plan's jaws stand still or make a wedge
