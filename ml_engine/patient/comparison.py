"""One dose against a reference on the same grid, which may be known in only part of it."""

from dataclasses import dataclass

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.gamma import gamma
from ml_engine.patient.grid import Vector, bounding_box


@dataclass(frozen=True, eq=False)
class DoseAgreement:
    """How two doses agree, over the patient's voxels where the reference is above the criteria's cut-off."""

    pass_rate: float
    points: int
    mae_gy: float
    bias_gy: float  # evaluated less reference
    clipped: bool  # the reference's grid ends inside the patient, where there is still dose to speak of
    gamma_map: np.ndarray  # NaN where not judged


def compare(
    reference_gy: np.ndarray,
    evaluated_gy: np.ndarray,
    patient: np.ndarray,
    spacing_mm: Vector,
    criteria: Criteria,
) -> DoseAgreement:
    """Compare a dose with a reference that is NaN where unknown. Only the ``patient`` mask is judged."""
    known_gy = np.where(patient, np.nan_to_num(reference_gy), 0)
    if not known_gy.max() > 0:
        raise InputError("the planning system's dose is zero throughout the patient")
    judged = known_gy >= criteria.cutoff_percent / 100 * known_gy.max()
    box = bounding_box(judged, np.ceil(2 * criteria.distance_mm / np.array(spacing_mm)))
    limits = (criteria.dose_percent, criteria.distance_mm, criteria.cutoff_percent)
    result = gamma(known_gy[box], evaluated_gy[box], spacing_mm, *limits)
    gamma_map = np.full(known_gy.shape, np.nan, np.float32)
    gamma_map[box] = result.map
    error_gy = (evaluated_gy[judged] - known_gy[judged]).astype(float)
    mae_gy, bias_gy = float(abs(error_gy).mean()), float(error_gy.mean())
    state = judged.astype(np.int8) - (np.isnan(reference_gy) & patient)
    clipped = any((abs(np.diff(state, axis=axis)) == 2).any() for axis in range(3))
    return DoseAgreement(result.pass_rate, result.points, mae_gy, bias_gy, clipped, gamma_map)
