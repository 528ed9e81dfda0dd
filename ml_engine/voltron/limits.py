"""The cases that cannot be planned. It is quick to import, so the site checks a case before it queues one."""

import math

import numpy as np

from ml_engine.errors import InputError
from ml_engine.patient.grid import Vector, bounding_box
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase
from ml_engine.planning.fields import Geometry

MIN_TARGET_CC = 1.0
MAX_TARGET_REACH_MM = 200.0  # half of a linac's largest field
MAX_PATIENT_REACH_MM = 700.0
MAX_TURNS = 30  # of all arcs together, which bounds memory
MAX_AIR_HU = -970  # below any lung


def check_case(case: PlanningCase, fields: Geometry = ()) -> None:
    """Refuse, with the reason, a case that 5 mm beamlets about these fields' isocentres cannot plan."""
    if not any(each.role == RoiRole.BODY and each.mask.any() for each in case.structures):
        raise InputError("the case has no body outline")
    if (turns := sum(field.arc_deg for field in fields) / 360) > MAX_TURNS:
        raise InputError(f"the model covers arcs of up to {MAX_TURNS} whole turns together, not {turns:.1f}")
    volume_cc = np.count_nonzero(case.target_mask) * math.prod(case.spacing_mm) / 1000
    if volume_cc < MIN_TARGET_CC:
        raise InputError(
            f"the model covers targets of {MIN_TARGET_CC:g} cm³ or more, not {volume_cc:.2f} cm³"
        )
    for target in case.targets:
        if np.mean(case.hu[target.mask] < MAX_AIR_HU) > 0.9:
            raise InputError(f"target {target.name} lies in air: check that the structures belong to this CT")
    centres_mm = {field.isocentre_mm or case.isocentre_mm for field in fields} or {case.isocentre_mm}
    for centre_mm in centres_mm:
        # Several isocentres share the targets out. Whether they reach all of them shows once rays are traced.
        reach_mm = _reach_mm(case, case.target_mask, centre_mm).max()
        if len(centres_mm) == 1 and reach_mm > MAX_TARGET_REACH_MM:
            raise InputError(f"a target reaches {reach_mm:.0f} mm from the isocentre, outside a 400 mm field")
        if (
            reach_mm := math.hypot(*_reach_mm(case, case.patient_mask, centre_mm)[1:])
        ) > MAX_PATIENT_REACH_MM:
            raise InputError(f"the body reaches {reach_mm:.0f} mm from the isocentre, into the gantry's path")


def _reach_mm(case: PlanningCase, mask: np.ndarray, centre_mm: Vector) -> np.ndarray:
    part = case.grid.crop(bounding_box(mask))
    return np.array([abs(part.axis_mm(axis) - centre_mm[axis]).max() for axis in range(3)])
