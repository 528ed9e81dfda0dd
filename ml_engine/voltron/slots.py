"""The 13 channels of the paper: CT, targets, organs, the sum of the beam maps, and a slot for each of nine beams.

Models that were trained up to release 0.3.0 take the same channels, filled with a lattice plan.
"""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from ml_engine.patient.grid import Grid, linear, nearest, vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import GoalKind, PlanningCase
from ml_engine.voltron.inputs import CT, MAX_NETWORK_VOXELS, PHYSICS, TARGETS, Inputs, scaled_ct
from ml_engine.voltron.shipped import SLOTS

ORGANS, TOTAL, FIRST_SLOT = 2, PHYSICS, 4
CHANNELS = FIRST_SLOT + SLOTS
FINEST_MM = 2.4  # finer CT voxels are grouped, so that the networks always see a similar scale
# The paper's beam map. Its depth-dose constants are not in its text; these are typical of 6 MV.
LATERAL_SIGMA_VOXELS = 8.0
ATTENUATION_PER_MM = 0.005
BUILD_UP_MM = 5.0


def slots_for(gantry_deg: tuple[float, ...]) -> np.ndarray:
    """The input slot of each beam. Slot k stands for k × 40°, and each beam takes the nearest it can have."""
    apart_deg = np.subtract.outer(gantry_deg, np.arange(SLOTS) * 360 / SLOTS)
    return linear_sum_assignment(((apart_deg + 180) % 360 - 180) ** 2)[1]


def slot_inputs(
    case: PlanningCase, gantry_deg: tuple[float, ...], beam_doses_gy: np.ndarray, lattice: Grid
) -> Inputs:
    """Doses, prescriptions and limits are shares of the highest prescription."""
    grid = _network_grid(case.grid.crop(case.grid.covering(lattice)))
    channels = np.zeros((CHANNELS, *grid.shape), np.float32)
    patient = nearest(case.patient_mask, case.grid, grid)
    channels[CT] = scaled_ct(nearest(case.hu, case.grid, grid)) * patient
    for structure in case.structures:
        if structure.role == RoiRole.TARGET:
            channel, level = TARGETS, (structure.prescription_gy or 0) / case.prescription_gy
        elif structure.role == RoiRole.OAR:
            ceilings = (
                g for g in case.goals if g.structure == structure.name and g.kind == GoalKind.OVERDOSE
            )
            limit_gy = min((goal.dose_gy for goal in ceilings), default=math.inf)
            channel, level = ORGANS, max(1.2 - limit_gy / case.prescription_gy, 0.1)  # stricter is brighter
        else:
            continue
        mask = nearest(structure.mask, case.grid, grid)
        np.maximum(channels[channel], level, out=channels[channel], where=mask)
    for slot, dose_gy in zip(slots_for(gantry_deg), beam_doses_gy, strict=True):
        channels[FIRST_SLOT + slot] = linear(dose_gy / case.prescription_gy, lattice, grid)
        channels[TOTAL] += channels[FIRST_SLOT + slot]
    return Inputs(grid, channels, patient | (channels[TOTAL] > 0))


def _network_grid(part: Grid) -> Grid:
    finest_mm = FINEST_MM
    while True:
        group = np.ceil(finest_mm / np.array(part.spacing_mm))
        shape = np.ceil(part.shape / group).astype(int)
        if shape.prod() <= MAX_NETWORK_VOXELS:
            origin_mm = part.origin_mm + (group - 1) // 2 * part.spacing_mm
            return Grid(tuple(shape.tolist()), vector(group * part.spacing_mm), vector(origin_mm))
        finest_mm *= 1.1


def paper_inputs(case: PlanningCase, gantry_deg: tuple[float, ...]) -> Inputs:
    """The paper's channels, on the whole CT: binary masks, and a Gaussian times a depth dose per beam."""
    channels = np.zeros((CHANNELS, *case.hu.shape), np.float32)
    channels[CT] = scaled_ct(case.hu)
    channels[TARGETS] = case.target_mask
    for structure in case.structures:
        if structure.role == RoiRole.OAR:
            channels[ORGANS][structure.mask] = 1
    z, y, x = np.ix_(*(case.grid.axis_mm(axis) - case.isocentre_mm[axis] for axis in range(3)))
    outline = case.patient_mask.any(axis=0, keepdims=True)
    sigma_z_mm, _, sigma_mm = LATERAL_SIGMA_VOXELS * np.array(case.spacing_mm)
    along_patient = np.exp(-0.5 * (z / sigma_z_mm) ** 2).astype(np.float32)
    for slot, angle in enumerate(np.radians(gantry_deg)):
        ahead_mm, aside_mm = y * np.cos(angle) - x * np.sin(angle), x * np.cos(angle) + y * np.sin(angle)
        on_axis = outline & (abs(aside_mm) <= max(case.spacing_mm))
        depth_mm = (ahead_mm - ahead_mm.min(where=on_axis, initial=0)).clip(min=0)
        depth_dose = np.exp(-ATTENUATION_PER_MM * depth_mm) * -np.expm1(-depth_mm / BUILD_UP_MM)
        in_plane = (depth_dose * np.exp(-0.5 * (aside_mm / sigma_mm) ** 2)).astype(np.float32)
        channels[FIRST_SLOT + slot] = along_patient * in_plane
    channels[TOTAL] = channels[FIRST_SLOT:].sum(axis=0)
    return Inputs(case.grid, channels, np.ones(case.hu.shape, bool))
