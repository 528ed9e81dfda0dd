"""The dose that a beam arrangement would give a case."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ml_engine.bundles import Bundle
from ml_engine.patient.grid import linear
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Field, Geometry, geometry_from
from ml_engine.planning.goals import goal_costs
from ml_engine.progress import Progress, silent, within
from ml_engine.voltron.basis import basis_of
from ml_engine.voltron.equipment import GENERIC, Equipment
from ml_engine.voltron.experience import notes_on, only_geometry
from ml_engine.voltron.inputs import PHYSICS
from ml_engine.voltron.model import DoseModel, shipped_model
from ml_engine.voltron.physics import Plans
from ml_engine.voltron.presets import NETWORKS


@dataclass(frozen=True, eq=False)
class PredictedDose:
    dose_gy: np.ndarray  # float32 on the case's grid, for the whole course, and not normalised
    fields: Geometry
    model_name: str
    goal_costs: list[float]  # of this dose, one per goal
    parts_gy: dict[str, np.ndarray]  # when asked for: the physics alone, and each network
    spread_gy: np.ndarray | None  # the standard deviation of the networks' doses, if the model has any
    beam_names: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def gantry_deg(self) -> tuple[float, ...]:
        return tuple(sorted({field.gantry_deg for field in self.fields}))


def predict(
    case: PlanningCase,
    fields: Iterable[Field | float],
    bundle: Bundle | DoseModel | None = None,
    progress: Progress = silent,
    *,
    parts: bool = False,
    equipment: Equipment = GENERIC,
    made: Plans | None = None,
) -> PredictedDose:
    """Predict the dose of these fields or gantry angles. What the model does not cover raises InputError."""
    fields = geometry_from(fields)
    model = DoseModel.from_bundle(bundle) if isinstance(bundle, Bundle) else bundle or shipped_model()
    known = only_geometry(model.card, fields)
    basis = basis_of(model, case, fields, equipment, within(progress, 0, 0.45 if known else 0.9), made)
    dose_gy = np.zeros(case.hu.shape, np.float32) if basis.physics_gy is None else basis.physics_gy
    parts_gy = {"physics": dose_gy} if parts and basis.physics_gy is not None else {}
    # Networks that know one geometry would paint its beams over any other, so they correct that geometry's
    # quick plan, and the physics alone accounts for the difference.
    seen = basis_of(model, case, known, equipment, within(progress, 0.45, 0.9), made) if known else basis
    inputs = seen.inputs
    spread_gy = None
    if model.networks and inputs:
        progress(0.9, "running the networks")
        shares = model.networks.run(inputs.channels)
        if basis.physics_gy is not None:
            shares -= inputs.channels[PHYSICS]
        corrections_gy = shares * inputs.support * np.float32(case.prescription_gy)
        box = case.grid.covering(inputs.grid)

        def added(base_gy: np.ndarray, change_gy: np.ndarray) -> np.ndarray:
            """The networks may see a coarser grid than the CT's, so only their change is brought back from it."""
            sum_gy = base_gy.copy()
            sum_gy[box] = (base_gy[box] + linear(change_gy, inputs.grid, case.grid.crop(box))).clip(min=0)
            return sum_gy

        if parts:
            parts_gy |= {
                name: added(dose_gy, own) for name, own in zip(NETWORKS, corrections_gy, strict=True)
            }
        spread_gy = added(np.zeros_like(dose_gy), corrections_gy.std(axis=0, ddof=1))
        dose_gy = added(dose_gy, corrections_gy.mean(axis=0))
    notes = (*basis.notes, *notes_on(model.card, case, fields))
    costs = goal_costs(case, dose_gy)
    progress(1.0, "done")
    return PredictedDose(
        dose_gy, fields, model.card.name, costs, parts_gy, spread_gy, basis.beam_names, notes
    )
