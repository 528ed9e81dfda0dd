"""A predicted dose against a planning system's, which may cover only part of the CT."""

from dataclasses import dataclass

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.gamma import gamma
from ml_engine.voltron.case import Case
from ml_engine.voltron.grid import bounding_box

CRITERIA = Criteria.from_label("3%/3mm")


@dataclass(frozen=True, eq=False)
class Agreement:
    """Over the patient's voxels where the reference is above the criteria's cut-off."""

    pass_rate: float
    points: int
    mae_gy: float
    bias_gy: float  # predicted less reference
    clipped: bool  # the reference's grid ends inside the patient, where there is still dose to speak of
    gamma_map: np.ndarray  # on the case's grid; NaN where not judged


def compare(case: Case, reference_gy: np.ndarray, predicted_gy: np.ndarray) -> Agreement:
    """The reference is NaN where it is unknown. Dose in the air or the couch is not judged."""
    known_gy = np.where(case.patient_mask, np.nan_to_num(reference_gy), 0)
    if not known_gy.max() > 0:
        raise InputError("the planning system's dose is zero throughout the patient")
    judged = known_gy >= CRITERIA.cutoff_percent / 100 * known_gy.max()
    box = bounding_box(judged, np.ceil(2 * CRITERIA.distance_mm / np.array(case.spacing_mm)))
    limits = (CRITERIA.dose_percent, CRITERIA.distance_mm, CRITERIA.cutoff_percent)
    result = gamma(known_gy[box], predicted_gy[box], case.spacing_mm, *limits)
    gamma_map = np.full(known_gy.shape, np.nan, np.float32)
    gamma_map[box] = result.map
    error_gy = (predicted_gy[judged] - known_gy[judged]).astype(float)
    mae_gy, bias_gy = float(abs(error_gy).mean()), float(error_gy.mean())
    state = judged.astype(np.int8) - (np.isnan(reference_gy) & case.patient_mask)
    clipped = any((abs(np.diff(state, axis=axis)) == 2).any() for axis in range(3))
    return Agreement(result.pass_rate, result.points, mae_gy, bias_gy, clipped, gamma_map)
