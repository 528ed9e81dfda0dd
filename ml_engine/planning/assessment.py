"""The one dose that is ranked, shown and exported."""

from dataclasses import replace

import numpy as np

from ml_engine.patient.dose import Dose
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.coverage import scaling_of
from ml_engine.planning.summary import DoseSummary, summarise


def assess(case: PlanningCase, dose_gy: np.ndarray, normalise: bool = True) -> tuple[np.ndarray, DoseSummary]:
    """A predicted dose, brought to the case's coverage if ``normalise``, and every figure of that same dose."""
    scaling = scaling_of(case, Dose(dose_gy, case.grid), normalise)
    scaled_gy = dose_gy * np.float32(scaling.factor)
    return scaled_gy, replace(summarise(case, Dose(scaled_gy, case.grid)), scaling=scaling)
