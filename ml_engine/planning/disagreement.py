"""How far an ensemble's networks disagree in each structure."""

from dataclasses import dataclass

import numpy as np

from ml_engine.planning.case import PlanningCase


@dataclass(frozen=True)
class Disagreement:
    """The standard deviation among the networks' doses, over a structure's voxels."""

    mean_gy: float
    near_max_gy: float  # only 2% of the voxels have more


def disagreements(case: PlanningCase, spread_gy: np.ndarray) -> dict[str, Disagreement]:
    return {
        each.name: Disagreement(float(inside_gy.mean()), float(np.percentile(inside_gy, 98)))
        for each in case.structures
        if (inside_gy := spread_gy[each.mask]).size
    }
