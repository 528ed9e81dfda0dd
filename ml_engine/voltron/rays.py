"""What the rays through each voxel meet on their way, averaged over the beams.

A planner weights a ray by what lies along all of it, which is further than a convolution sees.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from ml_engine.beams.model import SOURCE_AXIS_MM
from ml_engine.dose.views import Aim
from ml_engine.patient.grid import Grid

RAY_CHANNELS = 8
MOST_VIEWS = 18  # the mean over an arc hardly changes with more
BIN_MM, BLUR_MM = 2.5, 2.5
LOSS_PER_MM = 0.006  # of a 6 MV beam in tissue, with its divergence
# The paths over which a ray comes to count as hitting a target, as blocked by an organ, and as long in a target
# or in the patient.
HIT_MM, BLOCKED_MM, THICK_MM, DEEP_MM = 4, 8, 40, 80


def ray_channels(
    grid: Grid,
    patient: np.ndarray,
    targets: Mapping[float, np.ndarray],
    organs: Sequence[np.ndarray],
    aims: Sequence[Aim],
) -> np.ndarray:
    """(channel, voxel of the patient). ``targets`` has a mask for each share of the highest prescription.

    ``organs`` are two masks: the serial organs, and the others.
    """
    points_mm = grid.points_mm(patient).astype(np.float32)
    members = {level: np.flatnonzero(mask[patient]) for level, mask in targets.items()}
    in_organs = [np.flatnonzero(mask[patient]) for mask in organs]
    chosen = np.unique(np.linspace(0, len(aims), MOST_VIEWS, endpoint=False).astype(int))
    total = np.zeros((len(points_mm), RAY_CHANNELS), np.float32)
    for number in chosen:
        total += _from(aims[number], points_mm, float(np.prod(grid.spacing_mm)), members, in_organs)
    return total.T / len(chosen)


def _from(
    aim: Aim,
    points_mm: np.ndarray,
    voxel_mm3: float,
    targets: Mapping[float, np.ndarray],
    organs: Sequence[np.ndarray],
) -> np.ndarray:
    seen_mm = aim.axes.astype(np.float32) @ (points_mm - np.array(aim.isocentre_mm, np.float32)).T
    along_mm = seen_mm[2]
    places = np.rint(seen_mm[:2] * (SOURCE_AXIS_MM / BIN_MM / (SOURCE_AXIS_MM + along_mm))).astype(np.int32)
    places -= places.min(axis=1, keepdims=True)
    shape = places.max(axis=1) + 1
    rays = places[0] * shape[1] + places[1]

    def path_mm(voxels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        counts = np.bincount(rays[voxels], weights, shape.prod()).reshape(shape).astype(np.float32)
        return gaussian_filter(counts, BLUR_MM / BIN_MM).ravel() * np.float32(voxel_mm3 / BIN_MM**2)

    hits = {level: level * (1 - np.exp(-path_mm(voxels) / HIT_MM)) for level, voxels in targets.items()}
    wanted = np.max(list(hits.values()), axis=0)
    inside = np.unique(np.concatenate(list(targets.values())))
    target_mm = path_mm(inside)
    middle_mm = path_mm(inside, along_mm[inside]) / target_mm.clip(min=1e-6)
    beyond_mm = along_mm - middle_mm[rays]
    depth_mm, exit_mm = path_mm(beyond_mm < 0), path_mm(beyond_mm >= 0)
    serial, other = (np.exp(-path_mm(voxels) / BLOCKED_MM) for voxels in organs)
    lengths = np.exp([-target_mm / THICK_MM, -depth_mm / DEEP_MM, -exit_mm / DEEP_MM])
    shares = [1, serial, other, serial * other, *lengths]
    maps = np.column_stack([hits[max(hits)], *(wanted * share for share in shares)]).astype(np.float32)
    return maps[rays] * np.exp(-LOSS_PER_MM * beyond_mm.clip(-200, 200))[:, None]
