"""The dose that a beam arrangement would give a case."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ml_engine.bundles import Bundle
from ml_engine.patient.grid import linear
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.goals import goal_costs
from ml_engine.progress import Progress, silent, within
from ml_engine.voltron.geometry import check_coverage
from ml_engine.voltron.inputs import TOTAL
from ml_engine.voltron.model import DoseModel, shipped_model
from ml_engine.voltron.presets import NETWORKS


@dataclass(frozen=True, eq=False)
class PredictedDose:
    dose_gy: np.ndarray  # float32 on the case's grid, for the whole course
    gantry_deg: tuple[float, ...]  # canonical
    model_name: str
    goal_costs: list[float]  # one per goal; their sum ranks the geometries of a case
    parts_gy: dict[str, np.ndarray]  # when asked for: the physics alone, and each network


def predict(
    case: PlanningCase,
    gantry_deg: Iterable[float],
    bundle: Bundle | DoseModel | None = None,
    progress: Progress = silent,
    *,
    parts: bool = False,
) -> PredictedDose:
    """Predict the dose for these gantry angles. Beams or a case that the model does not cover raise InputError."""
    angles = check_coverage(gantry_deg)
    model = DoseModel.from_bundle(bundle) if isinstance(bundle, Bundle) else bundle or shipped_model()
    inputs, plan = model.inputs(case, angles, within(progress, 0, 0.5))
    progress(0.5, "running the networks")
    shares = model.run(inputs.channels)

    # The networks may see a coarser grid than the CT's, so only their correction is brought back from it.
    box = case.grid.covering(plan.grid if plan else case.grid)
    part = case.grid.crop(box)
    physics_gy = linear(plan.beam_doses_gy.sum(axis=0), plan.grid, part) if plan else np.float32(0)
    base = inputs.channels[TOTAL] if plan else np.zeros_like(shares[0])

    def on_case_grid(share: np.ndarray) -> np.ndarray:
        correction_gy = (share - base) * inputs.support * np.float32(case.prescription_gy)
        dose_gy = np.zeros(case.hu.shape, np.float32)
        np.maximum(physics_gy + linear(correction_gy, inputs.grid, part), 0, out=dose_gy[box])
        return dose_gy

    named = {**({"physics": base} if plan else {}), **dict(zip(NETWORKS, shares, strict=True))}
    parts_gy = {name: on_case_grid(share) for name, share in named.items() if parts}
    mean = shares.mean(axis=0)
    dose_gy = on_case_grid(mean)
    if plan:
        # On the CT's grid, interpolation blurs a target's edge, which costs a conformal plan more than a poor one.
        correction_gy = linear((mean - base) * inputs.support, inputs.grid, plan.grid) * case.prescription_gy
        costs = plan.goal_costs(plan.beam_doses_gy.sum(axis=0) + correction_gy)
    else:
        costs = goal_costs(case, dose_gy)
    progress(1.0, "done")
    return PredictedDose(dose_gy, angles, model.card.name, costs, parts_gy)
