"""How close a predicted dose is to a planning system's."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from ml_engine.criteria import Criteria
from ml_engine.errors import InputError
from ml_engine.gamma import pass_rate
from ml_engine.patient.grid import bounding_box
from ml_engine.planning.case import PlanningCase, ReferencePlan
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.predict import predict

SCORE_CRITERIA = Criteria.from_label("3%/3mm")


@dataclass(frozen=True)
class DoseScore:
    gamma_percent: float  # passing at 3%/3 mm, global, above 10% of the reference's maximum
    gamma_voxels_percent: float  # the same, searching voxel centres only
    mae_gy: float  # above 10% of the reference's maximum
    body_mae_gy: float  # inside the body outline: for OpenKBP's cases, the challenge's dose score


def score(case: PlanningCase, reference_gy: np.ndarray, predicted_gy: np.ndarray) -> DoseScore:
    if not reference_gy.max() > 0:
        raise InputError("the reference dose is zero everywhere")
    above = reference_gy >= SCORE_CRITERIA.cutoff_percent / 100 * reference_gy.max()
    box = bounding_box(above, np.ceil(2 * SCORE_CRITERIA.distance_mm / np.array(case.spacing_mm)))
    between, on_voxels = (
        pass_rate(
            reference_gy[box], predicted_gy[box], case.spacing_mm, SCORE_CRITERIA, interpolate=interpolate
        )
        for interpolate in (True, False)
    )
    error_gy = abs(predicted_gy - reference_gy)
    return DoseScore(
        between, on_voxels, float(error_gy[above].mean()), float(error_gy[case.body_mask].mean())
    )


def score_parts(
    model: DoseModel, case: PlanningCase, plan: ReferencePlan, equipment: Equipment = GENERIC
) -> dict[str, DoseScore]:
    """The physics alone (where the model has it), each network, and the ensemble."""
    prediction = predict(case, plan.fields, model, parts=True, equipment=equipment)
    doses_gy = {**prediction.parts_gy, "ensemble": prediction.dose_gy}
    return {name: score(case, plan.dose_gy, dose_gy) for name, dose_gy in doses_gy.items()}


def mean_score(scores: Iterable[DoseScore]) -> DoseScore:
    return DoseScore(*np.mean([astuple(each) for each in scores], axis=0).tolist())
