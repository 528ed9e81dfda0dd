"""What a prediction starts from: the physics' dose, and the channels that a model's networks take."""

from dataclasses import dataclass, replace

import numpy as np

from ml_engine.patient.grid import linear
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Geometry
from ml_engine.progress import Progress, silent
from ml_engine.voltron.directions import directions_of
from ml_engine.voltron.equipment import Equipment
from ml_engine.voltron.inputs import Inputs, plan_inputs
from ml_engine.voltron.lattice_plan import lattice_plan
from ml_engine.voltron.limits import check_case
from ml_engine.voltron.model import DoseModel
from ml_engine.voltron.physics import Plans, on_case_grid, quick_plan
from ml_engine.voltron.shipped import check_fields
from ml_engine.voltron.slots import paper_inputs, slot_inputs

OWN_BEAM = "The model's own generic 6 MV beam"
OWN_BEAM_NOTE = "This model uses its own generic 6 MV beam, whatever the linac and the energy."


@dataclass(frozen=True, eq=False)
class Basis:
    physics_gy: np.ndarray | None  # on the case's grid; the paper's preset has none
    inputs: Inputs | None
    beam_names: tuple[str, ...] = (OWN_BEAM,)
    notes: tuple[str, ...] = (OWN_BEAM_NOTE,)


def basis_of(
    model: DoseModel,
    case: PlanningCase,
    fields: Geometry,
    equipment: Equipment,
    progress: Progress = silent,
    made: Plans | None = None,
) -> Basis:
    check_fields(model.card, fields)
    if model.networks and model.networks.preset.slots:
        return _for_slots(model, case, fields, progress)
    dose = quick_plan(case, fields, equipment, progress, made)
    aims = [each.aim for each in directions_of(fields, case.isocentre_mm, equipment)]
    inputs = plan_inputs(case, dose, aims, model.card.config.get("organs", [])) if model.networks else None
    energies = sorted({field.energy or equipment.energy for field in fields})
    names = tuple(equipment.beam_for(energy).name for energy in energies)
    return Basis(
        on_case_grid(dose, case), inputs, names, tuple(filter(None, map(equipment.note_on, energies)))
    )


def _for_slots(model: DoseModel, case: PlanningCase, fields: Geometry, progress: Progress) -> Basis:
    case = replace(case, isocentre_mm=fields[0].isocentre_mm or case.isocentre_mm)
    check_case(case)
    gantry_deg = tuple(sorted({field.gantry_deg for field in fields}))
    if not model.pencil_beam:
        return Basis(None, paper_inputs(case, gantry_deg))
    doses_gy, grid = lattice_plan(case, gantry_deg, model.pencil_beam, progress)
    physics_gy, box = np.zeros(case.hu.shape, np.float32), case.grid.covering(grid)
    physics_gy[box] = linear(doses_gy.sum(axis=0), grid, case.grid.crop(box))
    return Basis(physics_gy, slot_inputs(case, gantry_deg, doses_gy, grid))
