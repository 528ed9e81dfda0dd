"""What the default networks see: the anatomy and the quick plan's dose, however many fields gave it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt

from ml_engine.dose.views import Aim
from ml_engine.patient.dose import Dose
from ml_engine.patient.grid import Grid, bounding_box, cubic, nearest, vector
from ml_engine.patient.roles import RoiRole
from ml_engine.planning.case import PlanningCase, Structure
from ml_engine.planning.names import standard_name
from ml_engine.voltron.rays import RAY_CHANNELS, ray_channels

# Every preset has these three in the same places.
CT, TARGETS, PHYSICS = 0, 1, 3
PATIENT, NEAR, FAR, SLICE_SIZE, PIXEL_SIZE, FIRST_ORGAN = 2, 4, 5, 6, 7, 8
ORGAN_CHANNELS = 8
FIRST_RAY = FIRST_ORGAN + ORGAN_CHANNELS
CHANNELS = FIRST_RAY + RAY_CHANNELS
SERIAL_ORGANS = ("Brainstem", "SpinalCord")
FALL_OFF_MM = {NEAR: 8.0, FAR: 40.0}
# Voxels within these ranges, as (z, y, x), are kept, and any others are resampled to the usual size.
USUAL_VOXEL_MM, FINEST_MM, COARSEST_MM = np.array([(2.5, 4.0, 4.0), (2.0, 3.4, 3.4), (3.3, 5.6, 5.6)])
MAX_NETWORK_VOXELS = 2_500_000  # they are made coarser still while there are more, which bounds memory


@dataclass(frozen=True, eq=False)
class Inputs:
    grid: Grid
    channels: np.ndarray  # (channel, z, y, x), float32
    support: np.ndarray  # where a network may put dose


def scaled_ct(hu: np.ndarray) -> np.ndarray:
    return ((hu.astype(np.float32) + 1000) / 4000).clip(0, 1)


def organ_of(structure: Structure) -> str:
    """The organ's standard name without its side or plural, so that a mirrored patient keeps its channels."""
    return (
        re.sub(r"(_[LR]|(?<=id|ng|ye|ad)s)$", "", standard_name(structure.name))
        if structure.role == RoiRole.OAR
        else ""
    )


def organs_of(case: PlanningCase) -> list[str]:
    return sorted(set(map(organ_of, case.structures)) - {""})


def plan_inputs(case: PlanningCase, physics: Dose, aims: Sequence[Aim], organs: Sequence[str]) -> Inputs:
    """Doses and prescriptions are shares of the highest prescription."""
    box = case.grid.covering(physics.grid)
    grid = _network_grid(case.grid.crop(box).crop(bounding_box(case.patient_mask[box])))
    channels = np.zeros((CHANNELS, *grid.shape), np.float32)
    patient = nearest(case.patient_mask, case.grid, grid)
    channels[PATIENT] = 1
    channels[CT] = 2 * scaled_ct(nearest(case.hu, case.grid, grid))
    channels[PHYSICS] = cubic(physics.gy, physics.grid, grid).clip(min=0) / case.prescription_gy
    channels[SLICE_SIZE] = np.log(grid.spacing_mm[0] / USUAL_VOXEL_MM[0])
    channels[PIXEL_SIZE] = np.log(grid.spacing_mm[1] / USUAL_VOXEL_MM[1])
    levels: dict[float, np.ndarray] = {}
    for each in case.targets:
        level = (each.prescription_gy or 0) / case.prescription_gy
        levels[level] = nearest(each.mask, case.grid, grid) | levels.get(level, False)
    for level, mask in levels.items():
        if mask.any():
            np.maximum(channels[TARGETS], level * mask, out=channels[TARGETS])
            away_mm = distance_transform_edt(~mask, grid.spacing_mm).astype(np.float32)
            for channel, length_mm in FALL_OFF_MM.items():
                np.maximum(channels[channel], level * np.exp(-away_mm / length_mm), out=channels[channel])
    for each in case.structures:
        if (organ := organ_of(each)) in organs:
            channels[FIRST_ORGAN + organs.index(organ)][nearest(each.mask, case.grid, grid)] = 1
    serial = np.isin(organs, SERIAL_ORGANS)
    named = channels[FIRST_ORGAN : FIRST_ORGAN + len(organs)]
    groups = [named[chosen].sum(axis=0) > 0 for chosen in (serial, ~serial)]
    channels[FIRST_RAY:, patient] = ray_channels(grid, patient, levels, groups, aims)
    channels *= patient
    return Inputs(grid, channels, patient)


def _network_grid(part: Grid) -> Grid:
    own_mm = np.array(part.spacing_mm)
    spacing_mm = np.where((own_mm >= FINEST_MM) & (own_mm <= COARSEST_MM), own_mm, USUAL_VOXEL_MM)
    while (shape := np.ceil(np.round(part.shape * own_mm / spacing_mm, 3))).prod() > MAX_NETWORK_VOXELS:
        spacing_mm = spacing_mm * 1.1
    origin_mm = part.origin_mm + (spacing_mm - own_mm) / 2
    return Grid(tuple(shape.astype(int).tolist()), vector(spacing_mm), vector(origin_mm))
